"""Command lines to the arguments of `fsldist.api`, and a user's mistakes to one message each."""

import contextlib
import dataclasses
import gc
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, get_type_hints

import tyro

from fsldist.common.errors import UserError
from fsldist.common.interrupts import handle_signals, was_signalled
from fsldist.common.memory import is_out_of_memory, out_of_memory
from fsldist.common.messages import say
from fsldist.common.process import tune_process
from fsldist.settings.shipped import SHIPPED

CONFIG = (tyro.conf.OmitArgPrefixes,)


def parse(command: str, description: str | None, arguments: Sequence[str], **kinds: Any) -> list[dict[str, Any]]:
    """The values of each dataclass of options."""
    together = dataclasses.make_dataclass("Options", kinds.items(), namespace={"__doc__": description})
    try:
        parsed: Any = tyro.cli(together, prog=f"fsldist {command}", args=arguments, config=CONFIG)
    except ValueError as error:  # Options that do not go together.
        raise UserError(str(error)) from None
    return [dict(vars(getattr(parsed, name))) for name in kinds]


def parse_training(command: str, description: str | None, arguments: Sequence[str], kind: type) -> dict[str, Any]:
    """The command's options, and those of the recipe's fields that are named: the recipe has the others."""
    recipe = (
        _with_recipes_as_defaults(command) if {"-h", "--help"} & set(arguments) else type(SHIPPED[command]["paper"])
    )
    options, fields = parse(command, description, arguments, run=kind, training=recipe)
    named = {word[2:].partition("=")[0].replace("-", "_").removeprefix("no_") for word in arguments if word[:2] == "--"}
    return options | {name: value for name, value in fields.items() if name in named}


def _with_recipes_as_defaults(command: str) -> type:
    """For `--help`, in which one default would be wrong for most recipes."""
    recipes, kind = SHIPPED[command], type(SHIPPED[command]["paper"])
    fields = []
    for name, annotation in get_type_hints(kind, include_extras=True).items():
        if name in kind.__dataclass_fields__ and name != "command":
            by_value: dict[str, list[str]] = {}
            for recipe_name, recipe in recipes.items():
                by_value.setdefault(_shown(getattr(recipe, name)), []).append(recipe_name)
            each = "; ".join(f"{', '.join(names)}: {value}" for value, names in by_value.items())
            hint = f"({each})" if len(by_value) > 1 else f"(in every recipe: {next(iter(by_value))})"
            fields.append((name, Annotated[annotation, tyro.conf.arg(help_behavior_hint=hint)], getattr(kind, name)))
    return dataclasses.make_dataclass(
        "Recipe", fields, bases=(kind,), frozen=True, namespace={"__doc__": "The recipe's fields."}
    )


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return " ".join(map(_shown, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def run(main: Callable[[Sequence[str]], None], arguments: Sequence[str] | None = None) -> None:
    """A command, as the whole of its process."""
    tune_process()
    try:
        run_with_messages(main, arguments)
    finally:
        if "triton" not in sys.modules:  # It would report all that is frozen as leaked.
            gc.freeze()  # Or all of torch would be collected on exit.


def run_with_messages(main: Callable[[Sequence[str]], None], arguments: Sequence[str] | None = None) -> None:
    """A mistake or an interrupt ends it with one line, and no traceback."""
    handle_signals()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # Names come in any script.
    try:
        main(sys.argv[1:] if arguments is None else arguments)
    except BaseException as error:
        if was_signalled():  # Libraries turn an interrupt into other errors, in an import for one.
            with contextlib.suppress(OSError):  # The terminal may be gone.
                say("Interrupted. The same command takes up the work again.")
            sys.exit(130)
        if isinstance(error, UserError | OSError):
            sys.exit(f"error: {error}")
        if is_out_of_memory(error):
            sys.exit(f"error: {out_of_memory(error, 'Close other programs that use it, or ask for less.')}")
        raise
