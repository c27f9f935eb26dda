"""The one training loop. Every worker runs it; the first also saves and reports."""

import itertools
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.data.manifest import Split
from fsldist.models.architecture import Architecture
from fsldist.models.backbone import channels_last
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.run import Run
from fsldist.training.averaging import Average
from fsldist.training.events import Candidate, Emit, Progress, Started
from fsldist.training.feed import Feed, Group
from fsldist.training.meter import Meter, forward_flops
from fsldist.training.methods import build_method
from fsldist.training.recipes import stored_recipe
from fsldist.training.step import Stepper
from fsldist.training.world import World

SHOWN_IMAGES = 8


@dataclass(frozen=True)
class Job:
    run: Run
    split: Split
    checkpoint_seconds: float = 60
    eager: bool = False


def train(job: Job, world: World, emit: Emit) -> None:
    """Trains the run from its latest checkpoint to its end."""
    try:
        _train(job, world, emit)
    except torch.OutOfMemoryError as error:
        raise UserError(f"A group is too large for the GPU. Lower its images, or --width. {error}") from None


def _train(job: Job, world: World, emit: Emit) -> None:
    run, record = job.run, job.run.record()
    recipe = stored_recipe(record)
    assert recipe.steps and recipe.groups_per_step
    networks = {name: Architecture(**fields) for name, fields in record.networks.items()}
    sampler, objective = build_method(recipe, networks, job.split)
    latest = Checkpoint.load(run.latest) if run.latest.exists() else Checkpoint(0, objective.state_dict())
    if latest.step == recipe.steps:
        return
    # The start that another model gives has no weights for the head.
    objective.load_state_dict(latest.weights if latest.step else objective.state_dict() | latest.weights)
    channels_last(objective, world.device)
    stepper = Stepper(objective, record.size, recipe, world, job.eager)
    stepper.updater.restore(latest.optimizer)
    average = Average(objective, recipe.averaging * recipe.steps, latest.average)

    steps = Feed(job.split, record.size, sampler, recipe, world).steps(latest.step)
    first = next(steps)
    stepper.warm_up(first[0])
    validation_steps = recipe.validation_steps()

    def save(step: int) -> None:
        # Batch counters differ with the number of workers, and BatchNorm with momentum never reads them.
        weights = {
            k: t.new_tensor(step) if k.endswith(".num_batches_tracked") else t
            for k, t in objective.state_dict().items()
        }
        if step in validation_steps:  # First, so that no resume skips it.
            Checkpoint(step, weights | average.weights).save(run.candidate(step))
        Checkpoint(step, weights, stepper.updater.state(), average=average.weights).save(run.latest)
        if step in validation_steps:
            emit(Candidate(step))

    if world.rank == 0:
        emit(Started(latest.step, _sample_of_views(stepper, first[0]).numpy()))
        if latest.step == 0:
            save(0)

    # The backward pass costs twice the forward pass.
    flops_per_image = 3 * objective.views_per_image * forward_flops(objective.backbones, record.size)
    meter = Meter(recipe.groups_per_step * len(first[0].images), flops_per_image)
    log_every = min(max(recipe.steps // 200, 5), 100)
    total: Tensor | float = 0.0
    logged_at, saved_when = latest.step, time.monotonic()
    for done, groups in enumerate(meter.waiting_for(itertools.chain([first], steps)), start=latest.step + 1):
        lr = recipe.lr_at(done - 1)
        total = stepper.step(groups, lr) + total
        average.update(done)
        is_milestone = done in validation_steps or done == recipe.steps
        if done % log_every and not is_milestone:
            continue

        # The only wait for the device. A value that is not finite stays in the sum until it is seen here.
        assert isinstance(total, Tensor)
        if not _all_finite([total, *objective.parameters(), *stepper.running_statistics]):
            raise UserError(
                f"The loss stopped being finite between steps {logged_at + 1} and {done}. The last good checkpoint "
                f"is kept in {run.latest}. Start a new run with a lower --lr or a longer --warmup."
            )
        if world.rank == 0:
            values = stepper.named(total / (done - logged_at)) | meter.read(done - logged_at)
            emit(Progress(done, values | {"train/learning_rate": [lr]}))
            if is_milestone or time.monotonic() - saved_when >= job.checkpoint_seconds:
                save(done)
                saved_when = time.monotonic()
        total, logged_at = 0.0, done


@torch.no_grad()
def _all_finite(tensors: list[Tensor]) -> bool:
    return bool(torch.nn.utils.get_total_norm(tensors).isfinite())


@torch.no_grad()
def _sample_of_views(stepper: Stepper, group: Group) -> Tensor:
    inputs = stepper.pixels.forward(group.images[:SHOWN_IMAGES], group.augmentation[:SHOWN_IMAGES])
    return stepper.pixels.viewable(stepper.objective.views(inputs)).cpu()
