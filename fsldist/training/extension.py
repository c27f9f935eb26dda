"""Training a finished run on for longer, as a new run. The finished one stays as it is."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from fsldist.common.errors import UserError
from fsldist.data.manifest import Dataset
from fsldist.evaluation.model import as_arrays, digest_of
from fsldist.models.architecture import Architecture
from fsldist.runs.checkpoints import Checkpoint, is_finished
from fsldist.runs.results import VALIDATION
from fsldist.runs.run import Record, Run
from fsldist.settings.recipe import LENGTH_FIELDS
from fsldist.training.experiment import Experiment
from fsldist.training.recipes import changed_recipe
from fsldist.training.start import lineage


@dataclass(frozen=True, kw_only=True)
class Extension(Experiment):
    """It goes on from the last weights and optimiser state, under the schedule of the longer run."""

    earlier: Run
    earlier_record: Record
    earlier_weights: str
    """Their hash."""

    @classmethod
    def of_run(cls, earlier: Run, command: str, data: Dataset, settings: Mapping[str, Any]) -> Self:
        """settings: the new length, which counts from the earlier run's start."""
        record = earlier.record()
        if record.command != command:
            raise UserError(f"{earlier.root} was not trained by `{command}`, so that cannot extend it.")
        if not is_finished(earlier):
            raise UserError(f"{earlier.root} is not finished. The command that began it continues it.")
        if data.fingerprint != record.data_fingerprint:
            raise UserError(f"{earlier.root} was not trained on {data.root} as it is now.")
        if len(settings) != 1 or not settings.keys() <= set(LENGTH_FIELDS):
            raise UserError("--extend keeps the run's settings. Give it one new length, such as --epochs or --steps.")

        before = record.as_recipe()
        assert before.steps
        recipe = changed_recipe(replace(before, steps=None), settings, "--extend", strict=True)
        if recipe.minutes:
            if not before.minutes:
                raise UserError(f"{earlier.root} was not timed. Give its new length in steps, epochs or episodes.")
            recipe = replace(recipe, steps=round(before.steps * recipe.minutes / before.minutes), minutes=None)
        steps = recipe.resolved(1, len(data.split("train"))).steps or 0
        if steps <= before.steps:
            raise UserError(f"The run has {before.steps:,} steps, and this length is {steps:,}. Give the new total.")
        weights = digest_of(as_arrays(Checkpoint.load(earlier.latest).weights))
        extension = cls(recipe, data, earlier=earlier, earlier_record=record, earlier_weights=weights)
        if record.code is not None and extension.code != record.code:
            raise UserError(f"Your own head, method or backbone was edited since {earlier.root} was trained.")
        return extension

    @property
    def origin(self) -> dict[str, str]:
        return {
            "extends": str(self.earlier.root),
            **lineage(self.earlier_record, "all"),
            "weights": self.earlier_weights,
        }

    @property
    def networks(self) -> dict[str, Architecture]:
        return {name: Architecture(**fields) for name, fields in self.earlier_record.networks.items()}

    def record(self, workers: int) -> Record:
        kept = ("training_classes", "training_images", "teacher")
        return replace(super().record(workers), **{name: getattr(self.earlier_record, name) for name in kept})

    def begin(self, run: Run, workers: int) -> Record:
        """The earlier best checkpoint and curves come along. The last checkpoint is copied last, and marks the end."""
        record, earlier = super().begin(run, workers), self.earlier
        if not run.latest.exists():
            names = [f"results/{name}" for name in earlier.results.names() if name.startswith(VALIDATION)]
            names += [
                name for name in earlier.root.files() if name.startswith(("tensorboard/train/", "tensorboard/val/"))
            ]
            for name in names:
                (run.root / name).write((earlier.root / name).read())
            if earlier.best.exists():
                run.best.write(earlier.best.read())
            run.latest.write(earlier.latest.read())
        return record
