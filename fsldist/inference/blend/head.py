"""The weighted sum of the parts' logits."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from fsldist.evaluation.head_choice import HeadChoice
from fsldist.heads.base import Head, State
from fsldist.inference.blend import details, kernel, means
from fsldist.runs.checkpoints import under

AUTO = "auto"
PARTS: dict[str, Any] = {"means": means, "kernel": kernel, "details": details}
"""Each has `fit(features, labels)` and `logits(state, features)`, for features as the `Extractor` makes them."""


class Blend(Head):
    """It is fitted on labels. Other heads take a table of photos by classes, which is too large for thousands."""

    trainable = False

    def __init__(self, means: float = 1.0, kernel: float = 0.0, details: float = 0.0) -> None:
        super().__init__()
        weights = {"means": means, "kernel": kernel, "details": details}
        self.weights = {name: weight for name, weight in weights.items() if weight}

    def fit(self, features: Tensor, labels: Tensor) -> State:
        states = {name: PARTS[name].fit(features, labels) for name in self.weights}
        return {f"{name}/{key}": tensor for name, state in states.items() for key, tensor in state.items()}

    def classify(self, state: State, query: Tensor) -> Tensor:
        first, *others = (
            weight * PARTS[name].logits(under(f"{name}/", state), query[0]) for name, weight in self.weights.items()
        )
        return sum(others, first)[None]


@dataclass(frozen=True)
class BlendChoice(HeadChoice):
    """It is not among the heads of episodes, since their few support images could not choose its weights."""

    name: str = AUTO

    @property
    def kind(self) -> type[Head]:
        return Blend

    @property
    def code(self) -> None:
        return None
