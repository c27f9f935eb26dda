"""Checkpoints: one safetensors file each, written atomically. Nothing is pickled."""

import json
from dataclasses import dataclass, field
from typing import cast

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.runs.run import Run

TYPE_NAMES = {
    torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16", torch.complex64: "C64",
    torch.int64: "I64", torch.int32: "I32", torch.int16: "I16", torch.int8: "I8", torch.uint8: "U8", torch.bool: "BOOL",
}  # fmt: skip


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _serialised(tensors: dict[str, Tensor]) -> memoryview:
    """A safetensors file. The library's own `save` holds Python's lock throughout, which would stop the training."""
    header, parts, end = {}, [], 0
    # The widest types first, so that every tensor is aligned.
    for name, tensor in sorted(tensors.items(), key=lambda item: (-item[1].itemsize, item[0])):
        parts.append(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8))
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": TYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    prefix = torch.frombuffer(bytearray(len(text).to_bytes(8, "little") + text), dtype=torch.uint8)
    return torch.cat([prefix, *parts]).numpy().data


@dataclass(frozen=True)
class Checkpoint:
    step: int
    """How many steps were done."""
    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor] = field(default_factory=dict)
    val_accuracy: float = float("nan")
    average: dict[str, Tensor] = field(default_factory=dict)
    """The moving average of the weights so far, where the recipe has one."""

    def save(self, file: Location) -> None:
        tensors = {
            "step": torch.tensor(self.step),
            "val_accuracy": torch.tensor(self.val_accuracy, dtype=torch.float64),
            **{f"weights/{name}": tensor for name, tensor in self.weights.items()},
            **{f"optimizer/{name}": tensor for name, tensor in self.optimizer.items()},
            **{f"average/{name}": tensor for name, tensor in self.average.items()},
        }
        file.write(cast(bytes, _serialised(tensors)))

    @classmethod
    def load(cls, file: Location) -> "Checkpoint":
        try:
            tensors = safetensors.torch.load(file.read())
            step, accuracy = int(tensors["step"]), float(tensors["val_accuracy"])
        except (SafetensorError, KeyError) as error:
            raise UserError(f"The checkpoint {file} is damaged: {error}") from None
        return cls(step, under("weights/", tensors), under("optimizer/", tensors), accuracy, under("average/", tensors))

    def backbone(self, network: str) -> dict[str, Tensor]:
        return under(f"backbones.{network}.", self.weights)


def steps_done(run: Run) -> int:
    """Only a few bytes of the checkpoint are read."""
    if not run.latest.exists():
        return 0
    with run.latest.open() as file:
        try:
            start = 8 + int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(max(min(start, file.size()) - 8, 0)))
            if (
                start + max(entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__")
                != file.size()
            ):
                raise ValueError("it is not as long as its header says")
            return int.from_bytes(file.read_at(8, start + header["step"]["data_offsets"][0]), "little")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"The checkpoint {run.latest} is damaged: {error}") from None


def is_finished(run: Run) -> bool:
    """Whether it is trained to its end, and every checkpoint is scored."""
    record = run.record_if_started()
    steps = record.recipe["steps"] if record else None
    return steps is not None and steps_done(run) >= steps and not run.pending_steps()
