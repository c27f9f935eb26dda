"""DN4: each query descriptor votes with its nearest descriptors of each class."""

import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.heads.base import Head, State, length, positive, unit
from fsldist.heads.nearest.operation import Bank, nearest_sums, sort_by_class
from fsldist.heads.nearest.portable import padded, padded_sums

TILE_ELEMENTS = 1 << 25


def _everything(images: Tensor) -> Tensor:
    return torch.ones(images.shape[:3], dtype=torch.bool, device=images.device)


class DN4(Head):
    """A query's score for a class sums, over its descriptors, the cosines to their k nearest in that class.

    With no `temperature` the scores are the logits, as in the papers. With one, the logits are the mean
    of those cosines divided by it: the same ranking, on a scale that is easier to train on.
    `tile` is how many images are worked on at once. It bounds memory and does not change the result.
    """

    paper = "Li et al. 2019", "https://arxiv.org/abs/1903.12290"
    uses_descriptors = True

    def __init__(self, k: int = 3, temperature: float | None = None, tile: int | None = None) -> None:
        super().__init__()
        positive(k=k, temperature=temperature, tile=tile)
        self.k, self.temperature, self.tile = k, temperature, tile

    def check_shots(self, shots: int, positions: int) -> None:
        if shots * positions < self.k:
            raise UserError(
                f"At {shots} shot(s) a class has {shots * positions} descriptor(s), fewer than k = {self.k}. "
                "Lower --k, or use larger images or a backbone that pools less."
            )

    def check(self, members: Tensor, positions: int) -> None:
        super().check(members, positions)
        images, way = members.sum(dim=1).amin(dim=0).min(dim=0)
        if images * positions < self.k:
            raise UserError(
                f"Class {int(way)} has {int(images) * positions} descriptors ({int(images)} images of {positions}), "
                f"fewer than k = {self.k}."
            )

    def condition(self, support: Tensor, members: Tensor) -> State:
        return self.bank(support, members, _everything(support))

    def classify(self, state: State, query: Tensor) -> Tensor:
        return self.score(state, query, _everything(query))

    def portable(self, state: State) -> State:
        descriptors, padding = padded(Bank(state["descriptors"], state["bounds"]))
        return state | {"descriptors": descriptors, "padding": padding}

    def bank(self, support: Tensor, members: Tensor, kept: Tensor) -> State:
        """kept: [episodes, images, positions], the descriptors that take part."""
        ways = members.shape[2]
        classes = torch.where(kept, members.byte().argmax(dim=2, keepdim=True), ways)
        return sort_by_class(unit(support).flatten(1, 2), classes.flatten(1), ways)._asdict()

    def score(self, state: State, query: Tensor, kept: Tensor) -> Tensor:
        ways = state["bounds"].shape[1] - 1
        tiles = self.tiles(ways, query, kept)
        scores = torch.cat([self._sum_cosines(state, images, of_tile) for images, of_tile in tiles], dim=1)
        if self.temperature is None:
            return scores
        return scores / kept.sum(dim=2, keepdim=True) / (self.k * self.temperature)

    def _sum_cosines(self, state: State, images: Tensor, kept: Tensor) -> Tensor:
        rows = images.flatten(1, 2), kept.flatten(1)
        if "padding" in state:
            sums = padded_sums(*rows, state["descriptors"], state["padding"], self.k)
        else:
            sums = nearest_sums(*rows, Bank(state["descriptors"], state["bounds"]), self.k)
        # A query's length does not change which are nearest, so its few sums are scaled and not its many channels.
        return (sums.unflatten(1, (-1, kept.shape[2])) / length(images)).sum(dim=2)

    def tiles(self, ways: int, images: Tensor, *alongside: Tensor) -> list[tuple[Tensor, ...]]:
        if torch.compiler.is_exporting():  # The number of images must stay open.
            return [(images, *alongside)]
        episodes, _, positions, channels = images.shape
        size = self.tile or max(1, TILE_ELEMENTS // (episodes * positions * max(ways, channels)))
        return list(zip(*(tensor.split(size, dim=1) for tensor in (images, *alongside)), strict=True))
