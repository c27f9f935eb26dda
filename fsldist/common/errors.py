"""The error for mistakes that the user can put right."""

import difflib
from collections.abc import Iterable, Sequence
from importlib.util import find_spec

from fsldist.common.text import printable, without_controls


class UserError(ValueError):
    """Commands print this as one message, with no traceback."""

    def __str__(self) -> str:
        return without_controls(super().__str__())


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among the known ones, with the nearest if there is one."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")


def listing(items: Iterable[object], most: int = 10) -> str:
    """Indented lines for a message, cut off after `most`."""
    lines = [f"\n  {printable(str(item))}" for item in items]
    more = f"\n  and {len(lines) - most:,} more" if len(lines) > most else ""
    return "".join(lines[:most]) + more


def few(names: Sequence[str], most: int = 5) -> str:
    """Quoted names on one line, cut off after `most`."""
    return ", ".join(map(repr, names[:most])) + (", …" if len(names) > most else "")


def check_format(what: object, found: object, supported: int) -> None:
    if found != supported:
        raise UserError(f"{what} has format version {found}; this fsldist reads {supported}. Upgrade fsldist.")


def require(module: str, extra: str, purpose: str) -> None:
    if not find_spec(module):
        raise UserError(f'{purpose} needs the `{extra}` extra: pip install ".[{extra}]" in a clone of fsldist.')
