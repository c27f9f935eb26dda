"""One task through both interfaces: as a whole program, and as a call of `fsldist.api` in this process."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from benchmarks.measuring import Row, once
from benchmarks.programs import fsldist, python
from benchmarks.setting import Setting
from fsldist import api
from fsldist.data.manifest import Dataset

Change = dict[str, Any]
"""What one row of the sweep changes: options, or the `size` of the images."""
ALSO_IN_PYTHON: list[Change] = [{}, {"size": 84}]


@dataclass(frozen=True)
class Task:
    command: str
    change: Change
    options: dict[str, Any]
    baseline: float | None
    """Its seconds, without start-up."""
    flops: float
    bf16: bool = False
    runs: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        parts = (f"{value} px" if name == "size" else f"{name} {value}" for name, value in self.change.items())
        return ", ".join([self.command, *parts])


def data_of_size(setting: Setting, size: int) -> Dataset:
    if size == 32:
        return setting.synthetic(32, 40, train=100, val=20, test=100)
    return setting.large_images if size == 84 else setting.synthetic(size, 20, train=5, test=5)


@functools.cache
def import_seconds(modules: str) -> float:
    return min(python("-c", f"import {modules}").seconds for _ in range(2))


def timed(setting: Setting, task: Task) -> Iterator[Row]:
    """The baseline of a whole program pays for its imports too."""
    trains = not task.runs

    def options() -> dict[str, Any]:
        return task.options | ({"out": str(setting.fresh())} if trains else {})

    words = [word for name, value in options().items() for word in (f"--{name.replace('_', '-')}", value)]
    seconds, memory = fsldist(task.command, *task.runs, *words)
    imports = import_seconds("torch, torchvision" if trains else "torch, torchvision, sklearn.linear_model")
    baseline = task.baseline and task.baseline + imports
    yield Row(task.label, baseline, seconds, "s", "", memory, task.flops / seconds, task.bf16)
    if task.change in ALSO_IN_PYTHON:
        seconds = once(lambda: getattr(api, task.command)(*task.runs, **options()))
        yield Row(f"api.{task.label}", task.baseline, seconds, "s", "", None, task.flops / seconds, task.bf16)
