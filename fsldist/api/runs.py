"""A run's networks, features and episodes, for code of your own."""

import os
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from fsldist.api.arguments import taking
from fsldist.common.errors import UserError
from fsldist.common.storage import output_location
from fsldist.conversion.converter import convert_checkpoint
from fsldist.conversion.joining import join_runs
from fsldist.data.augment import Augmentation, Pixels
from fsldist.data.cache import decoded
from fsldist.data.locate import locate
from fsldist.data.protocols import sampler_of
from fsldist.data.sampling import EpisodeSampler
from fsldist.data.transforms import evaluation_transform, training_transform
from fsldist.evaluation.embedding import FeatureRequest, embed
from fsldist.evaluation.model import Model
from fsldist.evaluation.provenance import Provenance
from fsldist.evaluation.statistics import summary
from fsldist.runs import run as stored
from fsldist.runs.names import find_run
from fsldist.runs.results import FINAL, VALIDATION, load_results
from fsldist.settings.checking import checked
from fsldist.settings.options import ConvertOptions, JoinOptions, Place
from fsldist.settings.recipe import Protocol, ProtocolName, Recipe


class _OnImages(nn.Module):
    def __init__(self, model: Model, network: str, maps: bool) -> None:
        super().__init__()
        self.pixels, self.network, self.maps = Pixels(model.size), model.backbone(network), maps

    def forward(self, images: Tensor) -> Tensor:
        inputs = (images - self.pixels.mean) / self.pixels.std
        return self.network(inputs) if self.maps else self.network.image_features(inputs, False)[:, 0]


class Run(stored.Run):
    """It stands for its folder, wherever a run is named."""

    @property
    def recipe(self) -> Recipe:
        """Its settings, with nothing left open."""
        return self.record().as_recipe()

    @property
    def validation(self) -> list[dict[str, Any]]:
        """A row for each checkpoint that was scored on val."""
        return list(map(summary, load_results(self, VALIDATION)))

    @property
    def test(self) -> list[dict[str, Any]]:
        """The rows of the test at the end of its training."""
        return list(map(summary, load_results(self, FINAL)))

    def backbone(self, network: str | None = None, maps: bool = False) -> nn.Module:
        """From images [images, 3, size, size] between 0 and 1 to features [images, channels] or, with `maps`, to
        [images, channels, height, width]. It has the chosen checkpoint's weights, and is in eval mode."""
        provenance = Provenance(str(self.root))
        if len(names := provenance.networks(network or "both")) > 1:
            raise UserError(f"The run has several networks. Choose from: {', '.join(names)}.")
        return _OnImages(provenance.model(names), names[0], maps).eval()


def open_run(folder: Place) -> Run:
    """The run that has this name, folder or URI."""
    run = Run(find_run(os.fspath(folder)).root)
    run.record()
    return run


@taking(ConvertOptions)
def convert(options: ConvertOptions) -> Run:
    """Makes a run of another code base's checkpoint. No code in the file is run."""
    return Run(convert_checkpoint(**vars(options)).root)


@taking(JoinOptions)
def join(options: JoinOptions) -> Run:
    """Makes a run that has the networks of all these, with their chosen checkpoints."""
    run, by_place = (
        Run(output_location(str(options.out))),
        {str(find_run(str(each)).root): each for each in options.runs},
    )
    join_runs([Provenance(str(source)) for source in by_place.values()], run)
    return run


def features(
    run: Place, split: str = "test", *, data: Place | None = None, network: str = "both", maps: bool = False
) -> tuple[Tensor, Tensor]:
    """Of every image of a split: features [images, channels] or, with `maps`, [images, positions, channels]; and
    labels, which count the classes in the order of their names. run: a run, or timm:NAME."""
    provenance = Provenance(os.fspath(run), os.fspath(data) if data else None)
    images, model = provenance.dataset.split(split), provenance.model(provenance.networks(network))
    found = torch.from_numpy(embed(FeatureRequest(model, images, maps), np.arange(len(images))))
    return found if maps else found[:, 0], torch.tensor(images.labels)


class Episode(NamedTuple):
    """Images are [images, 3, size, size] between 0 and 1. Labels count from 0, and `classes` has their numbers.

    An unknown query of the open-set protocol has the label -1.
    """

    support: Tensor
    support_labels: Tensor
    query: Tensor
    query_labels: Tensor
    classes: Tensor


class EpisodeDataset(Dataset[Episode]):
    def __init__(self, sampler: EpisodeSampler, count: int, augment: bool) -> None:
        self.sampler, self.count, self.augment = sampler, count, augment
        self.class_names = sampler.split.classes
        size = sampler.split.data.size
        self.transform = training_transform(sampler.split, size) if augment else evaluation_transform(size)
        self._images: Any = None
        decoded(sampler.split, self.transform)  # Here, since a DataLoader's workers may not start processes.

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int) -> Episode:
        if not 0 <= number < self.count:
            raise IndexError(number)
        split, drawn = self.sampler.split, self.sampler.episodes([number])
        if self._images is None or self._images[0] != os.getpid():  # Each worker opens them for itself.
            self._images = os.getpid(), decoded(split, self.transform)
        rows, pixels, changes = np.concatenate([drawn.support[0], drawn.query[0]]), Pixels(split.data.size), None
        if self.augment:
            augmentation = Augmentation(self.transform, Recipe.jitter, Recipe.min_crop_area, self.sampler.seed)
            changes = torch.from_numpy(augmentation.parameters(number, split.shapes[rows]))
        images = pixels.viewable(pixels(torch.from_numpy(self._images[1][rows]), changes))
        support, query = images.tensor_split([drawn.support.shape[1]])
        labels = (torch.tensor(part[0]) for part in (drawn.support_labels, drawn.query_labels, drawn.classes))
        support_labels, query_labels, classes = labels
        return Episode(support, support_labels, query, query_labels, classes)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_images": None}


def episodes(
    data: Place,
    split: str = "test",
    *,
    protocol: ProtocolName = "fixed",
    ways: int = 5,
    shots: int = 1,
    queries: int = 15,
    episodes: int = 10_000,
    seed: int = 0,
    augment: bool = False,
) -> EpisodeDataset:
    """Episode e is the one that `evaluate` scores with the same seed. With `augment`, as `metatrain` sees it."""
    given = {"ways": ways, "shots": shots, "queries": queries, "seed": seed, "name": protocol}
    sampler = sampler_of(locate(os.fspath(data)).split(split), checked(Protocol, given, "episodes"))
    return EpisodeDataset(sampler, episodes, augment)
