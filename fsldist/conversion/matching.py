"""Finds a backbone's weights among a checkpoint's, and names those that do not fit or are left over."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from fsldist.common.errors import UserError, listing

COUNTER = "num_batches_tracked"
"""BatchNorm's. No feature depends on it, and older checkpoints lack it."""


def find_prefix(tensors: Mapping[str, Tensor], names: Collection[str], key: str) -> tuple[str, int]:
    """What stands before most of the names in the checkpoint, and before how many. It begins with `key`."""
    wanted, counts = {name for name in names if not name.endswith(COUNTER)}, Counter[str]()
    for name in tensors:
        starts = [0, *(place + 1 for place, letter in enumerate(name) if letter == ".")]
        counts.update(name[:start] for start in starts if name[start:] in wanted and name.startswith(key))
    most = max(counts.values(), default=0)
    best = [prefix for prefix, count in counts.items() if count == most]
    if key in best or not best:
        return key, most
    if len(best) > 1 and most == len(wanted):
        choices = [f"--key {prefix.removesuffix('.')!r}" for prefix in best]
        raise UserError(f"The checkpoint holds this backbone {len(best)} times. Choose one:{listing(choices)}")
    return best[0], most


@dataclass(frozen=True)
class Match:
    tensors: Mapping[str, Tensor]
    """All of the checkpoint's."""
    prefix: str
    names: Mapping[str, str]
    """For each of the backbone's weights, its name in the checkpoint after the prefix."""
    spare: Sequence[str] = ()
    """How the names begin of other tensors that may stand among the backbone's layers."""

    def weights(self, fresh: Mapping[str, Tensor], backbone: str) -> dict[str, Tensor]:
        """The checkpoint's weights in place of the fresh ones, with their names and types."""
        weights, problems = dict(fresh), []
        for ours, name in self.names.items():
            if name.endswith(COUNTER):
                continue
            found = self.tensors.get(self.prefix + name)
            if found is None:
                problems.append(f"{self.prefix}{name} is missing")
            elif problem := _misfit(found, fresh[ours]):
                problems.append(f"{self.prefix}{name} {problem}")
            else:
                weights[ours] = found.to(fresh[ours].dtype)
        # More weights within its layers are those of another network, such as a deeper one, and not of a head.
        layers = tuple({f"{self.prefix}{name.partition('.')[0]}." for name in self.names.values()})
        spare = tuple(self.prefix + name for name in self.spare)
        inner = [name for name in self.left_over() if name.startswith(layers) and not name.startswith(spare)]
        problems += [f"{name} has no place in it" for name in inner]
        if problems:
            raise UserError(f"The weights do not fit {backbone}:{listing(problems)}")
        return weights

    def left_over(self) -> list[str]:
        used = {self.prefix + name for name in self.names.values()}
        return [name for name in self.tensors if name not in used and not name.endswith(COUNTER)]


def _misfit(found: Tensor, fresh: Tensor) -> str | None:
    if found.shape != fresh.shape:
        return f"has the shape {list(found.shape)}, not {list(fresh.shape)}"
    if found.is_floating_point() != fresh.is_floating_point():
        return f"is {found.dtype}, not {fresh.dtype}"
    if found.is_meta or found.is_sparse:
        return "is not an ordinary tensor"
    if fresh.isfinite().all() and not found.to(fresh.dtype).isfinite().all():
        return "holds NaN or infinity"
    return None


def grouped(names: Sequence[str], prefix: str) -> list[str]:
    """Names for a message. Those of one part, such as the optimiser, are counted and not spelt out."""
    parts: dict[str, list[str]] = {}
    for name in names:
        ends = [place + 1 for place, letter in enumerate(name) if letter == "."]
        part = next((name[:end] for end in ends if not prefix.startswith(name[:end])), name)
        parts.setdefault(part, []).append(name)
    return [", ".join(held) if len(held) <= 2 else f"{part}* ({len(held)} tensors)" for part, held in parts.items()]
