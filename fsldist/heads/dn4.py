"""DN4 (Li et al. 2019): each query descriptor votes with its nearest descriptors of each class."""

import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.heads.base import Head, Verdict, length, unit
from fsldist.heads.nearest.operation import Bank, nearest_sums, sort_by_class

TILE_ELEMENTS = 1 << 25


class DN4(Head):
    """A query's score for a class sums, over its descriptors, the cosines to their k nearest in that class.

    With no `temperature` the scores are the logits, as in the papers. With one, the logits are the mean
    of those cosines divided by it: the same ranking, on a scale that is easier to train on.
    `tile` is how many images are worked on at once. It bounds memory and does not change the result.
    """

    def __init__(self, k: int = 3, temperature: float | None = None, tile: int | None = None) -> None:
        super().__init__()
        for name, value in (("k", k), ("temperature", temperature), ("tile", tile)):
            if value is not None and not value > 0:
                raise UserError(f"{name} must be positive, not {value}.")
        self.k, self.temperature, self.tile = k, temperature, tile

    def check(self, members: Tensor, positions: int) -> None:
        super().check(members, positions)
        images, way = members.sum(dim=1).amin(dim=0).min(dim=0)
        if images * positions < self.k:
            raise UserError(
                f"Class {int(way)} has {int(images) * positions} descriptors ({int(images)} images of {positions}), "
                f"fewer than k = {self.k}."
            )

    def judge(self, support: Tensor, members: Tensor, query: Tensor) -> Verdict:
        everything = (torch.ones(x.shape[:3], dtype=torch.bool, device=x.device) for x in (support, query))
        return Verdict(self.score(support, members, query, *everything))

    def score(
        self, support: Tensor, members: Tensor, query: Tensor, support_kept: Tensor, query_kept: Tensor
    ) -> Tensor:
        """The logits from the kept descriptors alone. The masks are [episodes, images, positions]."""
        ways = members.shape[2]
        classes = torch.where(support_kept, members.byte().argmax(dim=2, keepdim=True), ways)
        bank = sort_by_class(unit(support).flatten(1, 2), classes.flatten(1), ways)
        tile = self.images_per_tile(query, ways)
        tiles = zip(query.split(tile, dim=1), query_kept.split(tile, dim=1), strict=True)
        scores = torch.cat([self._sum_cosines(images, kept, bank) for images, kept in tiles], dim=1)
        if self.temperature is None:
            return scores
        return scores / query_kept.sum(dim=2, keepdim=True) / (self.k * self.temperature)

    def _sum_cosines(self, images: Tensor, kept: Tensor, bank: Bank) -> Tensor:
        # A query's length does not change which are nearest, so its few sums are scaled and not its many channels.
        sums = nearest_sums(images.flatten(1, 2), kept.flatten(1), bank, self.k)
        return (sums.unflatten(1, kept.shape[1:]) / length(images)).sum(dim=2)

    def images_per_tile(self, images: Tensor, ways: int) -> int:
        episodes, _, positions, channels = images.shape
        return self.tile or max(1, TILE_ELEMENTS // (episodes * positions * max(ways, channels)))
