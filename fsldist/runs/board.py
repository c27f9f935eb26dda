"""TensorBoard event files in a run's folder."""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from fsldist.common.storage import Location

UPLOAD_SECONDS = 60


class Board:
    """An object store cannot append, so events for one are written locally and uploaded now and then."""

    def __init__(self, folder: Location, local: Path, resumed_at: int | None) -> None:
        self.folder, self.local, self.uploaded = folder, local, time.monotonic()
        # Events past the checkpoint belong to steps that are about to be done again.
        self.writer = SummaryWriter(str(local), purge_step=resumed_at + 1 if resumed_at else None)

    def add_counts(self, tag: str, counts: list[float], limits: tuple[float, float], step: int) -> None:
        """A histogram that was counted on the device, in equal bins between the limits."""
        edges = np.linspace(*limits, len(counts) + 1)
        centres, filled = (edges[:-1] + edges[1:]) / 2, np.flatnonzero(counts)
        shown = slice(filled[0], filled[-1] + 1)
        self.writer.add_histogram_raw(
            tag,
            min=edges[filled[0]],
            max=edges[filled[-1] + 1],
            num=sum(counts),
            sum=centres @ counts,
            sum_squares=centres**2 @ counts,
            bucket_limits=edges[1:][shown].tolist(),
            bucket_counts=counts[shown],
            global_step=step,
        )

    def flush(self, final: bool = False) -> None:
        try:
            self.writer.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.local)) from None
        if not self.folder.is_local and (final or time.monotonic() - self.uploaded > UPLOAD_SECONDS):
            for file in self.local.iterdir():
                (self.folder / file.name).write(file.read_bytes())
            self.uploaded = time.monotonic()


def _unless_raised_again(failure: threading.ExceptHookArgs, usual: Any = threading.excepthook) -> None:
    """The writer's thread hands its error, such as a full disk, to the next flush. Its traceback adds nothing."""
    if not (isinstance(failure.exc_value, OSError) and type(failure.thread).__module__.startswith("tensorboard.")):
        usual(failure)


@contextmanager
def open_board(folder: Location, resumed_at: int | None = None) -> Iterator[Board]:
    threading.excepthook = _unless_raised_again
    with tempfile.TemporaryDirectory() as scratch:
        board = Board(folder, Path(folder.path if folder.is_local else scratch), resumed_at)
        try:
            yield board
        finally:
            board.flush(final=True)
            board.writer.close()


def read_scalars(folder: Location) -> dict[str, list[tuple[int, float]]]:
    """(step, value) by tag, without the steps that a resume did again."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with tempfile.TemporaryDirectory() as scratch:
        for name in folder.names():
            Path(scratch, name).write_bytes((folder / name).read())
        events = EventAccumulator(scratch, {"scalars": 0}).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
