"""Where a model comes from, and what follows from that: its name, its data, and the classes that it has seen."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fsldist.common.errors import UserError, listing, unknown
from fsldist.common.hardware import Precision
from fsldist.common.messages import say
from fsldist.common.notices import Notice, notify
from fsldist.common.storage import Location, without_keys
from fsldist.data.locate import locate
from fsldist.data.manifest import Dataset, Split, open_dataset
from fsldist.data.sampling import EpisodeSampler
from fsldist.data.seen import ClassImages, TrainingClasses, copies_within, images_of
from fsldist.evaluation.episodes import Task
from fsldist.evaluation.head_choice import HEADS, HeadChoice
from fsldist.evaluation.model import Model, as_arrays, backbone_code
from fsldist.models.pretrained import fetch
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.identity import code_hash
from fsldist.runs.names import find_run
from fsldist.runs.run import Record, Run
from fsldist.settings.arguments import parse_choice
from fsldist.settings.recipe import ONLY_NETWORK, TIMM, PretrainRecipe, Recipe


def _last_folders(path: str, depth: int) -> str:
    return "/".join(path.strip("/").split("/")[-depth:])


def without_folders(backbone: str, depth: int = 1) -> str:
    """A timm model may be given by its path."""
    kind, mark, path = backbone.partition("local-dir:")
    return kind + mark + _last_folders(path, depth)


@dataclass(frozen=True)
class Provenance:
    source: str
    """A run's name, folder or URI, or `timm:NAME`."""
    data: str | None = None
    """What it is scored on. None: the run's own data."""
    size: int | None = None
    """The input size of a pretrained backbone. None: that of the data or, with none, the model's own."""
    home: str | None = None
    """Where the run's training data is now. None: where it was."""
    precision: Precision | None = None
    """Of its networks at test. None: its recipe's."""
    weights: str | None = None
    """A file of a pretrained backbone's weights, in place of their download."""

    def __post_init__(self) -> None:
        if self.weights and self.run:
            raise UserError(f"--weights is for timm backbones. {self.source} has its own.")
        if self.record and self.size not in (None, self.record.size):
            raise UserError(f"{self.source} was trained at {self.record.size} pixels. --size is for timm backbones.")

    @functools.cached_property
    def run(self) -> Run | None:
        return None if self.source.startswith(TIMM) else find_run(self.source)

    @functools.cached_property
    def record(self) -> Record | None:
        return self.run.record() if self.run else None

    def title(self, depth: int = 1) -> str:
        """The last `depth` folders of its path. Tables are passed on, so where it lies is no part of them."""
        if not self.run:
            return without_folders(self.source, depth)
        place = without_keys(str(self.run.root)).rpartition("://")[2]
        return _last_folders(place, depth)

    @functools.cached_property
    def recipe(self) -> Recipe:
        """A pretrained backbone is scored as the fusion paper's networks are."""
        return self.record.as_recipe() if self.record else PretrainRecipe()

    def head(self, text: str | None = None, **options: Any) -> HeadChoice:
        """Its own head, changed as `HeadChoice.changed` does."""
        name, own = parse_choice(text or "")[0], parse_choice(self.recipe.head)[0]
        code = self.record.code if self.record else {}
        if own not in HEADS.reserved and (code is None or "head" in code):  # Older runs had no other head of ours.
            if name and name != own:  # A user's head need not be at hand to use another.
                return HeadChoice(name).changed(text, **options)
            HEADS.require_own(own)
        return HeadChoice.of(self.recipe).changed(text, **options)

    @property
    def test_episodes(self) -> int:
        return self.recipe.test_episodes or type(self.recipe).test_episodes

    def networks(self, choice: str = "both") -> list[str]:
        names = list(self.record.networks) if self.record else [ONLY_NETWORK]
        if choice != "both" and choice not in names:
            raise unknown("network", choice, [*names, "both"])
        return names if choice == "both" else [choice]

    @functools.cached_property
    def dataset(self) -> Dataset:
        if self.data:
            return locate(self.data)
        if not (self.record and self.record.data):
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

    def split(self, name: str, allow_seen_classes: bool = False) -> Split:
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

    def training_classes(self, other: Dataset | None = None) -> TrainingClasses:
        """All that is known of them, from the record and from the training data if that is still there."""
        recorded = self._recorded_classes()
        try:
            training = self._training_data().split("train")
            return replace(recorded, images=[*recorded.without(training).images, *images_of(training, with_looks=True)])
        except (UserError, OSError):
            # With no looks to go by, data of the same name is taken to number its classes alike.
            is_namesake = bool(other and self.record and other.description.title == self.record.data_name)
            return replace(recorded, counters_count=is_namesake and not recorded.has_looks)

    def _recorded_classes(self) -> TrainingClasses:
        assert self.record
        marks = self.record.training_classes
        samples = self.record.training_images or [{"hashes": mark[:16]} for mark in marks.values()]
        return TrainingClasses(marks, [ClassImages.from_text(**sample) for sample in samples])

    def _training_data(self) -> Dataset:
        """Only from a local disk: a run from elsewhere must not make us open a URI of its choice."""
        assert self.record
        root = Location.of(self.home or self.record.data)
        if not root.is_local or (data := open_dataset(root)).fingerprint != self.record.data_fingerprint:
            raise UserError(f"{root} is not the training data.")
        return data

    @property
    def _is_on_own_data(self) -> bool:
        return not self.record or self.dataset.fingerprint == self.record.data_fingerprint

    def task(self, head: HeadChoice, sampler: EpisodeSampler) -> Task:
        if not head.is_centred:
            return Task(head, sampler)
        try:
            trained_on = self if self._is_on_own_data else Provenance(self.source, self.home)
            return Task(head, sampler, trained_on.dataset.split("train"))
        except UserError as error:
            raise UserError(f"Centring needs the training images. {error}") from None

    def model(self, networks: list[str] | None = None) -> Model:
        if self.run and self.record:
            model = Model.of(self.record, Checkpoint.load(self.run.chosen()), networks)
            self._tell_of_edited_code(self.record, model)
            return replace(model, precision=self.precision or model.precision)
        architecture, weights, size = fetch(self.source, self.input_size if self.data else self.size, file=self.weights)
        weights_by_network = {ONLY_NETWORK: as_arrays(weights)}
        return Model({ONLY_NETWORK: architecture}, weights_by_network, size, 0, precision=self.precision or "auto")

    def _tell_of_edited_code(self, record: Record, model: Model) -> None:
        now = {"backbone": backbone_code(model.networks)}
        with contextlib.suppress(UserError):  # Its own head need not be at hand, to score it with another.
            now["head"] = self.head().code
        code = {what: each for what, each in now.items() if each}
        if record.code is None:  # Older runs have one hash for both.
            edited = list(code) if record.own_code not in (None, code_hash(code)) else []
        else:
            edited = [what for what in code if code[what] != record.code.get(what)]
        for what in edited:
            name = self.recipe.backbone if what == "backbone" else self.head().name
            text = f"The code of the {what} {name} has changed since {self.title()} was trained. It runs as it is now."
            notify(Notice(f"{text} {code[what]}", text))


@dataclass(frozen=True)
class Scoring:
    """Tasks that share their networks, and so their features."""

    provenance: Provenance
    networks: list[str]
    tasks: Sequence[Task]
    episodes: int
