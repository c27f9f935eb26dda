"""Command lines to checked options, and a user's mistakes to one message each."""

import contextlib
import dataclasses
import gc
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tyro

from fsldist.common.errors import UserError
from fsldist.common.interrupts import handle_signals, was_signalled
from fsldist.common.memory import is_out_of_memory, out_of_memory
from fsldist.common.messages import say
from fsldist.common.process import tune_process
from fsldist.common.settings import checked

Options = TypeVar("Options")


def parse(kind: type[Options], command: str, arguments: Sequence[str], default: Any = tyro.MISSING_NONPROP) -> Options:
    config = (tyro.conf.OmitArgPrefixes,)
    options: Any = tyro.cli(kind, prog=f"fsldist {command}", args=arguments, default=default, config=config)
    return checked(kind, dataclasses.asdict(options), "The command line")


def named_options(arguments: Sequence[str]) -> set[str]:
    """The fields that a command line sets, even if to their defaults."""
    return {word.partition("=")[0][2:].replace("-", "_") for word in arguments if word.startswith("--")}


def run(main: Callable[[Sequence[str]], None], arguments: Sequence[str] | None = None) -> None:
    """A command, as the whole of its process."""
    tune_process()
    try:
        run_with_messages(main, arguments)
    finally:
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
