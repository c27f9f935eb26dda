"""Grouping a class's near-duplicates, such as the frames of a burst, into scenes.

Features propose the pairs and pixels decide, since no distance between features tells a burst from two photos of one
species for every backbone. The constants were chosen on val classes of birds, dogs and miniImageNet.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fsldist.common.messages import progress
from fsldist.inference.extractor import directions_of
from fsldist.inference.perceptual_hash import likeness
from fsldist.inference.support import Support

NEIGHBOURS = 3
ROWS_AT_ONCE = 256
PAIRS_AT_ONCE = 4096
MARGIN = 0.05
"""By how much a pair's likeness must exceed that of photos of different classes, if its features are the same."""
MARGIN_PER_DISTANCE = 0.4
LEAST_MARGIN = 0.15
"""Where classes are far apart, all of a class's features are close, and one pose must not make a burst."""
MOST_MARGIN = 0.35
"""A weak backbone puts a burst's frames far apart, so this much decides alone. Less would join glyphs of one shape."""
USUAL_LIKENESS = (0.27, 0.8)
"""From that of unrelated photos, to the most that another likeness could still exceed by the margin."""
NEAR_WITHOUT_PIXELS = 0.25


@dataclass(frozen=True)
class _Judge:
    """Measures a pair against how alike photos of different classes are: from a fixed camera, all are alike."""

    hashes: list[str]
    directions: Tensor
    usual_distance: float
    usual_likeness: float

    @classmethod
    def of(cls, support: Support, directions: Tensor) -> Self:
        hashes, labels = [member.perceptual_hash for member in support.members], support.labels
        rows = torch.linspace(0, len(labels) - 1, min(len(labels), ROWS_AT_ONCE)).round().long()
        cosines, rivals = (directions[rows] @ directions.T).masked_fill(labels[rows, None] == labels, -2).max(dim=1)
        alike = _likeness(hashes, torch.stack([rows, rivals], dim=1))
        usual_likeness = float(alike.nanmedian().nan_to_num(0).clamp(*USUAL_LIKENESS))
        return cls(hashes, directions, max(1 - float(cosines.median()), 1e-6), usual_likeness)

    def near_ones(self, pairs: Tensor) -> Tensor:
        found = []
        with progress("Comparing pair", len(pairs)) as advance:
            for some in pairs.split(PAIRS_AT_ONCE):
                found.append(some[self._are_near(some)])
                advance(PAIRS_AT_ONCE * (len(found) - 1) + len(some))
        return torch.cat(found)

    def _are_near(self, pairs: Tensor) -> Tensor:
        first, second = self.directions[pairs[:, 0]], self.directions[pairs[:, 1]]
        distance = (1 - (first * second).sum(dim=1)) / self.usual_distance
        margin = (MARGIN + MARGIN_PER_DISTANCE * distance).clamp(LEAST_MARGIN, MOST_MARGIN)
        alike = _likeness(self.hashes, pairs)
        return torch.where(alike.isnan(), distance < NEAR_WITHOUT_PIXELS, alike > self.usual_likeness + margin)


def _likeness(hashes: list[str], pairs: Tensor) -> Tensor:
    """NaN where a photo has no hash, as those of format 1 have none."""
    is_hashed = torch.tensor([bool(hashes[a] and hashes[b]) for a, b in pairs.tolist()], dtype=torch.bool)
    first, second = ([hashes[row] for row in rows] for rows in pairs[is_hashed].T.tolist())
    return torch.full([len(pairs)], torch.nan).masked_scatter(is_hashed, likeness(first, second))


def find_scenes(support: Support) -> Tensor:
    """[photos]: for each, the first row of its scene."""
    from scipy.cluster.hierarchy import DisjointSet

    directions, labels = directions_of(support.features, support.local), support.labels
    judge, joined = _Judge.of(support, directions), DisjointSet(range(len(labels)))
    scenes = rows = torch.arange(len(labels))
    judged = set[tuple[int, int]]()
    # A long burst's frames have only each other as neighbours, so a scene that has grown looks again, past itself.
    while new := sorted(_neighbours(rows, directions, labels, scenes) - judged):
        judged.update(new)
        near = judge.near_ones(torch.tensor(new))
        if not len(near):
            break
        for first, second in near.tolist():
            joined.merge(first, second)
        first_rows: dict[int, int] = {}
        scenes = torch.tensor([first_rows.setdefault(joined[row], row) for row in range(len(labels))])
        rows = torch.isin(scenes, scenes[near[:, 0]]).nonzero()[:, 0]
    return scenes


def _neighbours(rows: Tensor, directions: Tensor, labels: Tensor, scenes: Tensor) -> set[tuple[int, int]]:
    """Each of `rows` paired with its nearest photos of the same class and another scene."""
    found = set[tuple[int, int]]()
    for some in rows.split(ROWS_AT_ONCE):
        # Photos are sorted by class, so these rows' classes are one stretch.
        start, stop = torch.searchsorted(labels, torch.stack([labels[some[0]], labels[some[-1]] + 1])).tolist()
        is_candidate = (labels[some, None] == labels[start:stop]) & (scenes[some, None] != scenes[start:stop])
        cosines = (directions[some] @ directions[start:stop].T).masked_fill_(~is_candidate, -2)
        nearest = cosines.topk(min(NEIGHBOURS, stop - start)).indices
        pairs = torch.stack([some[:, None].expand_as(nearest), start + nearest], dim=2)
        found.update((min(pair), max(pair)) for pair in pairs[is_candidate.gather(1, nearest)].tolist())
    return found
