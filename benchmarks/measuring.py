"""Clocks, peak memory, and the table of ratios."""

import ctypes
import functools
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from fsldist.common.hardware import default_device
from fsldist.models.packed_layers import pack_layers


@dataclass(frozen=True)
class Row:
    task: str
    baseline: float | None
    ours: float
    unit: str
    """Less is better, unless it is a rate."""
    note: str = ""
    megabytes: float | None = None
    flop_per_second: float | None = None
    bf16: bool = False

    def __str__(self) -> str:
        baseline = ratio = ""
        if self.baseline:
            baseline = f"{_number(self.baseline)} {self.unit}"
            ratio = _number(self.ours / self.baseline if self.unit.endswith("/s") else self.baseline / self.ours) + "×"
        memory = "" if self.megabytes is None else f"{self.megabytes:,.0f}"
        share = f"{self.flop_per_second / product_rate(self.bf16):.0%}" if self.flop_per_second else ""
        cells = self.task, baseline, f"{_number(self.ours)} {self.unit}", ratio, memory, share, self.note
        return f"| {' | '.join(cells)} |"


HEADER = "| task | baseline | fsldist | ratio | peak MB | of the product rate | note |\n|---|--:|--:|--:|--:|--:|---|"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@functools.cache
def product_rate(bf16: bool) -> float:
    """FLOP a second of a large matrix product, through the faster of torch's two libraries for it."""
    side = 8192 if torch.cuda.is_available() else 2048
    matrix = torch.randn(side, side, device=default_device(), dtype=torch.bfloat16 if bf16 else torch.float32)
    layer = torch.nn.Sequential(torch.nn.Linear(side, side, dtype=matrix.dtype)).requires_grad_(False)
    ways = [lambda: matrix @ matrix]
    if matrix.is_cpu and not bf16:
        pack_layers(layer)
        ways.append(lambda: layer(matrix))
    return 2 * side**3 / min(seconds(way, 0.5) for way in ways)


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
