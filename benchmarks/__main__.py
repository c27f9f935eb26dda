"""python -m benchmarks"""

import os
import platform
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
import tyro

from benchmarks import descriptors, evaluation, measuring, preparing, scaling, training
from benchmarks.setting import Setting, default_width
from fsldist.cli.parsing import run
from fsldist.common.hardware import default_device, uses_bf16
from fsldist.common.parallel import usable_cores

SUITES = {
    "pretraining": training.pretraining,
    "evaluation": evaluation.evaluation,
    "descriptors": descriptors.descriptors,
    "episodes": training.episodes,
    "prepare": preparing.preparing,
}
ON_RAY = {"scaling": scaling.scaling, "search": scaling.search}


@dataclass(frozen=True)
class Options:
    """Time fsldist beside plain baselines, and print the ratios as a Markdown table. Use an idle machine."""

    only: tuple[
        Literal["pretraining", "evaluation", "descriptors", "episodes", "prepare", "scaling", "search"], ...
    ] = ()
    data: str | None = None
    """Prepared data to pretrain and evaluate on. None: synthetic."""
    run: str | None = None
    """A pretraining run to evaluate. None: random weights."""
    width: float | None = None
    """Of ResNet-12. None: 1 on a GPU, 0.25 on the CPU."""
    workers: int = 0
    """Also time this many Ray workers and actors, and run scaling and search."""


def main(arguments: Sequence[str]) -> None:
    options = tyro.cli(Options, args=arguments)
    device = default_device()
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else platform.machine()
    print(f"{hardware}, {usable_cores()} cores, native bf16: {uses_bf16(device, 'auto')}, torch {torch.__version__}\n")
    print(measuring.HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FSLDIST_CACHE"] = str(Path(scratch, "cache"))
        setting = Setting(Path(scratch), options.data, options.run, options.width or default_width(), options.workers)
        for name in options.only or SUITES | (ON_RAY if options.workers else {}):
            for row in (SUITES | ON_RAY)[name](setting):
                print(row, flush=True)


if __name__ == "__main__":
    run(main)
