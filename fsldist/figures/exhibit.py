"""What the figures of one model are drawn from."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from fsldist.common.hardware import default_device
from fsldist.data.cache import decoded
from fsldist.data.sampling import EpisodeSampler
from fsldist.evaluation.embedding import Embedder, images_per_batch
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model
from fsldist.evaluation.provenance import Provenance

MOST_WAYS = 5


@dataclass(frozen=True)
class Exhibit:
    provenance: Provenance
    head: HeadChoice
    sampler: EpisodeSampler
    episodes: int

    @functools.cached_property
    def model(self) -> Model:
        return self.provenance.model()

    @functools.cached_property
    def embedder(self) -> Embedder:
        return Embedder(self.model, local=True).to(default_device())

    @functools.cached_property
    def shown(self) -> EpisodeSampler:
        """Its first episode is the one that is drawn. It has the fixed protocol, as pictures are in rows."""
        own = self.sampler
        return EpisodeSampler(own.split, min(own.ways, MOST_WAYS), own.shots, own.queries, own.seed)

    @functools.cached_property
    def images(self) -> tuple[Tensor, Tensor]:
        """uint8 support [ways, shots, size, size, 3] and queries [ways, queries, size, size, 3]."""
        pixels = decoded(self.shown.split, self.model.transform)[self.shown.rows([0])[0]]
        support, queries = torch.tensor(pixels, device=default_device()).tensor_split([self.shown.support_size])
        return support.unflatten(0, (self.shown.ways, -1)), queries.unflatten(0, (self.shown.ways, -1))

    @property
    def classes(self) -> list[str]:
        split, first_of_each = self.shown.split, self.shown.rows([0])[0, : self.shown.support_size : self.shown.shots]
        return [split.classes[label] for label in split.labels[first_of_each]]

    @functools.cached_property
    def descriptors(self) -> Tensor:
        """Of the support images: [ways * shots, positions, channels]."""
        batches = self.images[0].flatten(0, 1).split(images_per_batch(self.model.size))
        return torch.cat([self.embedder(batch) for batch in batches])
