"""Frozen networks as plain data, which can be sent to an actor or stored in a classifier."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fsldist.common.errors import UserError
from fsldist.common.hardware import Precision
from fsldist.common.hashing import fingerprint
from fsldist.data.transforms import Transform, evaluation_transform
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.heads import Head
from fsldist.models.architecture import Architecture
from fsldist.models.backbone import Backbone
from fsldist.runs.checkpoints import Checkpoint, under
from fsldist.runs.run import Record
from fsldist.settings.arguments import parse_choice

Weights = dict[str, NDArray[np.generic]]


def as_arrays(tensors: dict[str, Tensor]) -> Weights:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def as_tensors(weights: Weights) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in weights.items()}


def digest_of(*parts: Weights) -> str:
    return hashlib.sha256(b"".join(part[name].tobytes() for part in parts for name in sorted(part))).hexdigest()[:16]


def backbone_code(networks: Mapping[str, Architecture]) -> str | None:
    """A hash of the user's backbone, as it is now. Joined runs may have several."""
    codes = sorted({code for network in networks.values() if (code := network.code)})
    return fingerprint(codes) if len(codes) > 1 else next(iter(codes), None)


@dataclass(frozen=True)
class Model:
    networks: dict[str, Architecture]
    weights: dict[str, Weights]
    size: int
    step: int
    heads: dict[str, Weights] = field(default_factory=dict)
    """What episodic training learnt for its head, by that head's name."""
    precision: Precision = "auto"
    ready_features: NDArray[np.float32] | None = None
    """From a file, in place of networks: [images, positions, channels]."""

    @classmethod
    def of(cls, record: Record, checkpoint: Checkpoint, names: list[str] | None = None) -> "Model":
        networks = {name: Architecture(**record.networks[name]) for name in names or record.networks}
        weights = {name: as_arrays(checkpoint.backbone(name)) for name in networks}
        recipe, learnt = record.as_recipe(), as_arrays(under("head.", checkpoint.weights))
        heads = {parse_choice(recipe.head)[0]: learnt} if learnt else {}
        return cls(networks, weights, record.size, checkpoint.step, heads, recipe.precision)

    @property
    def pretrained(self) -> bool:
        """Whether it was trained elsewhere, on images that may include any test class."""
        return any(network.trained_elsewhere for network in self.networks.values())

    @property
    def is_from_timm(self) -> bool:
        return all(network.pretrained for network in self.networks.values())

    @property
    def preprocessing(self) -> dict[str, Any] | None:
        """A pretrained model's own. The networks of one model have the same."""
        return next((network.preprocessing for network in self.networks.values()), None)

    @property
    def transform(self) -> Transform:
        """How an image becomes what it is tested on."""
        return evaluation_transform(self.size, self.preprocessing)

    def feature_shape(self, local: bool) -> tuple[int, int]:
        """(positions, channels) of one image's features."""
        if self.ready_features is not None:
            _, positions, channels = self.ready_features.shape
            return positions if local else 1, channels
        shapes = [architecture.shape(self.size, local) for architecture in self.networks.values()]
        return shapes[0][0], sum(channels for _, channels in shapes)

    def require_maps(self) -> None:
        for network in self.networks.values():
            network.require_maps(self.size)
        if len({network.shape(self.size)[0] for network in self.networks.values()}) > 1:
            raise UserError(
                "These networks' feature maps differ in size, so they cannot be joined. Choose a --network."
            )

    def backbone(self, network: str) -> Backbone:
        with torch.random.fork_rng([]):  # The weights that it draws are replaced, and the caller's seed is not ours.
            backbone = self.networks[network].build()
        _load(backbone, self.weights[network], self.networks[network].backbone)
        return backbone.eval()

    def head(self, choice: HeadChoice) -> Head:
        """With what it learnt. One that draws its weights at random must have learnt them."""
        channels = self.feature_shape(choice.kind.uses_descriptors)[1]
        with torch.random.fork_rng([]):
            head = choice.build(channels)
            if choice.name in self.heads:
                _load(head, self.heads[choice.name], f"the {choice.name} head")
            elif not _have_same_weights(head, choice.build(channels)):
                raise UserError(
                    f"The {choice.name} head starts with random weights, and this model was not trained through it. "
                    f"Train it: fsldist metatrain --head {choice.name} --init RUN"
                )
        return head.eval().requires_grad_(head.needs_gradients)


def _load(module: nn.Module, weights: Weights, name: str) -> None:
    try:
        module.load_state_dict(as_tensors(weights))
    except RuntimeError as error:
        raise UserError(f"The weights do not fit {name} as it is now: {error}") from None


def _have_same_weights(first: nn.Module, second: nn.Module) -> bool:
    pairs = zip(first.parameters(), second.parameters(), strict=True)
    return all(not nn.parameter.is_lazy(one) and torch.equal(one, other) for one, other in pairs)
