"""Which photos are left out together, and how much each answer counts, so that they stand for a balanced test."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

MOST_FOLDS = 20
WANTED_STAND_INS = 100
MOST_SCENES_TRIED = 10
"""Of a class that stands in, each time."""
STAND_IN_EVERY = 10
"""Only each tenth class is cut at a time, so that it has the rivals that a class of one scene really has."""
WORTH_OF_A_STAND_IN = 4
"""In photos. Classes differ, so however many photos one has, it says little about another."""


@dataclass(frozen=True)
class Fold:
    left_out: Tensor
    """[photos], true or false."""
    tried: Tensor
    """The rows that the rest is tried on."""
    stands_in: bool = False


@dataclass(frozen=True)
class Folds:
    labels: Tensor
    places: Tensor
    """[photos]: the number of each one's scene within its class."""
    scene_sizes: Tensor
    """[photos]: how many photos each one's scene has."""
    counts: Tensor
    """[classes]: how many scenes each has."""
    triable: Tensor
    """[photos], true or false, and the same throughout a scene."""
    triable_counts: Tensor

    @classmethod
    def of(cls, labels: Tensor, scenes: Tensor, triable: Tensor | None = None) -> Self:
        """labels: in ascending order. scenes: for each photo, the first row of its scene."""
        triable = torch.ones_like(labels, dtype=torch.bool) if triable is None else triable
        first_rows, numbers, sizes = scenes.unique(return_inverse=True, return_counts=True)
        counts = labels[first_rows].bincount()
        places = numbers - (counts.cumsum(0) - counts)[labels]
        triable_counts = labels[first_rows[triable[first_rows]]].bincount(minlength=len(counts))
        return cls(labels, places, sizes[numbers], counts, triable, triable_counts)

    @property
    def larger(self) -> Tensor:
        """The classes of two scenes or more, of which one can be tried."""
        return ((self.counts > 1) & (self.triable_counts > 0)).nonzero()[:, 0]

    def __iter__(self) -> Iterator[Fold]:
        return (fold for fold in itertools.chain(self._own(), self._standing_in()) if len(fold.tried))

    def _own(self) -> Iterator[Fold]:
        """One scene of each class at a time: one alone would put its class at a disadvantage."""
        folds = torch.where(self.counts[self.labels] > 1, self.places % MOST_FOLDS, -1)
        for fold in range(int(folds.max()) + 1):
            yield Fold(folds == fold, ((folds == fold) & self.triable).nonzero()[:, 0])

    def _standing_in(self) -> Iterator[Fold]:
        """A class of one scene cannot be tried, and does far worse than the others. They are cut to one, in turn."""
        if len(larger := self.larger) in (0, len(self.counts)):
            return
        every = min(STAND_IN_EVERY, len(larger))
        for turn in range(min(MOST_FOLDS, math.ceil(WANTED_STAND_INS * every / len(larger)))):
            is_cut = torch.isin(self.labels, larger[turn % every :: every])
            after_kept = (self.places - turn // every) % self.counts[self.labels]
            left_out = is_cut & (after_kept > 0)
            yield Fold(
                left_out, (left_out & self.triable & (after_kept <= MOST_SCENES_TRIED)).nonzero()[:, 0], stands_in=True
            )

    def weights(self, rows: Tensor, stands_in: Tensor, answers: Tensor) -> Tensor:
        """Of the answers on `rows`. Classes count alike, and so do a class's scenes."""
        labels, larger = self.labels[rows], len(self.larger)
        weights = 1 / self.scene_sizes[rows].double()
        if (every := min(STAND_IN_EVERY, larger)) > 1:
            # Larger classes draw most wrong answers. Those that were cut drew none, so the others' count for them too.
            is_drawn = stands_in & (answers != labels) & (self.counts[answers] > 1)
            weights[is_drawn] *= every / (every - 1)
        kinds = 2 * labels + stands_in
        weights /= kinds.bincount(weights)[kinds]
        if stands_in.any():  # They share what the classes of one scene count.
            weights[stands_in] *= (len(self.counts) - larger) / len(labels[stands_in].unique())
        return weights / weights.sum()

    def effective_count(self) -> float:
        """How many photos of equal weight would be as telling (Kish's effective sample size)."""
        if not (larger := len(self.larger)):
            return 0.0
        count = larger**2 / float(self.triable_counts[self.larger].double().reciprocal().sum())
        untried_share = 1 - larger / len(self.counts)
        return min(count, WORTH_OF_A_STAND_IN * larger / untried_share**2) if untried_share else count
