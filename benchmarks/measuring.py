"""Clocks, peak memory, and the table of ratios."""

import ctypes
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch


@dataclass(frozen=True)
class Row:
    task: str
    baseline: float
    ours: float
    unit: str
    """Less is better, unless it is a rate."""
    note: str = ""

    def __str__(self) -> str:
        ratio = self.ours / self.baseline if self.unit.endswith("/s") else self.baseline / self.ours
        baseline, ours = (f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in (self.baseline, self.ours))
        return f"| {self.task} | {baseline} {self.unit} | {ours} {self.unit} | {ratio:.3g}× | {self.note} |"


HEADER = "| task | baseline | fsldist | ratio | note |\n|---|--:|--:|--:|---|"


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def once(work: Callable[[], object]) -> float:
    began = now()
    work()
    return now() - began


def seconds(work: Callable[[], object], budget: float = 2) -> float:
    """The median time of `work` after one call to warm up: of three calls, or as many as the budget holds."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        times.append(once(work))
    return statistics.median(times)


def peak_megabytes(work: Callable[[], object]) -> float:
    """How far `work` raises memory above what is in use: the GPU's or, on Linux, the process's."""
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6

    def high_water_mark() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    ctypes.CDLL(None).malloc_trim(0)  # Or `work` could reuse freed pages unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = high_water_mark()
    work()
    return max(high_water_mark() - before, 4096) / 1e6
