"""Class names across their usual spellings."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "base"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "novel"], "test"),
}
_PREFIXED = re.compile(r"(n\d{8}|\d+)(?:\.0+$|[\s._-]+(.*)|$)", re.IGNORECASE | re.ASCII)


def clean(name: str) -> str:
    """One spelling of accents (macOS has its own), and no bytes that are not text."""
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


def loose(name: str) -> str:
    """A name without its letter case and separators."""
    return re.sub(r"[\s_/'’,-]|(?<!\d)\.|\.(?!\d)", "", clean(name).casefold())


def _parts(name: str) -> tuple[str, str]:
    """A WordNet id or a number that starts the name, and the rest."""
    prefixed = _PREFIXED.fullmatch(name.strip())
    return (prefixed[1].lower().lstrip("0") or "0", loose(prefixed[2] or "")) if prefixed else ("", loose(name))


class Matcher:
    """Finds the one known class that a label means, if there is one."""

    def __init__(self, classes: Iterable[str], aliases: Mapping[str, str] | None = None) -> None:
        self.spellings: dict[tuple[str, str], set[str]] = defaultdict(set)
        for spelling, name in ({name: name for name in classes} | dict(aliases or {})).items():
            prefix, rest = _parts(spelling)
            keys = [
                ("exact", clean(spelling)),
                ("loose", loose(spelling)),
                ("id", prefix),
                ("both", f"{prefix} {rest}"),
            ]
            for key in [*keys, ("rest", rest), ("bare", "" if prefix else rest)]:
                if key[1]:
                    self.spellings[key].add(name)

    def __call__(self, label: str) -> str | None:
        prefix, rest = _parts(label)
        keys = [("exact", clean(label)), ("loose", loose(label)), ("both", f"{prefix} {rest}")]
        # Copies rename ImageNet's classes, so its ids decide. Any other number does only if it stands alone.
        if prefix.startswith("n") or not rest:
            keys.append(("id", prefix))
        keys.append(("bare" if prefix else "rest", rest))
        found = next((self.spellings[key] for key in keys if key in self.spellings), set())
        return next(iter(found)) if len(found) == 1 else None


def split_named_in(path: str) -> str | None:
    """The split that a file's name mentions or, failing that, its folder's."""
    for part in reversed(path.lower().split("/")[-2:]):
        if splits := {SPLIT_WORDS[word] for word in re.split(r"[^a-z]+", part) if word in SPLIT_WORDS}:
            return splits.pop() if len(splits) == 1 else None
    return None
