"""An experiment is a recipe on a data set, from a start: its checks, its folder and its record."""

import functools
import hashlib
import platform
from dataclasses import asdict, dataclass, field, replace
from importlib import metadata

from torch import Tensor

from fsldist.common.errors import UserError, listing
from fsldist.data.manifest import Dataset, Split
from fsldist.data.sampling import EpisodeSampler
from fsldist.data.scored import final_episodes, val_episodes
from fsldist.data.seen import TrainingClasses, copies_within, how_to_leave_out, images_of
from fsldist.data.transforms import Transform, evaluation_transform, training_transform
from fsldist.evaluation.episodes import Task
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Weights, as_tensors, backbone_code
from fsldist.evaluation.provenance import Provenance
from fsldist.models.architecture import Architecture
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.identity import Identity, code_hash, differences
from fsldist.runs.run import Record, Run
from fsldist.settings.arguments import parse_choice
from fsldist.settings.recipe import ONLY_NETWORK, TIMM, Recipe
from fsldist.training.recipes import METHODS, architectures_of, method_of

SHAPE_FIELDS = ("backbone", "width", "pooled_blocks")


def usual_network(names: list[str]) -> str:
    """The one that episodic training starts from, unless it is told another."""
    return "local" if "local" in names else names[0]


@dataclass(frozen=True)
class Start:
    """The network of an earlier run, or a pretrained one, to train on from."""

    architecture: Architecture
    training_classes: TrainingClasses
    origin: dict[str, str] = field(default_factory=lambda: {"weights": "still to be trained"})
    """For `Record.init`."""
    weights: Weights = field(default_factory=dict)
    """By their names in the new run."""

    @classmethod
    def of(cls, provenance: Provenance, network: str | None, head: str) -> "Start":
        """With what its head has learnt, if the new run has the same one. None: the local network."""
        network = usual_network(provenance.networks(network or "both"))
        model = provenance.model([network])
        own, learnt = model.weights[network], model.heads.get(head, {})
        digest = hashlib.sha256(b"".join(part[name].tobytes() for part in (own, learnt) for name in sorted(part)))
        weights = {f"backbones.{ONLY_NETWORK}.{name}": array for name, array in own.items()}
        weights |= {f"head.{name}": array for name, array in learnt.items()}
        origin, classes = {"pretrained": provenance.source}, TrainingClasses({})
        if provenance.run and provenance.record:
            earlier, classes = Identity.of(provenance.record, requested=False), provenance.training_classes()
            origin = {"run": str(provenance.run.root), "network": network}
            origin |= {"experiment": earlier.experiment, "seeds": earlier.seeds}
        return cls(model.networks[network], classes, origin | {"weights": digest.hexdigest()[:16]}, weights)

    @property
    def shape(self) -> dict[str, object]:
        """The fields of a recipe that it decides."""
        return {name: getattr(self.architecture, name) for name in SHAPE_FIELDS}


@functools.cache
def _pretrained(backbone: str, size: int) -> Start:
    return Start.of(Provenance(backbone, size=size), None, "")


@dataclass(frozen=True)
class Experiment:
    recipe: Recipe
    data: Dataset
    start: Start | None = None

    @classmethod
    def of(cls, recipe: Recipe, data: Dataset, start: Start | None = None) -> "Experiment":
        """Fetches the backbone, where it is a pretrained one."""
        method_of(recipe).check(recipe)
        if start:
            return cls(replace(recipe, **start.shape), data, start)  # type: ignore[arg-type]
        is_pretrained = recipe.backbone.startswith(TIMM)
        return cls(recipe, data, _pretrained(recipe.backbone, data.description.size) if is_pretrained else None)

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
        return Identity(
            self.recipe, self.data.fingerprint, self.start.origin if self.start else None, code_hash(self.code)
        )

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
        preprocessing = self.start.architecture.preprocessing if self.start else None
        val = [(self.data.split("val"), evaluation_transform(size, preprocessing))] if self.recipe.validations else []
        return [(training, training_transform(training, size)), *val]

    def begin(self, run: Run, workers: int) -> Record:
        """Makes `run` a run of this experiment, unless it is one already."""
        if not (record := self.record_in(run)):
            run.create(record := self.record(workers))
        if self.start and not run.latest.exists():
            weights: dict[str, Tensor] = as_tensors(self.start.weights)
            Checkpoint(0, weights).save(run.latest)
        return record

    def record_in(self, run: Run) -> Record | None:
        """The record of `run` if it was started, which must have been for this experiment."""
        if not (record := run.record_if_started()):
            return None
        changes = differences({"command": record.command}, {"command": self.recipe.command})
        if changes := changes or differences(Identity.of(record).described(), self.identity.described()):
            raise UserError(
                f"{run.root} is a run of another experiment:{listing(changes, most=50)}\n"
                "Give the same settings to continue it, or another --out to start anew."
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
            init=self.start.origin if self.start else None,
            own_code=code_hash(self.code),
            code=self.code,
            versions={"python": platform.python_version()} | installed,
        )
