"""An experiment is a recipe on a data set, from a start: its checks, its folder and its record."""

import functools
import platform
from dataclasses import asdict, dataclass, replace
from importlib import metadata

from fsldist.common.errors import UserError, listing
from fsldist.data.manifest import Dataset, Split
from fsldist.data.sampling import EpisodeSampler
from fsldist.data.scored import final_episodes, val_episodes
from fsldist.data.seen import TrainingClasses, copies_within, how_to_leave_out, images_of
from fsldist.data.transforms import Transform, evaluation_transform, training_transform
from fsldist.evaluation.episodes import Task
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import as_tensors, backbone_code
from fsldist.evaluation.provenance import Provenance
from fsldist.models.architecture import Architecture
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.identity import Identity, code_hash, differences
from fsldist.runs.run import Record, Run
from fsldist.settings.arguments import parse_choice
from fsldist.settings.recipe import TIMM, Recipe
from fsldist.training.recipes import METHODS, architectures_of, method_of
from fsldist.training.start import Start, Teacher


@functools.cache
def _pretrained(backbone: str, size: int) -> Start:
    return Start.of(Provenance(backbone, size=size), None, "")


@dataclass(frozen=True)
class Experiment:
    recipe: Recipe
    data: Dataset
    start: Start | None = None
    teacher: Teacher | None = None

    @classmethod
    def of(
        cls, recipe: Recipe, data: Dataset, start: Start | None = None, teacher: Teacher | None = None
    ) -> "Experiment":
        """Fetches the backbone, where it is a pretrained one. A method that needs no teacher gets none."""
        method = method_of(recipe)
        method.check(recipe)
        if method.needs_teacher and not teacher:
            raise UserError(f"The method {parse_choice(recipe.method)[0]} needs a finished run as its --teacher.")
        if start:
            recipe = start.applied_to(recipe)
        elif recipe.backbone.startswith(TIMM):
            start = _pretrained(recipe.backbone, data.description.size)
        return cls(recipe, data, start, teacher if method.needs_teacher else None)

    @property
    def origin(self) -> dict[str, str] | None:
        """Of the weights that it takes from elsewhere."""
        earlier = self.start or self.teacher
        return earlier.origin if earlier else None

    @property
    def code(self) -> dict[str, str]:
        hashes = {
            "head": HeadChoice.of(self.recipe).code,
            "backbone": backbone_code(self.networks),
            "method": METHODS[parse_choice(self.recipe.method)[0]].code,
        }
        return {what: code for what, code in hashes.items() if code}

    @property
    def identity(self) -> Identity:
        return Identity(self.recipe, self.data.fingerprint, self.origin, code_hash(self.code))

    @property
    def networks(self) -> dict[str, Architecture]:
        networks = architectures_of(self.recipe, self.data.description.size)
        if not self.start:
            return networks
        regularising = ("dropout", "dropblock", "dropblock_size")
        return {
            name: replace(self.start.architecture, **{key: getattr(network, key) for key in regularising})
            for name, network in networks.items()
        }

    def check(self) -> None:
        """Finds now what would otherwise stop the run at its first step, its first validation or its test."""
        recipe, size = self.recipe, self.data.description.size
        method_of(recipe).sampler(recipe, self.data.split("train"))
        for network in self.networks.values():
            network.check(size)
            HeadChoice.of(recipe).check_on(network, size, recipe.fewest_shots)
            for smaller in set(recipe.training_sizes(size)) - {size}:
                network.check(smaller)
                if network.shape(smaller, local=False) != network.shape(size, local=False):
                    raise UserError(
                        "The length of this network's features depends on the input size, so --sizes cannot vary."
                    )
        tasks = filter(None, [self.val_task(), *self.test_tasks()])
        self._refuse_seen_classes(list(dict.fromkeys(task.sampler.split for task in tasks)))

    def _refuse_seen_classes(self, scored: list[Split]) -> None:
        splits = " and ".join(split.name for split in scored)
        if copies := [name for split in scored for name in copies_within(self.data, split)]:
            raise UserError(
                f"{len(copies)} of this data's {splits} classes hold the images of training classes:"
                f"{listing(map(repr, copies))}\n{how_to_leave_out(self.data, copies)}"
            )
        if self.start and (seen := [name for split in scored for name in self.start.training_classes.seen_in(split)]):
            raise UserError(
                f"The run of --init was trained on {len(seen)} of this data's {splits} classes, "
                f"so they would not be new to it:{listing(map(repr, seen))}\n{how_to_leave_out(self.data, seen)}"
            )

    def val_task(self) -> Task | None:
        return self._task(sampler) if (sampler := val_episodes(self.recipe, self.data)) else None

    def test_tasks(self) -> list[Task]:
        return list(map(self._task, final_episodes(self.recipe, self.data)))

    def _task(self, sampler: EpisodeSampler) -> Task:
        return Task(HeadChoice.of(self.recipe), sampler, self.data.split("train"))

    def folder_name(self, recipe_name: str) -> str:
        return f"{self.recipe.command}-{recipe_name}-{self.identity.digest[:10]}"

    def decodings(self) -> list[tuple[Split, Transform]]:
        """What a node must have decoded before it trains or validates."""
        training, size = self.data.split("train"), self.data.description.size
        preprocessing = next(iter(self.networks.values())).preprocessing
        val = [(self.data.split("val"), evaluation_transform(size, preprocessing))] if self.recipe.validations else []
        return [(training, training_transform(training, size)), *val]

    def begin(self, run: Run, workers: int) -> Record:
        """Makes `run` a run of this experiment, unless it is one already."""
        if not (record := self.record_in(run)):
            run.create(record := self.record(workers))
        if (earlier := self.start or self.teacher) and not run.latest.exists():
            Checkpoint(0, as_tensors(earlier.weights)).save(run.latest)
        return record

    def record_in(self, run: Run) -> Record | None:
        """The record of `run` if it was started, which must have been for this experiment."""
        if not (record := run.record_if_started()):
            return None
        changes = differences({"command": record.command}, {"command": self.recipe.command})
        if changes := changes or differences(Identity.of(record).described(), self.identity.described()):
            raise UserError(
                f"{run.root} is a run of another experiment:{listing(changes, most=50)}\n"
                "Give the same settings to continue it, or another --name or --out to start anew."
            )
        return record

    def record(self, workers: int) -> Record:
        training, description = self.data.split("train"), self.data.description
        names = ("fsldist", "torch", "ray", "numpy", "pillow", "timm")
        installed = {name: package.version for name in names for package in metadata.distributions(name=name)}
        earlier = self.start.training_classes if self.start else TrainingClasses({})
        # Looks that the manifest lacks would cost a pass over all the shards.
        images = [*earlier.images, *images_of(training, with_looks=bool(training.looks))]
        return Record(
            command=self.recipe.command,
            requested=asdict(self.recipe),
            recipe=asdict(self.recipe.resolved(workers, len(training))),
            networks={name: asdict(a) for name, a in self.networks.items()},
            size=description.size,
            data=str(self.data.root),
            data_name=description.title,
            data_fingerprint=self.data.fingerprint,
            training_classes={**earlier.marks, **training.marked_classes},
            training_images=list({each.hashes[0]: each.as_text() for each in images}.values()),
            init=self.origin,
            teacher={name: asdict(a) for name, a in self.teacher.networks.items()} if self.teacher else {},
            own_code=code_hash(self.code),
            code=self.code,
            versions={"python": platform.python_version()} | installed,
        )
