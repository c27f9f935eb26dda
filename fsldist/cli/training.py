"""The command line of the training commands."""

import argparse
import dataclasses
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from annotated_types import Ge, Le

from fsldist.cli.parsing import named_options, parse
from fsldist.common.errors import UserError
from fsldist.common.messages import show
from fsldist.common.storage import home, output_location
from fsldist.models.architecture import TIMM
from fsldist.runs.run import Run
from fsldist.runtime.resources import Request, check_workers
from fsldist.training.config import Recipe
from fsldist.training.recipes import load_recipe, refuse_idle

if TYPE_CHECKING:
    from fsldist.training.initial import Initial


@dataclass(frozen=True)
class Execution:
    """How training is carried out. None of this changes what is trained."""

    workers: Annotated[int, Ge(0)] | None = None
    """Ray Train workers; 0 trains in this process. None: every GPU, up to the groups of a step."""
    actors: Annotated[int, Ge(0)] | None = None
    """Evaluation actors; 0 validates in this process. None: 1, or 0 with --workers 0."""
    gpus_per_worker: Annotated[float, Ge(0), Le(1)] | None = None
    """1, a fraction to share a GPU with other runs, or 0 for the CPU. None: 1 if there are GPUs now."""
    checkpoint_seconds: Annotated[float, Ge(0)] = 60
    """Time between checkpoints, beside those of validation."""
    eager: bool = False
    """On a GPU, do without CUDA graphs, and without torch.compile, which long runs otherwise use."""

    def request(self) -> Request:
        if self.workers == 0 and self.gpus_per_worker is not None:
            raise UserError("--workers 0 has no workers to give GPUs to. CUDA_VISIBLE_DEVICES chooses its device.")
        return Request(self.workers, self.actors, self.gpus_per_worker)


@dataclass(frozen=True)
class Launch(Execution):
    """Where and how a run is trained. None of this is part of its identity."""

    data: str | None = None
    """Prepared data (a folder or URI), or a benchmark's name. None: synthetic demo data."""
    recipe: str | None = None
    """demo, cpu, fast, paper or a TOML file, which the options below change.
    None: paper with --data, else demo; finetune for a timm backbone."""
    out: str | None = None
    """The run's folder or URI. None: under $FSLDIST_HOME, named by the recipe and the data."""


AnyLaunch = TypeVar("AnyLaunch", bound=Launch)


def default_recipe(data: str | None) -> str:
    return "demo" if data in (None, "demo") else "paper"


def parse_training(
    command: str, description: str, arguments: Sequence[str], kind: type[AnyLaunch]
) -> tuple[AnyLaunch, Recipe]:
    # The recipe is read first, since it supplies the defaults of the other options.
    early = argparse.ArgumentParser(f"fsldist {command}", add_help=False, allow_abbrev=False)
    early.add_argument("--data")
    early.add_argument("--recipe")
    early.add_argument("--backbone", default="")
    chosen = early.parse_known_args(arguments)[0]
    # The other recipes' learning rates would wipe out what a pretrained backbone knows.
    is_finetuning = command == "metatrain" and chosen.backbone.startswith(TIMM)
    name = chosen.recipe or ("finetune" if is_finetuning else default_recipe(chosen.data))
    recipe = load_recipe(command, name)

    options = dataclasses.make_dataclass(
        "Options", [("launch", kind), ("training", type(recipe))], namespace={"__doc__": description}
    )
    parsed: Any = parse(options, command, arguments, options(kind(recipe=name), recipe))
    refuse_idle(parsed.training, named_options(arguments))
    return parsed.launch, parsed.training


def run_training(launch: Launch, recipe: Recipe, initial: "Initial | None" = None) -> None:
    check_workers(launch.workers, recipe.groups_per_step)
    out = output_location(launch.out) if launch.out else None
    from fsldist.data.locate import locate
    from fsldist.training.experiment import Experiment

    experiment = Experiment.of(recipe, locate(launch.data or "demo"), initial)
    run = Run(out or output_location(home() / "runs" / experiment.folder_name(Path(str(launch.recipe)).stem)))
    experiment.record_in(run)
    experiment.check()

    # Late: torch takes seconds to import, and mistakes are answered before it.
    from fsldist.cli.results import print_results
    from fsldist.runtime.train_run import train_run

    print_results(train_run(experiment, run, launch.request(), launch.checkpoint_seconds, launch.eager))
    show(f"Run: {run.root}")
    show(f"Curves: tensorboard --logdir {shlex.quote(str(run.tensorboard))}")
