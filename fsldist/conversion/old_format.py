"""Checkpoints from before PyTorch 1.6, as most published few-shot weights are. Torch no longer reads them safely.

Such a file has five pickles: a magic number, a version, the system, the content, and the keys of its storages. Each
storage follows, as its length and its bytes.
"""

import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_TYPES = {
    "Double": torch.float64, "Float": torch.float32, "Half": torch.float16, "BFloat16": torch.bfloat16,
    "Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Char": torch.int8, "Byte": torch.uint8,
    "Bool": torch.bool,
}  # fmt: skip


def _tensor(storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object) -> Tensor:
    return storage.as_strided(shape, strides, storage.storage_offset() + offset)


_KNOWN: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    **{f"{module}.{name}Storage": dtype for name, dtype in _TYPES.items() for module in ("torch", "torch.cuda")},
    # They are never part of a weight.
    **dict.fromkeys(["_codecs.encode", "builtins.set", "torch.Size", "torch.device"], lambda *_: None),
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], stand_ins: Mapping[str, Any], most_bytes: int) -> None:
        super().__init__(stream, encoding="latin1")
        self.known, self.bytes_left = _KNOWN | dict(stand_ins), most_bytes
        self.storages: dict[str, Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        known_as = f"{module}.{name}".replace("__builtin__.", "builtins.").replace("builtins.long", "builtins.int")
        if (known_as := known_as.replace("builtins.xrange", "builtins.range")) not in self.known:
            raise pickle.UnpicklingError(f"GLOBAL {known_as} is not allowed")
        return self.known[known_as]

    def persistent_load(self, described: Any) -> Tensor:
        """A storage, which is filled later."""
        _, dtype, key, _, length, view = described
        if key not in self.storages:
            self.bytes_left -= length * dtype.itemsize
            if self.bytes_left < 0:
                raise EOFError("its tensors are larger than the file")
            self.storages[key] = torch.zeros(length, dtype=dtype)
        return self.storages[key][view[1] : view[1] + view[2]] if view else self.storages[key]


def load_old_format(file: Path, stand_ins: Mapping[str, Any]) -> object:
    """stand_ins: what to call in place of each class that the file may name."""
    with file.open("rb") as stream:
        pickles = [_Unpickler(stream, stand_ins, file.stat().st_size) for _ in range(5)]
        if pickles[0].load() != MAGIC_NUMBER:
            raise ValueError("it does not start as PyTorch's files do")
        _, _, content, keys = (each.load() for each in pickles[1:])
        if set(keys) != (storages := pickles[3].storages).keys():
            raise ValueError("it does not list its storages")
        for storage in (storages[key] for key in keys):
            has_its_length = stream.read(8) == len(storage).to_bytes(8, "little")
            if not has_its_length or stream.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes:
                raise EOFError("it is cut short")
    return content
