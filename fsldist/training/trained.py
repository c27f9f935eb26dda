"""What the commands score, compare and draw: a run's chosen checkpoint, or a pretrained backbone."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fsldist.common.errors import UserError, listing, unknown
from fsldist.common.messages import say
from fsldist.common.storage import Location
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.models.architecture import TIMM
from fsldist.runs.run import Record, Run
from fsldist.training.config import EPISODIC_NETWORK, PretrainRecipe, Recipe
from fsldist.training.recipes import stored_recipe

if TYPE_CHECKING:
    from fsldist.data.manifest import Dataset, Split
    from fsldist.data.sampling import EpisodeSampler
    from fsldist.data.seen import TrainingClasses
    from fsldist.evaluation.model import Model
    from fsldist.evaluation.trial import Trial


def _last_folders(path: str, depth: int) -> str:
    return "/".join(path.strip("/").split("/")[-depth:])


def without_folders(backbone: str, depth: int = 1) -> str:
    """A timm model may be given by its path."""
    kind, mark, path = backbone.partition("local-dir:")
    return kind + mark + _last_folders(path, depth)


@dataclass(frozen=True)
class Trained:
    source: str
    """A run's folder or URI, or `timm:NAME`."""
    data: str | None = None
    """What it is scored on. None: the run's own data."""
    size: int | None = None
    """The input size of a pretrained backbone. None: that of the data or, with none, the model's own."""
    home: str | None = None
    """Where the run's training data is now. None: where it was."""

    def __post_init__(self) -> None:
        if self.record and self.size not in (None, self.record.size):
            raise UserError(f"{self.source} was trained at {self.record.size} pixels. --size is for timm backbones.")

    @property
    def run(self) -> Run | None:
        return None if self.source.startswith(TIMM) else Run(Location.of(self.source))

    @functools.cached_property
    def record(self) -> Record | None:
        return self.run.record() if self.run else None

    def title(self, depth: int = 1) -> str:
        """The last `depth` folders of its path. Tables are passed on, so where it lies is no part of them."""
        if not self.run:
            return without_folders(self.source, depth)
        place = re.sub(r"^.*://([^/]*@)?|\?.*", "", str(self.run.root))  # A URI may hold a key.
        return _last_folders(place, depth)

    @functools.cached_property
    def recipe(self) -> Recipe:
        """A pretrained backbone is scored as the fusion paper's networks are."""
        return stored_recipe(self.record) if self.record else PretrainRecipe()

    @property
    def test_episodes(self) -> int:
        return self.recipe.test_episodes or type(self.recipe).test_episodes

    def networks(self, choice: str = "both") -> list[str]:
        names = list(self.record.networks) if self.record else [EPISODIC_NETWORK]
        if choice != "both" and choice not in names:
            raise unknown("network", choice, [*names, "both"])
        return names if choice == "both" else [choice]

    @functools.cached_property
    def dataset(self) -> "Dataset":
        from fsldist.data.locate import locate

        if self.data:
            return locate(self.data)
        if not self.record:
            raise UserError(f"{self.source} has no data of its own. Name some with --data.")
        dataset = locate(self.record.data)
        if dataset.fingerprint != self.record.data_fingerprint:
            raise UserError(
                f"{dataset.root} has changed since the run was trained. To score on it anyway, name it with --data."
            )
        return dataset

    @property
    def input_size(self) -> int:
        return self.record.size if self.record else self.size or self.dataset.description.size

    def split(self, name: str, allow_seen_classes: bool = False) -> "Split":
        split = self.dataset.split(name)
        if not allow_seen_classes and (seen := self.seen_classes(name)):
            raise UserError(
                f"The run was trained on {len(seen)} of the {len(split.classes)} classes of this split:"
                f"{listing(map(repr, seen))}\nThey have the names or the images of its training classes. "
                "With evaluate, compare and report, --skip-seen-classes leaves them out, and --allow-seen-classes "
                "scores them anyway."
            )
        return split

    def seen_classes(self, split_name: str) -> list[str]:
        from fsldist.data.seen import copies_within

        split = self.dataset.split(split_name)
        if not self.record:
            return []
        if self._is_on_own_data and split_name == "train":
            return split.classes
        if self._is_on_own_data:
            by_init = self._recorded_classes().without(self.dataset.split("train")).seen_in(split)
            return sorted({*copies_within(self.dataset, split), *by_init})
        trained_on = self.training_classes(self.dataset)
        if trained_on.is_unsure_of(split):
            say(
                f"The training data of {self.title()} is no longer at hand, and its classes are mere numbers. Whether "
                "these are the same classes is known only if both were prepared at one --size."
            )
        return trained_on.seen_in(split)

    def training_classes(self, other: "Dataset | None" = None) -> "TrainingClasses":
        """All that is known of them, from the record and from the training data if that is still there."""
        from fsldist.data.seen import images_of

        recorded = self._recorded_classes()
        try:
            training = self._training_data().split("train")
            return replace(recorded, images=[*recorded.without(training).images, *images_of(training, with_looks=True)])
        except (UserError, OSError):
            # With no looks to go by, data of the same name is taken to number its classes alike.
            is_namesake = bool(other and self.record and other.description.title == self.record.data_name)
            return replace(recorded, counters_count=is_namesake and not recorded.has_looks)

    def _recorded_classes(self) -> "TrainingClasses":
        from fsldist.data.seen import ClassImages, TrainingClasses

        assert self.record
        marks = self.record.training_classes
        samples = self.record.training_images or [{"hashes": mark[:16]} for mark in marks.values()]
        return TrainingClasses(marks, [ClassImages.from_text(**sample) for sample in samples])

    def _training_data(self) -> "Dataset":
        """Only from a local disk: a run from elsewhere must not make us open a URI of its choice."""
        from fsldist.data.manifest import open_dataset

        assert self.record
        root = Location.of(self.home or self.record.data)
        if not root.is_local or (data := open_dataset(root)).fingerprint != self.record.data_fingerprint:
            raise UserError(f"{root} is not the training data.")
        return data

    @property
    def _is_on_own_data(self) -> bool:
        return not self.record or self.dataset.fingerprint == self.record.data_fingerprint

    def trial(self, head: HeadChoice, sampler: "EpisodeSampler") -> "Trial":
        from fsldist.evaluation.trial import Trial

        if not head.is_centred:
            return Trial(head, sampler)
        try:
            trained_on = self if self._is_on_own_data else Trained(self.source, self.home)
            return Trial(head, sampler, trained_on.dataset.split("train"))
        except UserError as error:
            raise UserError(f"Centring needs the training images. {error}") from None

    def model(self, networks: list[str] | None = None) -> "Model":
        from fsldist.evaluation.model import Model, as_arrays
        from fsldist.models.pretrained import fetch
        from fsldist.runs.checkpoints import Checkpoint

        if self.run and self.record:
            return Model.of(self.record, Checkpoint.load(self.run.chosen()), networks)
        architecture, weights, size = fetch(self.source, self.input_size if self.data else self.size)
        return Model({EPISODIC_NETWORK: architecture}, {EPISODIC_NETWORK: as_arrays(weights)}, size, 0)


@dataclass(frozen=True)
class Scoring:
    """Trials that share their networks, and so their features."""

    trained: Trained
    networks: list[str]
    trials: Sequence["Trial"]
    episodes: int
