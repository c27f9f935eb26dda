"""From what a program passes to checked options, as the command line gives them."""

import collections.abc
import functools
import inspect
import os
import typing
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from fsldist.common.plugins import name_of_class
from fsldist.settings.checking import checked


class _Decorator[**Arguments, Options](Protocol):
    def __call__[Output](self, function: Callable[[Options], Output]) -> Callable[Arguments, Output]: ...


def taking[**Arguments, Options](kind: Callable[Arguments, Options]) -> _Decorator[Arguments, Options]:
    """Makes a function of one dataclass into a function of that dataclass's fields."""

    def decorate[Output](function: Callable[[Options], Output]) -> Callable[Arguments, Output]:
        signature = inspect.signature(kind).replace(return_annotation=inspect.signature(function).return_annotation)

        @functools.wraps(function)
        def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Output:
            given = signature.bind_partial(*arguments).arguments | keywords
            return function(checked(typing.cast(type[Options], kind), plain(kind, given), function.__name__))

        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def plain(kind: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Paths, runs and classes become text, and one value a list where the dataclass `kind` takes several."""
    types = typing.get_type_hints(kind)
    values = {name: _plain(value) for name, value in given.items()}
    single = (name for name, value in values.items() if not isinstance(value, list | None))
    return values | {name: [values[name]] for name in single if _takes_several(types.get(name))}


def text_of(option: object) -> str | None:
    """A checked `Place` or `Name` is text already. This says so to the type checker."""
    return None if option is None else str(option)


def _takes_several(annotation: Any) -> bool:
    kinds = (typing.get_origin(each) for each in (annotation, *typing.get_args(annotation)))
    return any(kind in (tuple, collections.abc.Sequence) for kind in kinds)


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type):
        return name_of_class(value)
    if isinstance(value, list | tuple | range):
        return [_plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy's numbers, as a search gives them.
