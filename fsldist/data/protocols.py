"""The protocols by which val and test episodes are drawn. Each episode is a function of (seed, index) alone."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fsldist.common.errors import UserError
from fsldist.common.randomness import permutation, uniform
from fsldist.data.manifest import Split
from fsldist.data.sampling import UNKNOWN, Episodes, EpisodeSampler, Rows, Stated
from fsldist.settings.recipe import Protocol

ALL_WAY_EPISODES = 100


class Imbalanced(EpisodeSampler):
    """Veilleux et al. 2021: the queries are shared among the classes by Dirichlet(2, …, 2). A class may get none.

    Episode e has the classes and the support set of the fixed protocol's.
    """

    protocol = "imbalanced"

    def episodes(self, numbers: ArrayLike) -> Episodes:
        numbers = np.asarray(numbers)
        classes = self.classes_of(numbers, self.ways)
        draws = uniform(self.seed, f"{self.split.name} shares", numbers, 2 * self.ways).reshape(-1, self.ways, 2)
        gamma = -np.log1p(-draws).sum(axis=2)  # Gamma(2) is the sum of two exponentials.
        shares = gamma / gamma.sum(axis=1, keepdims=True)
        counts = _within(_rounded(shares, self.most_queries), self.split.counts[classes] - self.shots, shares)

        images = self.images_of(numbers, classes, max(self.queries, int(counts.max())) + self.shots)
        places = np.arange(self.queries, self.queries + self.shots)
        support, others = images[..., places], np.delete(images, places, axis=2)
        is_query = np.arange(others.shape[2]) < counts[..., None]
        parts = support, np.indices(support.shape)[1], others[is_query], np.nonzero(is_query)[1], classes
        return Episodes(*(part.reshape(len(numbers), -1) for part in parts))


def _rounded(shares: NDArray[np.float64], total: int) -> Rows:
    """Whole numbers that sum to `total`. What rounding down leaves over goes to the largest remainders."""
    counts, remainders = np.divmod(shares * total, 1)
    ranks = np.argsort(np.argsort(-remainders, axis=1), axis=1)
    return counts.astype(np.int64) + (ranks < total - counts.sum(axis=1, keepdims=True))


def _within(counts: Rows, room: Rows, shares: NDArray[np.float64]) -> Rows:
    """What a class has no images for goes to those that have, the largest share first."""
    order, kept = np.argsort(-shares, axis=1), np.minimum(counts, room)
    spare = np.take_along_axis(room - kept, order, axis=1)
    left_over = (counts - kept).sum(axis=1, keepdims=True) - (spare.cumsum(axis=1) - spare)
    return kept + np.take_along_axis(left_over.clip(0, spare), np.argsort(order, axis=1), axis=1)


class Variable(EpisodeSampler):
    """Meta-Dataset's (Triantafillou et al. 2020): each episode has its own ways and queries, each class its shots."""

    protocol = "variable"
    same_shapes = False
    FEWEST_WAYS: ClassVar[int] = 5
    MOST_WAYS: ClassVar[int] = 50
    MOST_QUERIES: ClassVar[int] = 10
    MOST_SUPPORT: ClassVar[int] = 500
    MOST_A_CLASS_ADDS: ClassVar[int] = 100

    @classmethod
    def of(cls, split: Split, protocol: Protocol) -> "Variable":
        if len(split.drawn_classes) < cls.FEWEST_WAYS or split.counts[split.drawn_classes].min() < 2:
            raise UserError(
                f"The variable protocol needs {cls.FEWEST_WAYS} classes or more, each of two images or more, "
                f"unlike the {split.name} split of {split.data.name}."
            )
        return cls(split, cls.FEWEST_WAYS, 1, 1, protocol.seed)

    @property
    def stated(self) -> Stated:
        return Stated(None, None, None)

    @property
    def most_queries(self) -> int:
        return self.MOST_WAYS * self.MOST_QUERIES

    @property
    def most_support(self) -> int:
        return self.MOST_SUPPORT

    def episodes(self, numbers: ArrayLike) -> Episodes:
        (number,), split = np.asarray(numbers), self.split
        for_ways, beta, *for_classes = uniform(self.seed, f"{split.name} sizes", number, 2 + self.MOST_WAYS)
        choices = min(self.MOST_WAYS, len(split.drawn_classes)) - self.FEWEST_WAYS + 1
        ways = self.FEWEST_WAYS + int(for_ways * choices)
        (classes,) = self.classes_of(np.array([number]), ways)

        counts = split.counts[classes]
        queries = min(self.MOST_QUERIES, counts.min() // 2)
        adds = np.floor(beta * np.minimum(self.MOST_A_CLASS_ADDS, counts - queries) + 1)
        weights = counts * 2 ** (2 * np.array(for_classes[:ways]) - 1)
        beyond_one_each = min(self.MOST_SUPPORT, adds.sum()) - ways
        shots = np.minimum((weights / weights.sum() * beyond_one_each).astype(np.int64) + 1, counts - queries)

        first_index, labels = int(number) * len(split.counts), np.arange(ways)
        images = [
            self.first_rows[each] + permutation(self.seed, f"{split.name} order", first_index + each, count)
            for each, count in zip(classes, counts, strict=True)
        ]
        support = np.concatenate([each[queries : queries + k] for each, k in zip(images, shots, strict=True)])
        query = np.concatenate([each[:queries] for each in images])
        parts = support, labels.repeat(shots), query, labels.repeat(queries), classes
        return Episodes(*(part[None] for part in parts))


class AllWay(EpisodeSampler):
    """Every class of the split. All images outside the support set are queries."""

    protocol = "all-way"

    @classmethod
    def of(cls, split: Split, protocol: Protocol) -> "AllWay":
        return cls(split, max(2, len(split.drawn_classes)), protocol.shots, 1, protocol.seed)

    @property
    def stated(self) -> Stated:
        return Stated(self.ways, self.shots, None)

    @property
    def most_queries(self) -> int:
        return int(self.split.counts[self.split.drawn_classes].sum()) - self.support_size

    def episodes(self, numbers: ArrayLike) -> Episodes:
        numbers, split = np.asarray(numbers), self.split
        classes = np.tile(split.drawn_classes, (len(numbers), 1))
        support = self.images_of(numbers, classes, self.shots).reshape(len(numbers), -1)
        is_query = np.tile(np.isin(split.labels, split.drawn_classes), (len(numbers), 1))
        np.put_along_axis(is_query, support, False, axis=1)
        query = np.nonzero(is_query)[1].reshape(len(numbers), -1)
        support_labels, query_labels = (
            np.tile(np.arange(self.ways).repeat(counts), (len(numbers), 1))
            for counts in (self.shots, split.counts[split.drawn_classes] - self.shots)
        )
        return Episodes(support, support_labels, query, query_labels, classes)


class OpenSet(EpisodeSampler):
    """The fixed protocol's episode, with the queries of as many other classes again, which are unknown."""

    protocol = "open-set"

    def __post_init__(self) -> None:
        if (count := len(self.split.drawn_classes)) < 2 * self.ways:
            raise UserError(
                f"Open-set episodes need {self.ways} known classes and {self.ways} unknown ones, and the "
                f"{self.split.name} split of {self.split.data.name} has {count} classes. Lower --ways."
            )
        super().__post_init__()

    @property
    def most_queries(self) -> int:
        return 2 * self.ways * self.queries

    def episodes(self, numbers: ArrayLike) -> Episodes:
        both = EpisodeSampler(self.split, 2 * self.ways, self.shots, self.queries, self.seed).episodes(numbers)
        return Episodes(
            both.support[:, : self.support_size],
            both.support_labels[:, : self.support_size],
            both.query,
            np.where(both.query_labels < self.ways, both.query_labels, UNKNOWN),
            both.classes[:, : self.ways],
        )


SAMPLERS = {kind.protocol: kind for kind in (EpisodeSampler, Imbalanced, Variable, AllWay, OpenSet)}


def sampler_of(split: Split, protocol: Protocol) -> EpisodeSampler:
    return SAMPLERS[protocol.name].of(split, protocol)


def samplers_of(split: Split, protocols: Iterable[Protocol]) -> list[EpisodeSampler]:
    """One for each number of shots, of which the variable protocol has one."""
    return list({each.shots: each for each in (sampler_of(split, protocol) for protocol in protocols)}.values())


def usual_episodes(sampler: EpisodeSampler, of_the_recipe: int) -> int:
    """An all-way episode scores a whole split, so few are needed."""
    return min(of_the_recipe, ALL_WAY_EPISODES) if sampler.protocol == "all-way" else of_the_recipe
