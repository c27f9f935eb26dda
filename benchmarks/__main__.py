"""python -m benchmarks"""

import os
import platform
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import tyro

from benchmarks import (
    classifying,
    commands,
    descriptors,
    evaluation,
    fast_path,
    heads,
    measuring,
    preparing,
    scaling,
    training,
)
from benchmarks.setting import Setting, default_width
from fsldist.cli.parsing import run_with_messages
from fsldist.common.errors import unknown
from fsldist.common.hardware import default_device, uses_bf16
from fsldist.common.parallel import usable_cores

TARGETS = {
    "pretraining": training.pretraining,
    "evaluation": evaluation.evaluation,
    "descriptors": descriptors.descriptors,
    "episodes": training.episodes,
    "prepare": preparing.preparing,
    "streaming": fast_path.streaming,
}
ON_GPUS = {"parts": fast_path.parts, "gpus": fast_path.gpus}
ON_RAY = {"scaling": scaling.scaling, "search": scaling.search}
SWEEP = {
    "startup": commands.startup,
    "heads": heads.heads,
    "more-heads": heads.more_heads,
    "more-episodes": training.more_episodes,
    "training": commands.training,
    "evaluating": commands.evaluating,
    "comparing": commands.comparing,
    "classifying": classifying.classifying,
}


@dataclass(frozen=True)
class Options:
    """Time fsldist beside plain baselines, and print the ratios as a Markdown table. Use an idle machine."""

    sweep: bool = False
    """In place of the headline figures, time every command and head on small and large inputs."""
    only: tuple[str, ...] = ()
    """Of pretraining, evaluation, descriptors, episodes, prepare, streaming, scaling and search; on GPUs, parts and
    gpus; or of the sweep's startup, heads, more-heads, more-episodes, training, evaluating, comparing and
    classifying."""
    data: str | None = None
    """Prepared data to pretrain and evaluate on. None: synthetic."""
    run: str | None = None
    """A pretraining run to evaluate and classify with. None: random weights."""
    models: tuple[str, ...] = ()
    """Pretrained backbones to classify with too, as timm:NAME."""
    width: float | None = None
    """Of ResNet-12. None: 1 on a GPU, 0.25 on the CPU."""
    workers: int = 0
    """Also time this many Ray workers and actors, and run scaling and search."""


def main(arguments: Sequence[str]) -> None:
    options, suites = tyro.cli(Options, args=arguments), TARGETS | ON_RAY | ON_GPUS | SWEEP
    for name in set(options.only) - set(suites):
        raise unknown("suite", name, suites)
    device = default_device()
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else platform.machine()
    kinds = {"fp32": False} | ({"bf16": True} if uses_bf16(device, "auto") else {})
    rates = ", ".join(f"{measuring.product_rate(bf16) / 1e9:,.0f} in {name}" for name, bf16 in kinds.items())
    print(f"{hardware}, {usable_cores()} cores, torch {torch.__version__}. GFLOP/s of a matrix product: {rates}\n")
    print(measuring.HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FSLDIST_CACHE"] = str(Path(scratch, "cache"))
        width = options.width or default_width()
        setting = Setting(Path(scratch), options.data, options.run, width, options.workers, options.models)
        for name in options.only or (SWEEP if options.sweep else TARGETS | (ON_RAY if options.workers else {})):
            for row in suites[name](setting):
                print(row, flush=True)


if __name__ == "__main__":
    run_with_messages(main)  # The baselines run in this process, and public code leaves the allocator as it is.
