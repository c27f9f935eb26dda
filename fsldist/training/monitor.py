"""The command's side of training: progress, TensorBoard, and validation that does not hold training up."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from fsldist.common.messages import progress, say
from fsldist.evaluation.statistics import mean_and_ci95
from fsldist.runs.board import Board, open_board
from fsldist.runs.results import Result
from fsldist.runs.run import Run
from fsldist.settings.options import Callback
from fsldist.settings.recipe import episode_name
from fsldist.training.events import Candidate, Emit, Event, Progress, Started

OnResult = Callable[[Result], None] | None


class _Monitor:
    def __init__(
        self, run: Run, steps: int, validate: Callable[[int], Result], on_result: OnResult, stack: ExitStack
    ) -> None:
        self.run, self.validate, self.on_result, self.stack = run, validate, on_result, stack
        self.advance = stack.enter_context(progress("Training step", steps))
        self.val_board = stack.enter_context(open_board(run.tensorboard / "val"))
        self.callback: Callback | None = None
        self.logged: deque[tuple[int, dict[str, float]]] = deque()
        self.board: Board | None = None
        self.thread: ThreadPoolExecutor | None = None
        self.validations: list[Future[None]] = []

    def __call__(self, event: Event) -> None:
        self.raise_failures()
        match event:
            case Started(step, views, histograms):
                self.histograms = histograms
                self.board = self.stack.enter_context(open_board(self.run.tensorboard / "train", step))
                self.board.writer.add_images("train/views", views, step)
                self.advance(step)
            case Progress(step, values):
                assert self.board
                for tag, value in values.items():
                    if tag in self.histograms:
                        self.board.add_counts(tag, value, self.histograms[tag], step)
                    else:
                        self.board.writer.add_scalar(tag, value[0], step)
                self.board.flush()
                (loss,), (rate,) = values["train/loss"], values["speed/images_per_second"]
                self.advance(step, f"loss {loss:.3f}, {rate:,.0f} images/s")
                self.logged.append((step, {tag: value[0] for tag, value in values.items() if len(value) == 1}))
            case Candidate(step) if self.thread:
                self.validations.append(self.thread.submit(self.score, step))
            case Candidate(step):
                self.score(step)
        self.call_back()

    def call_back(self) -> None:
        """On the caller's thread, whichever one validated."""
        while self.logged:
            step, values = self.logged.popleft()
            if self.callback:
                self.callback(step, values)

    def score(self, step: int) -> None:
        if not self.run.candidate(step).exists():  # Queued twice: by the resume, and by the step done again.
            return
        result = self.validate(step)
        accuracy, _ = mean_and_ci95(100 * result.accuracies)
        values = {"val/accuracy_transductive" if result.conditions.transductive else "val/accuracy": accuracy}
        if result.losses is not None:
            values["val/loss"] = float(result.losses.mean())
        if result.aurocs is not None:
            values["val/auroc"] = 100 * float(result.aurocs.mean())
        for tag, value in values.items():
            self.val_board.writer.add_scalar(tag, value, step)
        self.logged.append((step, values))
        self.val_board.flush()
        label = ", transductive" if result.conditions.transductive else ""
        shots, protocol = result.conditions.shots, result.conditions.protocol
        kind = f"{shots}-shot" if protocol == "fixed" else episode_name(protocol, result.conditions.ways, shots)
        when = f"Step {step:,}" if step else "Before training"
        say(f"{when}: {accuracy:.2f}% on val, {kind}{label}")
        if self.on_result:
            self.on_result(result)

    def raise_failures(self, wait: bool = False) -> None:
        while self.validations and (wait or self.validations[0].done()):
            self.validations.pop(0).result()


@contextmanager
def monitoring(
    run: Run,
    steps: int,
    validate: Callable[[int], Result],
    in_background: bool,
    on_result: OnResult = None,
    callback: Callback | None = None,
) -> Iterator[Emit]:
    """Yields what takes the loop's events. On leaving, every pending checkpoint has been scored."""
    with ExitStack() as stack:
        monitor = _Monitor(run, steps, validate, on_result, stack)
        monitor.callback = callback
        if in_background:
            monitor.thread = ThreadPoolExecutor(1)
            stack.callback(monitor.thread.shutdown, cancel_futures=True)
        for step in run.pending_steps():
            monitor(Candidate(step))
        yield monitor
        for step in run.pending_steps():
            monitor(Candidate(step))
        monitor.raise_failures(wait=True)
        monitor.call_back()
