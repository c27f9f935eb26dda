"""The one training loop. Every worker runs it; the first also saves and reports."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import psutil
import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.common.interrupts import Interrupted, uninterrupted
from fsldist.common.memory import is_out_of_memory, out_of_memory
from fsldist.data.manifest import Split
from fsldist.heads.nearest import choice
from fsldist.models.architecture import Architecture
from fsldist.models.backbone import channels_last
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.run import Run
from fsldist.training.averaging import Average
from fsldist.training.events import Emit, Started
from fsldist.training.fast_path import compiling_cost, speed_up
from fsldist.training.feed import Feed
from fsldist.training.meter import Meter, forward_flops, least_training_bytes
from fsldist.training.methods import build_method
from fsldist.training.recipes import stored_recipe
from fsldist.training.reporter import Reporter
from fsldist.training.step import Stepper
from fsldist.training.world import World

SHOWN_IMAGES = 8
SMALLER_GROUPS = "Lower --width, or the images of a group: --batch-size, or --ways, --shots and --queries."


@dataclass(frozen=True)
class Job:
    run: Run
    split: Split
    checkpoint_seconds: float = 60
    eager: bool = False
    compiling_seconds: float = compiling_cost(runs_alike=1)
    """A GPU's step is compiled only if that should save more than this."""


def train(job: Job, world: World, emit: Emit, should_stop: Callable[[], bool] = lambda: False) -> None:
    """Trains the run from its latest checkpoint to its end.

    On a signal, or once the first worker `should_stop`, it writes a last checkpoint and raises `Interrupted`.
    """
    try:
        _train(job, world, emit, should_stop)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise out_of_memory(error, SMALLER_GROUPS) from None
        raise


def _train(job: Job, world: World, emit: Emit, should_stop: Callable[[], bool]) -> None:
    run, record = job.run, job.run.record()
    recipe = stored_recipe(record)
    assert recipe.steps and recipe.groups_per_step
    networks = {name: Architecture(**fields) for name, fields in record.networks.items()}
    sampler, objective = build_method(recipe, networks, job.split)
    latest = Checkpoint.load(run.latest) if run.latest.exists() else Checkpoint(0, objective.state_dict())
    if (done := latest.step) == recipe.steps:
        return
    # The start that another model gives has no weights for the head.
    objective.load_state_dict(latest.weights if done else objective.state_dict() | latest.weights)
    images = len(sampler.group(0)[0])
    # The backward pass costs twice the forward pass.
    flops_per_image = 3 * objective.views_per_image * forward_flops(objective.backbones, record.size)
    if world.device.type == "cpu":
        _check_memory(images * objective.views_per_image * least_training_bytes(objective.backbones, record.size))
    channels_last(objective, world.device)
    world.copy_from_first_rank(objective.state_dict().values())  # A user's backbone may not draw from our seed.

    feed = Feed(job.split, record.size, sampler, recipe, world)
    stepper = Stepper(objective, feed, recipe, world)
    stepper.optimizer.restore(latest.optimizer)
    average = Average(objective, recipe.averaging * recipe.steps, latest.average)
    if world.device.type == "cuda":
        if fault := world.of_any_rank(choice.triton_fault()):
            choice.give_up_triton(fault)
        if not job.eager:
            speed_up(
                stepper, (recipe.steps - done) * math.ceil(recipe.groups_per_step / world.size), job.compiling_seconds
            )

    meter = Meter(recipe.groups_per_step * images, flops_per_image)
    with Reporter(run, recipe, stepper, average, meter, emit, job.checkpoint_seconds) as reporter:
        is_first = world.rank == 0
        if is_first:
            emit(Started(done, _sample_of_views(stepper).numpy()))
            reporter.start(done)
        try:
            for groups in meter.waiting_for(feed.from_step(done)):
                if is_first and should_stop():
                    raise Interrupted
                with uninterrupted():
                    stepper.step(groups, recipe.lr_at(done))
                    done += 1
                    average.update(done)
                if is_first:
                    reporter.after(done)
            reporter.finish()
        except Interrupted:
            if is_first:
                reporter.save_before_stopping(done)
            raise


def _check_memory(needed: int) -> None:
    """Linux would grant the memory, and kill the process when it is used."""
    if needed > (total := psutil.virtual_memory().total):
        raise UserError(
            f"A group needs over {needed / 1e9:,.0f} GB of memory, and there are {total / 1e9:,.0f}. {SMALLER_GROUPS}"
        )


@torch.no_grad()
def _sample_of_views(stepper: Stepper) -> Tensor:
    images, augmentation = (
        tensor[:SHOWN_IMAGES].to(stepper.world.device) for tensor in stepper.first_group.tensors[:2]
    )
    inputs = stepper.pixels(stepper.feed.pixels_of(images), augmentation)
    return stepper.pixels.viewable(stepper.objective.views(inputs)).cpu()
