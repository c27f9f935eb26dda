"""The tuned path against eager fp32. On a GPU that is bf16, torch.compile, CUDA graphs and NCCL."""

import contextlib
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist

from fsldist.common.storage import Location
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.run import Run
from fsldist.settings.recipe import MetatrainRecipe, PretrainRecipe
from fsldist.training.events import Progress
from fsldist.training.experiment import Experiment
from fsldist.training.loop import Job, train
from fsldist.training.world import World

# The rate drops to next to nothing at step 10, so weights that move on after it show a frozen rate.
COMMON = {"steps": 20, "drops": (0.5,), "drop_factor": 1e-9, "validations": 0, "precision": "fp32", "lr": 0.005}
RECIPES = {
    "fusion": PretrainRecipe(width=0.1, batch_size=8, **COMMON),
    "watf": MetatrainRecipe(backbone="conv4", width=0.5, queries=3, temperature=0.1, groups_per_step=2, **COMMON),
    "muon": PretrainRecipe(width=0.1, batch_size=8, optimizer="muon", **COMMON | {"lr": 0.002}),
    "frn": MetatrainRecipe(backbone="conv4", width=0.5, queries=3, head="frn", groups_per_step=1, **COMMON),
}


class Stop(Exception):
    pass


def trained(recipe, data, folder, world, eager, stop_at=None):
    run = Run(Location.of(folder))
    if not run.record_if_started():
        run.create(Experiment(recipe, data).record(1))
    losses = {}

    def emit(event):
        if isinstance(event, Progress):
            if event.step == stop_at:
                raise Stop
            losses[event.step] = event.values["train/loss"][0]

    with contextlib.suppress(Stop):
        train(Job(run, data.split("train"), checkpoint_seconds=0, eager=eager, compiling_seconds=0), world, emit)
    return losses, Checkpoint.load(run.latest)


@pytest.mark.parametrize("method", RECIPES)
def test_it_follows_eager_fp32_across_a_drop_of_the_rate_and_a_resume(method, device, glyphs, tmp_path, monkeypatch):
    recipe, distributed = RECIPES[method], method in ("muon", "watf")  # As a job of one rank.
    expected, _ = trained(recipe, glyphs, tmp_path / "plain", World(device), eager=True)
    torch.compiler.reset()
    with contextlib.ExitStack() as stack:
        if distributed:
            monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
            monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
            dist.init_process_group(
                "nccl" if device.type == "cuda" else "gloo", store=dist.HashStore(), rank=0, world_size=1
            )
            stack.callback(dist.destroy_process_group)
        fast = replace(recipe, precision="auto"), glyphs, tmp_path / "fast", World(device, distributed=distributed)
        first, _ = trained(*fast, eager=False, stop_at=10)
        second, at_the_drop = trained(*fast, eager=False, stop_at=15)
        third, at_the_end = trained(*fast, eager=False)
        _, unbroken = trained(*fast[:2], tmp_path / "unbroken", fast[3], eager=False)

    assert first | second | third == pytest.approx(expected, rel=0.05)
    assert (at_the_drop.step, at_the_end.step) == (10, 20)
    name = next(name for name in sorted(at_the_end.weights) if name.endswith("conv.weight"))
    torch.testing.assert_close(at_the_end.weights[name], at_the_drop.weights[name], rtol=0, atol=1e-6)
    torch.testing.assert_close(unbroken.weights[name], at_the_end.weights[name], rtol=0, atol=0.02)
