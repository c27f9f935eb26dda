"""Which images make a batch or an episode: a function of (seed, index) alone."""

import functools
import typing
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fsldist.common.errors import UserError, listing
from fsldist.common.hashing import fingerprint
from fsldist.common.randomness import distinct, permutation, uniform
from fsldist.data.manifest import Split
from fsldist.settings.recipe import Protocol, episode_name

Rows = NDArray[np.int64]
# Raise it when the test transform or the drawing of episodes changes: older results then no longer pair.
PROTOCOL_VERSION = 1
UNKNOWN = -1
"""The label of a query whose class is not in the support set."""


class Sampler(typing.Protocol):
    def group(self, index: int) -> tuple[Rows, Rows]:
        """The images of one training group, and their labels."""


class BatchSampler:
    """Consecutive batches from an endless series of shuffled epochs. No image is dropped."""

    def __init__(self, split: Split, batch_size: int, seed: int) -> None:
        self.labels, self.batch_size = split.labels, batch_size
        self.order = functools.lru_cache(2)(lambda epoch: permutation(seed, "epoch", epoch, len(split)))

    def group(self, index: int) -> tuple[Rows, Rows]:
        epochs, places = np.divmod(index * self.batch_size + np.arange(self.batch_size), len(self.labels))
        rows = np.concatenate([self.order(int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)])
        return rows, self.labels[rows]


class Episodes(NamedTuple):
    """Each is [episodes, …]. An image is its number in the split, and a label its place among the episode's classes."""

    support: Rows
    support_labels: Rows
    query: Rows
    query_labels: Rows
    classes: Rows
    """The number, in the split, of the class that each label stands for."""


class Stated(NamedTuple):
    """What a result says of its episodes. None: it is not one number."""

    ways: int | None
    shots: int | None
    queries: int | None


@dataclass(frozen=True)
class EpisodeSampler:
    """The fixed protocol: episodes that are uniform over classes, and over the images of each class.

    Episode e has the same classes and queries at any number of shots, and more shots extend fewer.
    Another protocol derives from it, and has in these fields what a split must at least allow.
    """

    protocol: ClassVar[str] = "fixed"
    same_shapes: ClassVar[bool] = True
    """Whether all its episodes have as many images and classes. If not, they are drawn and scored one at a time."""

    split: Split
    ways: int
    shots: int
    queries: int
    seed: int

    @classmethod
    def of(cls, split: Split, protocol: Protocol) -> "EpisodeSampler":
        return cls(split, protocol.ways, protocol.shots, protocol.queries, protocol.seed)

    def __str__(self) -> str:
        return episode_name(self.protocol, self.stated.ways, self.stated.shots)

    def __post_init__(self) -> None:
        split, needed = self.split, self.shots + self.queries
        if len(drawn := split.drawn_classes) < self.ways:
            raise UserError(
                f"{self.ways}-way episodes need {self.ways} classes, and the {split.name} split of "
                f"{split.data.name} has {len(drawn)}. Lower --ways, or give the split more classes."
            )
        small = [f"{split.classes[i]!r} has {split.counts[i]}" for i in drawn if split.counts[i] < needed]
        if small:
            raise UserError(
                f"{self.shots}-shot episodes with {self.queries} queries need {needed} images a class. "
                f"In the {split.name} split of {split.data.name}:{listing(small)}\n"
                "Add images, or ask for fewer shots or --queries."
            )

    def fingerprint(self, size: int) -> str:
        """Of these episodes, as a network that takes `size` pixels sees them."""
        drawing = (self.split.name, self.ways, self.shots, self.queries, self.seed, *sorted(self.split.left_out))
        unusual = [] if self.protocol == EpisodeSampler.protocol else [self.protocol]
        return fingerprint(PROTOCOL_VERSION, self.split.fingerprint, size, drawing, *unusual)

    @property
    def stated(self) -> Stated:
        return Stated(self.ways, self.shots, self.queries)

    @property
    def support_size(self) -> int:
        return self.ways * self.shots

    @property
    def most_support(self) -> int:
        """Of one episode, as is `most_queries`."""
        return self.support_size

    @property
    def most_queries(self) -> int:
        return self.ways * self.queries

    @functools.cached_property
    def first_rows(self) -> Rows:
        """The number of each class's first image."""
        return np.cumsum(self.split.counts) - self.split.counts

    def classes_of(self, numbers: Rows, ways: int) -> Rows:
        """[episodes, ways]. More ways extend fewer."""
        drawn = self.split.drawn_classes
        return drawn[distinct(uniform(self.seed, f"{self.split.name} classes", numbers, ways), len(drawn))]

    def images_of(self, numbers: Rows, classes: Rows, count: int) -> Rows:
        """[episodes, ways, count]: different images of each class, as far as it has so many."""
        counts = self.split.counts
        draws = uniform(self.seed, f"{self.split.name} images", numbers[:, None] * len(counts) + classes, count)
        return distinct(draws, counts[classes]) + self.first_rows[classes, None]

    @property
    def labels(self) -> Rows:
        """[ways * (shots + queries)]: the label, within its episode, of each column of `rows`."""
        ways = np.arange(self.ways)
        return np.concatenate([ways.repeat(self.shots), ways.repeat(self.queries)])

    def rows(self, episodes: ArrayLike) -> Rows:
        """[episodes, ways * (shots + queries)] image numbers: the support set, then the queries."""
        numbers = np.asarray(episodes)
        members = self.images_of(numbers, self.classes_of(numbers, self.ways), self.queries + self.shots)
        support, query = members[..., self.queries :], members[..., : self.queries]
        return np.hstack([support.reshape(len(numbers), -1), query.reshape(len(numbers), -1)])

    def episodes(self, numbers: ArrayLike) -> Episodes:
        rows = self.rows(numbers)
        support, query = np.split(rows, [self.support_size], axis=1)
        support_labels, query_labels = np.split(np.tile(self.labels, (len(rows), 1)), [self.support_size], axis=1)
        return Episodes(support, support_labels, query, query_labels, self.split.labels[support[:, :: self.shots]])

    def group(self, index: int) -> tuple[Rows, Rows]:
        return self.rows([index])[0], self.labels
