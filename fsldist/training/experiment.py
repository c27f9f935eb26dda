"""An experiment is a recipe on a data set: its checks, its folder and its record."""

import platform
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from typing import TYPE_CHECKING

from fsldist.common.errors import UserError, listing
from fsldist.common.hashing import fingerprint
from fsldist.data.manifest import Dataset, Split
from fsldist.data.sampling import EpisodeSampler
from fsldist.data.seen import TrainingClasses, copies_within, how_to_leave_out, images_of
from fsldist.data.transforms import Transform, evaluation_transform, training_transform
from fsldist.models.architecture import SHIPPED_BACKBONES, TIMM, Architecture, own_backbone
from fsldist.runs.run import Record, Run, differences
from fsldist.training.config import MetatrainRecipe, Recipe, changed_fields
from fsldist.training.recipes import stored_recipe

if TYPE_CHECKING:
    from fsldist.evaluation.trial import Trial
    from fsldist.training.initial import Initial

EPISODE_SEED = 0


@dataclass(frozen=True)
class Experiment:
    recipe: Recipe
    data: Dataset
    initial: "Initial | None" = None

    @classmethod
    def of(cls, recipe: Recipe, data: Dataset, initial: "Initial | None" = None) -> "Experiment":
        """Fetches the backbone, where it is a pretrained one."""
        if not recipe.backbone.startswith(TIMM) or initial:
            return cls(recipe, data, initial)
        if not isinstance(recipe, MetatrainRecipe):
            raise UserError(f"{recipe.backbone} is pretrained already. Score it with evaluate, or metatrain it.")
        from fsldist.training.initial import pretrained_initial

        return cls(recipe, data, pretrained_initial(recipe.backbone, data.description.size))

    @property
    def own_code(self) -> str | None:
        """Editing a head or backbone of one's own makes another experiment."""
        backbone = self.recipe.backbone
        is_own = backbone not in SHIPPED_BACKBONES and not backbone.startswith(TIMM)
        hashes = [self.recipe.head_choice.settings.get("source"), is_own and own_backbone(backbone).source_hash]
        return fingerprint(hashes) if any(hashes) else None

    @property
    def networks(self) -> dict[str, Architecture]:
        networks = self.recipe.architectures(self.data.description.size)
        if self.initial:
            given = self.initial.architecture
            return {
                name: replace(network, nonlocal_after=given.nonlocal_after, pretrained=given.pretrained)
                for name, network in networks.items()
            }
        return networks

    def check(self) -> None:
        """Finds now what would otherwise stop the run at its first step, its first validation or its test."""
        recipe, size = self.recipe, self.data.description.size
        self.data.split("train")
        if isinstance(recipe, MetatrainRecipe):
            self._sampler("train", recipe.shots)
        for network in self.networks.values():
            if network.nonlocal_after and network.backbone not in SHIPPED_BACKBONES:
                raise UserError(f"{network.backbone} has no place for a non-local block. Use --networks local local.")
            if not (positions := network.shape(size)[0]):
                raise UserError(f"Images of {size} pixels are too small for this backbone. Lower --pooled-blocks.")
            recipe.head_choice.check(recipe.validation_shots, positions)
        samplers = filter(None, [self.val_sampler(), *self.test_samplers()])
        self._refuse_seen_classes(list(dict.fromkeys(sampler.split for sampler in samplers)))
        if isinstance(recipe, MetatrainRecipe) and not recipe.head_choice.is_trainable:
            raise UserError(f"No backbone can be trained through the {recipe.head} head. It is for `evaluate`.")

    def _refuse_seen_classes(self, scored: list[Split]) -> None:
        splits = " and ".join(split.name for split in scored)
        if copies := [name for split in scored for name in copies_within(self.data, split)]:
            raise UserError(
                f"{len(copies)} of this data's {splits} classes hold the images of training classes:"
                f"{listing(map(repr, copies))}\n{how_to_leave_out(self.data, copies)}"
            )
        if self.initial and (
            seen := [name for split in scored for name in self.initial.training_classes.seen_in(split)]
        ):
            raise UserError(
                f"The run of --init was trained on {len(seen)} of this data's {splits} classes, "
                f"so they would not be new to it:{listing(map(repr, seen))}\n{how_to_leave_out(self.data, seen)}"
            )

    def val_sampler(self) -> EpisodeSampler | None:
        if not self.recipe.validations:
            return None
        if "val" not in self.data.splits:
            raise UserError(
                f"{self.data.root} has no val split on which to choose a checkpoint. "
                "Prepare it with one, or pass --validations 0 to take the last checkpoint."
            )
        return self._sampler("val", self.recipe.validation_shots)

    def test_samplers(self) -> list[EpisodeSampler]:
        is_tested = self.recipe.test_episodes and "test" in self.data.splits
        return [self._sampler("test", shots) for shots in self.recipe.tested_shots] if is_tested else []

    def trial(self, sampler: EpisodeSampler) -> "Trial":
        from fsldist.evaluation.trial import Trial

        return Trial(self.recipe.head_choice, sampler, self.data.split("train"))

    def _sampler(self, split: str, shots: int) -> EpisodeSampler:
        return EpisodeSampler(self.data.split(split), self.recipe.ways, shots, self.recipe.queries, EPISODE_SEED)

    def folder_name(self, recipe_name: str) -> str:
        recipe, weights = self.recipe, self.initial and self.initial.origin["weights"]
        identity = fingerprint(changed_fields(recipe), self.data.fingerprint, weights, *filter(None, [self.own_code]))
        return f"{recipe.command}-{recipe_name}-{identity[:10]}"

    def decodings(self) -> list[tuple[Split, Transform]]:
        """What a node must have decoded before it trains or validates."""
        training, size = self.data.split("train"), self.data.description.size
        preprocessing = self.initial.architecture.preprocessing if self.initial else None
        val = [(self.data.split("val"), evaluation_transform(size, preprocessing))] if self.recipe.validations else []
        return [(training, training_transform(training, size)), *val]

    def start(self, run: Run, workers: int) -> Record:
        """Makes `run` a run of this experiment, unless it is one already."""
        if not (record := self.record_in(run)):
            run.create(record := self.record(workers))
        if self.initial and not run.latest.exists():
            self.initial.checkpoint.save(run.latest)
        return record

    def record_in(self, run: Run) -> Record | None:
        """The record of `run` if it was started, which must have been for this experiment."""
        if not (record := run.record_if_started()):
            return None
        stored: dict[str, object] = {"command": record.command, "data fingerprint": record.data_fingerprint}
        given: dict[str, object] = {"command": self.recipe.command, "data fingerprint": self.data.fingerprint}
        stored["initial weights"] = (record.init or {}).get("weights", "random")
        given["initial weights"] = self.initial.origin["weights"] if self.initial else "random"
        stored["code of its head and backbone"], given["code of its head and backbone"] = record.own_code, self.own_code
        if record.command == self.recipe.command:
            stored |= asdict(stored_recipe(record, requested=True))
            given |= asdict(self.recipe)
        if changes := differences(stored, given):
            raise UserError(
                f"{run.root} is a run of another experiment:{listing(changes, most=50)}\n"
                "Give the same settings to continue it, or another --out to start anew."
            )
        return record

    def record(self, workers: int) -> Record:
        training, description = self.data.split("train"), self.data.description
        names = ("fsldist", "torch", "ray", "numpy", "pillow", "timm")
        installed = {name: package.version for name in names for package in metadata.distributions(name=name)}
        earlier = self.initial.training_classes if self.initial else TrainingClasses({})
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
            init=self.initial.origin if self.initial else None,
            own_code=self.own_code,
            versions={"python": platform.python_version()} | installed,
        )
