"""Frozen networks as plain data, which can be sent to an actor or stored in a classifier."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsldist.data.transforms import Transform, evaluation_transform
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.heads import Head
from fsldist.models.architecture import Architecture
from fsldist.runs.checkpoints import Checkpoint, under
from fsldist.runs.run import Record

Weights = dict[str, NDArray[np.generic]]


def as_arrays(tensors: dict[str, Tensor]) -> Weights:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def as_tensors(weights: Weights) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in weights.items()}


@dataclass(frozen=True)
class Model:
    networks: dict[str, Architecture]
    weights: dict[str, Weights]
    size: int
    step: int
    heads: dict[str, Weights] = field(default_factory=dict)
    """What episodic training learnt for its head, by that head's name."""

    @classmethod
    def of(cls, record: Record, checkpoint: Checkpoint, names: list[str] | None = None) -> "Model":
        networks = {name: Architecture(**record.networks[name]) for name in names or record.networks}
        weights = {name: as_arrays(checkpoint.backbone(name)) for name in networks}
        learnt = as_arrays(under("head.", checkpoint.weights))
        return cls(networks, weights, record.size, checkpoint.step, {record.recipe["head"]: learnt} if learnt else {})

    @property
    def pretrained(self) -> bool:
        """Whether it was trained elsewhere, on images that may include any test class."""
        return any(architecture.pretrained for architecture in self.networks.values())

    @property
    def preprocessing(self) -> dict[str, Any] | None:
        """A timm model's own. The networks of one model have the same."""
        return next(iter(self.networks.values())).preprocessing

    @property
    def transform(self) -> Transform:
        """How an image becomes what it is tested on."""
        return evaluation_transform(self.size, self.preprocessing)

    def feature_shape(self, local: bool) -> tuple[int, int]:
        """(positions, channels) of one image's features."""
        shapes = [architecture.shape(self.size, local) for architecture in self.networks.values()]
        return shapes[0][0], sum(channels for _, channels in shapes)

    def head(self, choice: HeadChoice) -> Head:
        head = choice.build()
        if choice.name in self.heads:
            head.load_state_dict(as_tensors(self.heads[choice.name]))
        return head.eval().requires_grad_(False)
