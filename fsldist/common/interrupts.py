"""Ctrl-C, a scheduler's SIGTERM and a closed terminal all end a command in the same way."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(KeyboardInterrupt):
    """Never raised from within an `uninterrupted` block, so what such a block changes is whole."""


@dataclass
class _State:
    was_signalled: bool = False
    open_blocks: int = 0
    is_put_off: bool = False


_state = _State()


def _on_signal(number: int, _frame: object) -> None:
    is_insistent = _state.was_signalled and number == signal.SIGINT
    # Schedulers and shells pass one signal on several times, and that must not cut the clean-up short.
    if _state.was_signalled and not is_insistent:
        return
    _state.was_signalled = True
    if is_insistent:
        raise KeyboardInterrupt
    if _state.open_blocks:
        _state.is_put_off = True
    else:
        raise Interrupted


def handle_signals() -> None:
    _state.was_signalled = _state.is_put_off = False
    for number in SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # `nohup` asks to live on.
            signal.signal(number, _on_signal)


def was_signalled() -> bool:
    return _state.was_signalled


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal takes effect when the block ends. A second Ctrl-C does not wait."""
    if threading.current_thread() is not threading.main_thread():  # Python interrupts no other.
        yield
        return
    _state.open_blocks += 1
    try:
        yield
    finally:
        _state.open_blocks -= 1
    if _state.is_put_off and not _state.open_blocks:
        _state.is_put_off = False
        raise Interrupted
