"""Makes a GPU's step faster with CUDA graphs and torch.compile, as far as they prove themselves against eager."""

import time
import warnings
from collections.abc import Callable

import torch

from fsldist.common.notices import Notice, cause_of, notify
from fsldist.heads.nearest import choice
from fsldist.settings.recipe import LOSS_FIELDS
from fsldist.training.cuda_graph import captured
from fsldist.training.proof import Proof, Stage
from fsldist.training.step import Stepper
from fsldist.training.world import World

# These three are estimates, to be set by what `make gpu-check` measures.
SHARE_SAVED_BY_COMPILING = 0.3
TRACING_SECONDS = 20
"""What every process pays, even where Inductor's cache on the disk has the kernels."""
COMPILING_SECONDS = 70

TIMED_PASSES = 3
NOT_COMPILED_IN = {*LOSS_FIELDS, "lr", "momentum", "weight_decay", "warmup", "averaging", "jitter", "seed"}
"""Runs that differ only in these fields have the same kernels."""


def compiling_cost(runs_alike: int) -> float:
    """The seconds that each of so many runs pays, where they share their kernels."""
    return TRACING_SECONDS + COMPILING_SECONDS / runs_alike


def speed_up(stepper: Stepper, passes_left: int, compiling_seconds: float) -> None:
    """Every rank must call this, and all end with the same parts in use."""
    torch.backends.cudnn.benchmark = True
    world, proof, eager_pass = stepper.world, Proof(stepper), stepper.run_pass

    def graph_of(run_pass: Stage) -> Stage | None:
        return _tried("CUDA graphs", world, lambda: proof.proven_pass(lambda: captured(run_pass)))

    if stepper.method.capturable:
        stepper.run_pass = graph_of(eager_pass) or eager_pass
    graphs_work = stepper.run_pass is not eager_pass
    with proof.no_trace():
        seconds_saved = SHARE_SAVED_BY_COMPILING * passes_left * _seconds_of(stepper.run_pass)

    # Inductor's kernels are Triton's, and would fail where ours did.
    if world.of_any_rank(seconds_saved > compiling_seconds) and stepper.method.compilable and not choice.triton_fault():
        stepper.run_pass = eager_pass  # Frees the graph's memory.
        compiled_pass = _tried("torch.compile", world, lambda: proof.proven_pass(lambda: _compiled_pass(stepper)))
        stepper.run_pass = compiled_pass or eager_pass
        if graphs_work:
            stepper.run_pass = graph_of(stepper.run_pass) or stepper.run_pass

    update = stepper.update_from_bucket
    stepper.run_update = _tried("CUDA graphs", world, lambda: proof.proven_update(lambda: captured(update))) or update


def _compiled_pass(stepper: Stepper) -> Stage:
    # Inductor's advice is of no use to a user: our losses are in full fp32 on purpose, and their softmax is small.
    warnings.filterwarnings("ignore", r"\s*(TensorFloat32 tensor cores|Online softmax is disabled)", UserWarning)
    # With eager's random numbers, dropout does not hide a fault from the proof.
    losses = torch.compile(stepper.losses, dynamic=False, options={"fallback_random": True})
    return lambda: stepper.pass_into_bucket(losses)


def _tried(part: str, world: World, make: Callable[[], Stage]) -> Stage | None:
    """None if it fails on any rank."""
    stage = fault = None
    try:
        stage = make()
    except Exception as error:  # Compilers and drivers fail in ways of their own.
        fault = cause_of(error)
    if fault := world.of_any_rank(fault):
        notify(Notice(part, f"Training goes on more slowly, without {part} where that fails here. {fault}"))
        return None
    return stage


def _seconds_of(run_pass: Stage) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(TIMED_PASSES):
        run_pass()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / TIMED_PASSES
