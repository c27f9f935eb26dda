"""The first worker's logs and checkpoints, which stay behind the training so that a GPU never idles for them."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.run import Run
from fsldist.settings.recipe import Recipe
from fsldist.training.events import Candidate, Emit, Progress
from fsldist.training.meter import Meter
from fsldist.training.optimizer import Average
from fsldist.training.step import Stepper


@dataclass(frozen=True)
class _Snapshot:
    """Copies on their way to the host. They must not be read before they have `arrived`."""

    step: int
    logged_sum: Tensor
    norm: Tensor
    """Of all that must stay finite."""
    checkpoint: Checkpoint | None
    arrived: torch.cuda.Event | None


def _to_host(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", non_blocking=True, copy=True)


class Reporter:
    """On leaving its `with` block, a checkpoint that is being written is finished."""

    def __init__(
        self, run: Run, recipe: Recipe, stepper: Stepper, average: Average, meter: Meter, emit: Emit, seconds: float
    ) -> None:
        """seconds: between checkpoints."""
        assert recipe.steps
        self.run, self.recipe, self.stepper, self.average, self.meter = run, recipe, stepper, average, meter
        self.emit, self.checkpoint_seconds = emit, seconds
        self.validation_steps = recipe.validation_steps()
        self.log_every = min(max(recipe.steps // 200, 5), 100)
        self.logged_at, self.saved_when = 0, time.monotonic()
        self.snapshot: _Snapshot | None = None
        self.writer = ThreadPoolExecutor(1)
        self.writing: Future[int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.writer.shutdown()

    def start(self, step: int) -> None:
        self.logged_at = step
        if step == 0:
            self._take(0, with_checkpoint=True)
            self.finish()
        self.meter.restart()

    def after(self, step: int) -> None:
        """The GPU has been given this step, and so has work while the snapshot before it is awaited."""
        self._settle()
        if self.writing and self.writing.done():
            self._finish_writing()
        is_milestone = step in self.validation_steps or step == self.recipe.steps
        if is_milestone or step % self.log_every == 0:
            self._take(step, is_milestone or time.monotonic() - self.saved_when >= self.checkpoint_seconds)

    def finish(self) -> None:
        self._settle()
        self._finish_writing()

    def save_before_stopping(self, step: int) -> None:
        """What is left to validate waits in the run's folder for the resume."""
        emit = self.emit
        self.emit = lambda event: None if isinstance(event, Candidate) else emit(event)
        self._settle()
        self._take(step, with_checkpoint=True)
        self.finish()

    @torch.no_grad()
    def _take(self, step: int, with_checkpoint: bool) -> None:
        stepper = self.stepper
        # A loss that was not finite stays in the sum until it is seen here.
        norm = torch.nn.utils.get_total_norm([stepper.logged_sum, *stepper.weights.values(), *stepper.statistics])
        copies = _to_host(stepper.logged_sum), _to_host(norm), self._checkpoint(step) if with_checkpoint else None
        stepper.logged_sum.zero_()
        arrived = None
        if norm.is_cuda:
            arrived = torch.cuda.Event()
            arrived.record()
        self.snapshot = _Snapshot(step, *copies, arrived)
        if not arrived:
            self._settle()

    def _checkpoint(self, step: int) -> Checkpoint:
        self.saved_when = time.monotonic()
        # Batch counters differ with the number of workers, and BatchNorm with momentum never reads them.
        weights = {
            name: torch.tensor(step) if name.endswith(".num_batches_tracked") else _to_host(tensor)
            for name, tensor in self.stepper.method.state_dict().items()
        }
        optimizer = {name: _to_host(tensor) for name, tensor in self.stepper.optimizer.state.items()}
        average = {name: _to_host(tensor) for name, tensor in self.average.weights.items()}
        return Checkpoint(step, weights, optimizer, average=average)

    def _settle(self) -> None:
        if not (snapshot := self.snapshot):
            return
        if snapshot.arrived:
            snapshot.arrived.synchronize()
        if not snapshot.norm.isfinite():
            raise UserError(
                f"The loss stopped being finite between steps {self.logged_at + 1} and {snapshot.step}. The last good "
                f"checkpoint is kept in {self.run.latest}. Start a new run with a lower --lr or a longer --warmup."
            )
        if steps := snapshot.step - self.logged_at:
            sizes = self.stepper.logged_sizes
            means = (snapshot.logged_sum / steps).split(list(sizes.values()))
            values = {name: mean.tolist() for name, mean in zip(sizes, means, strict=True)} | self.meter.read(steps)
            self.logged_at = snapshot.step
            self.emit(Progress(snapshot.step, values | {"train/learning_rate": [self.recipe.lr_at(snapshot.step - 1)]}))
        if snapshot.checkpoint:
            self._finish_writing()
            self.writing = self.writer.submit(self._write, snapshot.checkpoint)
        self.snapshot = None

    def _write(self, checkpoint: Checkpoint) -> int:
        if checkpoint.step in self.validation_steps:  # First, so that no resume skips it.
            validated = replace(checkpoint, weights=checkpoint.weights | checkpoint.average, optimizer={}, average={})
            validated.save(self.run.candidate(checkpoint.step))
        checkpoint.save(self.run.latest)
        return checkpoint.step

    def _finish_writing(self) -> None:
        if self.writing:
            step, self.writing = self.writing.result(), None
            if step in self.validation_steps:
                self.emit(Candidate(step))
