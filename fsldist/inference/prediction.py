"""A classifier's answer on one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from fsldist.inference.labels import Label


class Candidate(NamedTuple):
    label: Label
    probability: float


@dataclass(frozen=True)
class Prediction:
    path: str | None
    """None for an image in memory."""
    label: Label | None = None
    """None where the image is unknown or unreadable."""
    probability: float | None = None
    """Of the likeliest class, given that the image is of one of the classes."""
    unknown: bool = False
    """Whether it was rejected as unlike every class."""
    likeliest: Label | None = None
    """Its class if it is not unknown."""
    error: str | None = None
    """Why it could not be read."""
    top: tuple[Candidate, ...] = ()
    """The likeliest classes, as many as were asked for."""

    @classmethod
    def of(cls, path: str | None, logits: Tensor, classes: Sequence[Label], unknown: bool, top: int) -> "Prediction":
        # Stable, so that of equal classes the first wins, however many are asked for.
        probabilities, numbers = (
            each[:top].tolist() for each in logits.softmax(dim=0).sort(descending=True, stable=True)
        )
        ranked = tuple(
            Candidate(classes[n], probability) for n, probability in zip(numbers, probabilities, strict=True)
        )
        return cls(
            path, None if unknown else ranked[0].label, ranked[0].probability, unknown, ranked[0].label, top=ranked
        )
