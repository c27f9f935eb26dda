"""A head on a classifier's photos."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from fsldist.heads.base import Head, State, members_of, unit
from fsldist.inference.blend.head import Blend
from fsldist.inference.by_class import class_sums
from fsldist.inference.extractor import directions_of


@dataclass(frozen=True)
class FittedHead:
    head: Head
    state: State
    directions: Tensor
    """[classes, channels]: of each class's mean pooled feature."""

    @classmethod
    def on(cls, head: Head, features: Tensor, labels: Tensor) -> "FittedHead":
        """labels: in ascending order."""
        directions = unit(class_sums(directions_of(features, head.uses_descriptors), labels))
        if isinstance(head, Blend):
            return cls(head, head.fit(features, labels), directions)
        support, members = _seen_by(head, features), members_of(labels[None], len(directions))
        head.check(members, support.shape[2])
        with torch.set_grad_enabled(head.needs_gradients):
            state = head.condition(support, members)
        return cls(head, {name: tensor.detach() for name, tensor in state.items()}, directions)

    def logits(self, features: Tensor) -> Tensor:
        with torch.enable_grad() if self.head.needs_gradients else nullcontext():
            return self.head.classify(self.state, _seen_by(self.head, features))[0].detach()

    def familiarity(self, features: Tensor) -> Tensor:
        """The cosine to the nearest class, by which a photo of no class is told."""
        return (directions_of(features, self.head.uses_descriptors) @ self.directions.T).amax(dim=1)


def uses_details(head: Head) -> bool:
    return isinstance(head, Blend) and "details" in head.weights


def without_unused_details(head: Head, features: Tensor) -> Tensor:
    return features if head.uses_descriptors or uses_details(head) else features[:, :1]


def _seen_by(head: Head, features: Tensor) -> Tensor:
    return without_unused_details(head, features)[None]
