"""From checked options to a trained run: the part of `pretrain` and `metatrain` that needs torch."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fsldist.api.runs import Run
from fsldist.common.errors import UserError
from fsldist.common.messages import say
from fsldist.common.storage import output_location
from fsldist.data.locate import locate
from fsldist.data.manifest import Dataset
from fsldist.evaluation.provenance import Provenance
from fsldist.runs.names import find_run, run_named, runs_folder
from fsldist.runtime.resources import check_workers
from fsldist.runtime.train_run import train_run
from fsldist.settings.arguments import parse_choice
from fsldist.settings.options import Callback, StartOptions, TeacherOptions, TrainingOptions
from fsldist.settings.recipe import Recipe
from fsldist.training.experiment import Experiment
from fsldist.training.extension import Extension
from fsldist.training.recipes import changed_recipe, load_recipe, method_of
from fsldist.training.start import Start, Teacher


def launch(
    command: str, options: TrainingOptions, settings: dict[str, Any], data: Dataset, callback: Callback | None
) -> Run:
    recipe = changed_recipe(load_recipe(command, str(options.recipe)), settings, command, strict=True)
    check_workers(options.workers, recipe.groups_per_step)
    start = _start_for(options, recipe, settings) if isinstance(options, StartOptions) else None
    teacher = teacher_of(options, data, [recipe]) if isinstance(options, TeacherOptions) else None
    return _trained(Experiment.of(recipe, data, start, teacher), Path(str(options.recipe)).stem, options, callback)


def extend(command: str, options: TrainingOptions, settings: dict[str, Any], callback: Callback | None) -> Run:
    earlier = find_run(str(options.extend))
    if not (place := options.data or earlier.record().data):
        raise UserError(f"{earlier.root} was converted or joined, and not trained here, so it cannot be extended.")
    extension = Extension.of_run(earlier, command, locate(str(place)), settings)
    check_workers(options.workers, extension.recipe.groups_per_step)
    return _trained(extension, "extended", options, callback)


def _trained(experiment: Experiment, recipe_name: str, options: TrainingOptions, callback: Callback | None) -> Run:
    usual = (
        runs_folder() / experiment.folder_name(recipe_name) if options.name is None else run_named(options.name).root
    )
    run = Run(output_location(str(options.out or usual)))
    experiment.record_in(run)
    experiment.check()
    for result in train_run(experiment, run, options, callback):
        if callback:
            accuracy = 100 * float(result.accuracies.mean())
            tag = f"test/accuracy_{shots}shot" if (shots := result.conditions.shots) else "test/accuracy"
            callback(run.recipe.steps or 0, {tag: accuracy})
    return run


def _start_for(options: StartOptions, recipe: Recipe, settings: dict[str, Any]) -> Start | None:
    if not (start := start_of(options, recipe)):
        return None
    if "pooled_blocks" in settings:
        start = start.with_pools(recipe.pooled_blocks)
    for field, value in start.shape.items():
        if field in settings and (given := getattr(recipe, field)) != value:
            raise UserError(f"--init takes {field} = {value} from {options.init}, so it cannot be {given}.")
    say(f"Starting from the {start.origin['network']} network of {options.init}, a {start.architecture.backbone}.")
    return start


def start_of(options: StartOptions, recipe: Recipe) -> Start | None:
    if not options.init:
        if options.network:
            raise UserError("--network chooses among the networks of --init, which is not given.")
        return None
    if not recipe.trained_head:
        raise UserError(f"--init is for episodic training, and this is {recipe.command}.")
    if not (provenance := Provenance(str(options.init))).run:
        raise UserError(f"--init takes a run. To start from a pretrained model, give --backbone {options.init}.")
    return Start.of(provenance, options.network, parse_choice(recipe.head)[0])


def teacher_of(options: TeacherOptions, data: Dataset, recipes: Iterable[Recipe]) -> Teacher | None:
    if not options.teacher:
        return None
    if not any(method_of(recipe).needs_teacher for recipe in recipes):
        raise UserError("--teacher has no effect without a method that learns from one. Add --method distill.")
    return Teacher.of(Provenance(str(options.teacher)), data)
