"""Trying a head on a classifier's own photos, each time without those that are tried."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.common.messages import progress
from fsldist.heads.base import Head
from fsldist.inference.fitted_head import FittedHead, without_unused_details
from fsldist.inference.folds import Fold, Folds
from fsldist.inference.support import Support

LOGITS_AT_ONCE = 1 << 21


class Answers(NamedTuple):
    rows: Tensor
    stands_in: Tensor
    logits: Tensor
    familiarity: Tensor


class Trials:
    def __init__(self, support: Support, scenes: Tensor, device: torch.device) -> None:
        """scenes: for each photo, the first row of its near-duplicates."""
        self.features, self.labels, self.scenes = support.features.to(device), support.labels.to(device), scenes
        tuned_on = torch.tensor([member.tuned_on for member in support.members])
        self.folds = Folds.of(support.labels, scenes, triable=~torch.isin(scenes, scenes[tuned_on]))
        self.plan = list(self.folds)
        self.count = sum(len(fold.tried) for fold in self.plan)

    def sample(self, most: int) -> list[Fold]:
        """A plan for about so many answers or fewer. Each fold costs a fit, so it has few."""
        if self.count <= most:
            return self.plan
        own, standing_in = ([fold for fold in self.plan if fold.stands_in == kind] for kind in (False, True))
        step = self.count // most
        folds = own[::step] + standing_in[::step]
        every = math.ceil(sum(len(fold.tried) for fold in folds) / most)
        return [replace(fold, tried=fold.tried[::every]) for fold in folds]

    def answers(self, head: Head, plan: list[Fold]) -> Iterator[Answers]:
        """Some at a time."""
        features, done = without_unused_details(head, self.features), 0
        with progress("Trying photo", sum(len(fold.tried) for fold in plan)) as advance:
            for fold in plan:
                rest = FittedHead.on(head, features[~fold.left_out], self.labels[~fold.left_out])
                for rows in fold.tried.split(max(1, LOGITS_AT_ONCE // len(self.folds.counts))):
                    logits = rest.logits(tried := features[rows])
                    if not logits.sum().isfinite():
                        raise UserError("The head gives logits that are not finite.")
                    yield Answers(rows, torch.full_like(rows, fold.stands_in).bool(), logits, rest.familiarity(tried))
                advance(done := done + len(fold.tried))

    def all_answers(self, head: Head, plan: list[Fold]) -> Answers:
        no_rows, classes = torch.zeros(0, dtype=torch.long), len(self.folds.counts)
        none = Answers(no_rows, no_rows.bool(), self.features.new_zeros(0, classes), self.features.new_zeros(0))
        return Answers(*map(torch.cat, zip(none, *self.answers(head, plan), strict=True)))

    def weights(self, answers: Answers) -> Tensor:
        return self.folds.weights(answers.rows, answers.stands_in, answers.logits.argmax(dim=1).cpu())
