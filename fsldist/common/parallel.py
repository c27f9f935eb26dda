"""Streaming work through every core, in order and in bounded memory."""

import contextlib
import itertools
import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol

from fsldist.common.interrupts import SIGNALS

CGROUP = Path("/sys/fs/cgroup")
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
"""Of cgroups v2 and v1: the CPU time allowed, and the period in which it is."""


class Mapper(Protocol):
    """Like `map`, on whatever cores it has."""

    def __call__[Item, Output](self, function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]: ...


def usable_cores() -> int:
    """Within this process's affinity and its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Not loky's count, whose import would double the time of `--help`.
    for files in QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # The file is missing, or says "max".
            quota, period = map(int, " ".join((CGROUP / name).read_text() for name in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def ahead[Item, Output](
    submit: Callable[[Item], Future[Output]], items: Iterable[Item], depth: int
) -> Iterator[Output]:
    """Results in the order of `items`, with at most `depth` more under way."""
    pending: deque[Future[Output]] = deque()
    for item in items:
        pending.append(submit(item))
        if len(pending) > depth:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _follow_parent(parent: int) -> None:
    """Signals are the parent's to handle, and a worker ends with its parent, even one that was killed."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def map_on_cores[Item, Output](function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
    items = iter(items)
    first = list(itertools.islice(items, 4))
    cores = usable_cores()
    if len(first) < 4 or cores == 1:  # Too little to pay for new processes.
        yield from map(function, itertools.chain(first, items))
        return
    # Not the standard pool: fork is unsafe beside torch's and Ray's threads, and spawn runs the caller's script again.
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(cores, initializer=_follow_parent, initargs=(os.getpid(),)) as pool:
        yield from ahead(lambda item: pool.submit(function, item), itertools.chain(first, items), 2 * cores)


def chunks[Item](items: Iterable[Item], weight: Callable[[Item], int], most: int = 256) -> Iterator[list[Item]]:
    """Lists of at most `most` items and about 4 MB: worth a message, and small enough to queue."""
    chunk: list[Item] = []
    total = 0
    for item in items:
        chunk.append(item)
        total += weight(item)
        if len(chunk) == most or total > 4 << 20:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk
