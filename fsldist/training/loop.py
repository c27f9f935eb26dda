"""The one training loop. Every worker runs it; the first also saves and reports."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import psutil
import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.common.hardware import without_tf32
from fsldist.common.interrupts import Interrupted, uninterrupted
from fsldist.common.memory import is_out_of_memory, out_of_memory
from fsldist.common.randomness import derived_seed
from fsldist.data.manifest import Split
from fsldist.data.sampling import Sampler
from fsldist.heads.nearest import choice
from fsldist.methods import Method, Setup
from fsldist.models.architecture import Architecture
from fsldist.models.backbone import channels_last
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.run import Run
from fsldist.settings.arguments import built, parse_choice
from fsldist.settings.options import Execution
from fsldist.settings.recipe import Recipe
from fsldist.training.events import Emit, Started, Timed
from fsldist.training.experiment import Experiment
from fsldist.training.fast_path import compiling_cost, speed_up
from fsldist.training.feed import Feed
from fsldist.training.meter import Meter, forward_flops, least_training_bytes
from fsldist.training.optimizer import Average
from fsldist.training.recipes import method_of
from fsldist.training.reporter import Reporter
from fsldist.training.step import Stepper
from fsldist.training.timing import TRIAL_STEPS, steps_in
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

    @classmethod
    def of(cls, experiment: Experiment, run: Run, execution: Execution, runs_alike: int = 1) -> "Job":
        """runs_alike: how many runs are likely to share their compiled kernels."""
        split = experiment.data.split("train")
        return cls(run, split, execution.checkpoint_seconds, execution.eager, compiling_cost(runs_alike))


def train(job: Job, world: World, emit: Emit, should_stop: Callable[[], bool] = lambda: False) -> None:
    """Trains the run from its latest checkpoint to its end.

    On a signal, or once the first worker `should_stop`, it writes a last checkpoint and raises `Interrupted`.
    """
    try:
        with without_tf32(world.device.type == "cuda" and job.run.record().as_recipe().precision == "fp32"):
            _train(job, world, emit, should_stop)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise out_of_memory(error, SMALLER_GROUPS) from None
        raise


def _train(job: Job, world: World, emit: Emit, should_stop: Callable[[], bool]) -> None:
    run, record = job.run, job.run.record()
    is_timed = bool(record.recipe["steps"])
    recipe = record.as_recipe() if is_timed else replace(record.as_recipe(), steps=TRIAL_STEPS)
    assert recipe.steps and recipe.groups_per_step
    groups_per_step = recipe.groups_per_step
    networks, teacher = (
        {name: Architecture(**fields) for name, fields in each.items()} for each in (record.networks, record.teacher)
    )
    sampler, method = build_method(recipe, networks, job.split, teacher)
    latest = Checkpoint.load(run.latest) if run.latest.exists() else Checkpoint(0, method.state_dict())
    if (done := latest.step) == recipe.steps:
        return
    try:  # The start that another model gives may have no weights for the head.
        method.load_state_dict(latest.weights if done else method.state_dict() | latest.weights)
    except RuntimeError as error:
        raise UserError(f"The weights to start from do not fit this run's networks and head: {error}") from None
    images = len(sampler.group(0)[0])
    sizes = recipe.training_sizes(record.size)
    # The backward pass costs twice the forward pass.
    flops = {size: 3 * method.views_per_image * forward_flops(method.backbones, size) for size in set(sizes)}
    if world.device.type == "cpu":
        _check_memory(images * method.views_per_image * least_training_bytes(method.backbones, max(sizes)))
    channels_last(method, world.device)
    world.copy_from_first_rank(method.state_dict().values())  # A user's backbone may not draw from our seed.

    feed = Feed(job.split, record.size, sampler, recipe, world)
    stepper = Stepper(method, feed, recipe, world)
    stepper.optimizer.restore(latest.optimizer)
    average = Average(method, recipe.averaging * recipe.steps, latest.average)
    if world.device.type == "cuda" and (fault := world.of_any_rank(choice.triton_fault())):
        choice.give_up_triton(fault)

    def speed_up_for(steps: int) -> None:
        if world.device.type == "cuda" and not job.eager:
            speed_up(stepper, steps * math.ceil(groups_per_step / world.size), job.compiling_seconds)

    if not is_timed:
        assert recipe.minutes
        fitting = steps_in(recipe.minutes, stepper, sizes, speed_up_for)
        if world.rank == 0:
            emit(Timed(fitting))
        return

    parts = _parts(sizes, done, recipe.steps)
    meter = Meter(groups_per_step * images, 0)

    def begin_part(size: int, length: int) -> None:
        stepper.resize(size)
        speed_up_for(length)
        meter.flops_per_image = flops[size]

    begin_part(*parts.pop(done))
    with Reporter(run, recipe, stepper, average, meter, emit, job.checkpoint_seconds) as reporter:
        is_first = world.rank == 0
        if is_first:
            emit(Started(done, _sample_of_views(stepper).numpy(), method.histograms))
            reporter.start(done)
        try:
            for groups in meter.waiting_for(feed.from_step(done)):
                if is_first and should_stop():
                    raise Interrupted
                if done in parts:
                    begin_part(*parts[done])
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


def _parts(sizes: list[int], done: int, steps: int) -> dict[int, tuple[int, int]]:
    """What is left of the run: by the step at which an input size begins, that size and its number of steps."""
    parts, start = {}, done
    for number, size in enumerate(sizes, start=1):
        end = steps * number // len(sizes)
        if end > start and sizes[number : number + 1] != [size]:
            parts[start], start = (size, end - start), end
    return parts


def build_method(
    recipe: Recipe, networks: dict[str, Architecture], split: Split, teacher: dict[str, Architecture] | None = None
) -> tuple[Sampler, Method]:
    kind, (name, settings), size = method_of(recipe), parse_choice(recipe.method), split.data.size
    sampler = kind.sampler(recipe, split)
    torch.default_generator.manual_seed(derived_seed(recipe.seed, "weights"))
    method: Method = built(
        kind, settings, f"the {name} method", setup=Setup(recipe, networks, len(split.classes), size, teacher or {})
    )
    if any(map(torch.nn.parameter.is_lazy, method.state_dict().values())):  # Lazy layers get their weights from a pass.
        labels = torch.from_numpy(sampler.group(0)[1])
        method.eval().losses(torch.rand(len(labels), 3, size, size), labels, torch.tensor(0.0))
    return sampler, method.train()


def _check_memory(needed: int) -> None:
    """Linux would grant the memory, and kill the process when it is used."""
    if needed > (total := psutil.virtual_memory().total):
        raise UserError(
            f"A group needs over {needed / 1e9:,.0f} GB of memory, and there are {total / 1e9:,.0f}. {SMALLER_GROUPS}"
        )


@torch.no_grad()
def _sample_of_views(stepper: Stepper) -> Tensor:
    images, augmentation = (tensor.to(stepper.world.device) for tensor in stepper.first_group.tensors[:2])
    inputs = stepper.pixels(stepper.feed.pixels_of(images), augmentation)
    views = stepper.method.views(inputs)
    # A method's views come one whole group after another.
    shown = torch.arange(len(views)) % len(images) < SHOWN_IMAGES
    return stepper.pixels.viewable(views).cpu()[shown]
