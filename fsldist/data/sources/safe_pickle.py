"""Reads pickles of arrays and plain data, and refuses any other. No code of the file's choice runs."""

import collections
import pickle
from typing import Any

import numpy as np

from fsldist.common.errors import UserError
from fsldist.data.sources.tree import Tree


class _Type:
    """Stands in for `numpy.dtype`, whose pickled state could make an array's bytes be read as pointers."""

    def __init__(self, code: str, *_: object) -> None:
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]

    def real(self) -> np.dtype[Any]:
        dtype = np.dtype(str(self.code))
        if dtype.kind not in "biufSU":
            raise pickle.UnpicklingError(f"it holds an array of {dtype}")
        return dtype.newbyteorder(self.order)  # type: ignore[arg-type]


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, is_fortran, content = state
        super().__setstate__((version, shape, _Type.real(dtype), is_fortran, content))


def _bytes(content: str | bytes = b"", *_: object) -> bytes:
    return content.encode("latin1") if isinstance(content, str) else bytes(memoryview(content))


def _from_buffer(buffer: bytes, dtype: _Type, shape: tuple[int, ...], order: Any) -> Any:
    return np.frombuffer(buffer, _Type.real(dtype)).reshape(shape, order=order)


_ALLOWED: dict[str, Any] = {
    "numpy.dtype": _Type,
    "numpy.ndarray": None,  # Only ever the first argument of `_reconstruct`.
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(0, np.uint8),
    "numpy.core.multiarray.scalar": lambda dtype, content: _from_buffer(_bytes(content), dtype, (), "C").item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.list": list,
    "builtins.set": set,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": lambda *_: {},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known_as = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if known_as not in _ALLOWED:
            raise pickle.UnpicklingError(f"it names {known_as!r}")
        return _ALLOWED[known_as]


def text(value: object) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)


def load_plain(tree: Tree, name: str) -> Any:
    """The content of a pickle of Python 2 or 3. The keys of a dictionary come as text."""
    with tree.open(name) as file:
        try:
            content = _Unpickler(file, encoding="latin1").load()
        except (pickle.UnpicklingError, EOFError, AttributeError, TypeError, ValueError) as error:
            raise UserError(
                f"{name} is refused, as it is not a whole pickle of arrays and plain data: {error}."
            ) from None
    return {text(key): value for key, value in content.items()} if isinstance(content, dict) else content
