"""The tensors of a checkpoint file. No code of the file's choice runs."""

import re
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.conversion.old_format import load_old_format

ZIP_START = b"PK\x03\x04"
WRAPPERS = ("module", "_orig_mod")
"""What DataParallel and torch.compile add to the names of weights."""
ADVICE = "Save the weights alone, with torch.save(model.state_dict(), FILE), and convert that."


class _Ignored:
    """Stands in for the settings and scores that are saved beside weights."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _Dictionary:
    """Stands in for a subclass of dict, as torch fills only its own few."""

    def __new__(cls, *_: object) -> OrderedDict:  # type: ignore[misc]
        return OrderedDict()


_IGNORED = [
    "argparse.Namespace", "types.SimpleNamespace", "pathlib.PosixPath", "pathlib.WindowsPath",
    "pathlib._local.PosixPath", "pathlib._local.WindowsPath", "builtins.dict", "builtins.list", "builtins.int",
    "builtins.float", "builtins.range", "numpy.dtype", "numpy.ndarray", "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar", "numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct",
]  # fmt: skip
_DICTIONARIES = ["collections.defaultdict", "easydict.EasyDict", "yacs.config.CfgNode"]


def read_tensors(file: Path) -> dict[str, Tensor]:
    """Every tensor, by its path through the file's dictionaries, such as `state_dict.encoder.conv1.weight`."""
    if not file.is_file():
        raise UserError(f"There is no file {file}.")
    try:
        found = list(_tensors_in(_load(file), ""))
    except (OSError, MemoryError):
        raise
    except Exception as error:  # A damaged pickle ends in almost any error.
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(f"{file} is refused: loading it would run {named[1]}. {ADVICE}") from None
        # Torch's own message begins with advice to load the file unsafely.
        reason = error.__context__ or error
        raise UserError(f"{file} is not a whole PyTorch or safetensors file of weights: {reason!r}.") from None
    if not found:
        raise UserError(f"{file} holds no weights. {ADVICE}")
    tensors: dict[str, Tensor] = {}
    for name, tensor in found:
        if tensors.setdefault(without_wrappers(name), tensor) is not tensor:
            raise UserError(f"{file} holds two tensors named {without_wrappers(name)!r}. {ADVICE}")
    return tensors


def without_wrappers(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def _load(file: Path) -> object:
    if file.suffix.lower() == ".safetensors":
        return safetensors.torch.load_file(file)
    stand_ins = dict.fromkeys(_IGNORED, _Ignored) | dict.fromkeys(_DICTIONARIES, _Dictionary)
    with file.open("rb") as stream:
        if stream.read(len(ZIP_START)) != ZIP_START:
            return load_old_format(file, stand_ins)
        stream.seek(0)
        with torch.serialization.safe_globals([(kind, name) for name, kind in stand_ins.items()]):
            return torch.load(stream, map_location="cpu", weights_only=True)


def _tensors_in(content: object, path: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield path.removesuffix("."), content.detach()
    elif isinstance(content, dict | list | tuple):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            yield from _tensors_in(value, f"{path}{key}.")
