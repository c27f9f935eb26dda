"""What the user should hear once, however many steps, ranks or actors run into it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fsldist.common.messages import say


@dataclass(frozen=True)
class Notice:
    topic: str
    """Of notices on one topic, only the first is shown."""
    text: str


_shown: set[str] = set()
_listeners: list[Callable[[Notice], None]] = []


def notify(notice: Notice) -> None:
    if _listeners:
        _listeners[-1](notice)
    elif notice.topic not in _shown:
        _shown.add(notice.topic)
        say(notice.text)


@contextmanager
def notices_to(listener: Callable[[Notice], None]) -> Iterator[None]:
    """Diverts this process's notices. What a worker or an actor prints does not reach the user."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def with_its_notices[Output](function: Callable[..., Output], *arguments: object) -> tuple[Output, list[Notice]]:
    """For a call in another process, whose caller then passes them to `notify`."""
    notices: list[Notice] = []
    with notices_to(notices.append):
        return function(*arguments), notices


def cause_of(error: BaseException) -> str:
    """An error in one short line. Compilers add pages of advice."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # A line that ends in a colon only announces the next.
    telling = next((line for line in lines if not line.endswith(":")), "")
    return f"{type(error).__name__}: {telling[:300]}".removesuffix(": ")
