"""How many workers and actors to start, and what each is given. Decided before anything starts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from fsldist.common.errors import UserError
from fsldist.settings.options import Execution

# What trainers that take every GPU leave to the validation actors, all of them together.
SHARED_GPU = 0.1


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Allocation:
    """A number of processes, and the resources of each."""

    count: int
    cpus: int = 0
    gpus: float = 0

    @property
    def bundle(self) -> dict[str, float]:
        return {"GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def room(self, nodes: list[Node]) -> int:
        """How many such processes the nodes hold."""
        if self.gpus:
            return sum(node.gpus for node in nodes) * math.floor(1 / self.gpus + 1e-9)
        return sum(node.cpus // self.cpus for node in nodes)

    def describe(self, role: str) -> str:
        each = f"{self.gpus:g} GPU" if self.gpus else f"{self.cpus} CPU" if self.cpus else "shared CPU"
        return f"1 {role} ({each})" if self.count == 1 else f"{self.count} {role}s ({each} each)"


class NoRoom(UserError):
    """The nodes are too few for now. An autoscaler may add more."""

    def __init__(self, needed: Allocation, role: str, nodes: list[Node]) -> None:
        self.needed, room = needed, needed.room(nodes)
        remedy = f"Use --{role}s {room}." if room else "Use nodes that have that."
        super().__init__(f"There is room for {room} of {needed.describe(role)}. {remedy}")


@dataclass(frozen=True)
class Plan:
    workers: Allocation
    """Of one run."""
    actors: Allocation
    runs: int = 1
    """How many are trained at once."""

    def __str__(self) -> str:
        workers = self.workers.describe("Ray worker") if self.workers.count else "this process"
        return workers + (f", with {self.actors.describe('evaluation actor')}" if self.actors.count else "")


def check_workers(workers: int | None, groups_per_step: int | None) -> None:
    if groups_per_step and workers and workers > groups_per_step:
        raise UserError(
            f"A step of this run has {groups_per_step} group(s), too few for {workers} workers. "
            f"Use --workers {groups_per_step}, or start a run with --groups-per-step {workers}."
        )


def plan_training(nodes: list[Node], execution: Execution, groups_per_step: int | None, most_runs: int = 1) -> Plan:
    """Room for the actors, and for as many runs at once as fit, up to `most_runs`."""
    gpus, cpus = sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)
    gpus_each = min(gpus, 1) if execution.gpus_per_worker is None else execution.gpus_per_worker
    room = Allocation(1, 1, gpus_each).room(nodes)
    workers = execution.workers
    if workers is None:
        # On CPUs, a recipe that leaves the step open keeps the paper's: one worker, with every core.
        workers = max(1, min(gpus if gpus_each else room, groups_per_step or (gpus if gpus_each else 1)))
    check_workers(workers, groups_per_step)
    if workers > 1 and 0 < gpus_each < 1:
        raise UserError("The workers of one run cannot share a GPU, as NCCL refuses that. Use --workers 1.")
    if workers > room:
        raise NoRoom(Allocation(workers, 1, gpus_each), "worker", nodes)
    runs = min(most_runs, room // workers) if workers else 1
    actors = (math.ceil(runs / 4) if workers else 0) if execution.actors is None else execution.actors

    if not gpus_each:
        # The actors get a core each only where that leaves the workers more than two each.
        reserved = actors if cpus - actors > 2 * workers * runs else 0
        return Plan(
            Allocation(workers, _most_cpus_each(nodes, workers * runs, reserved)),
            Allocation(actors, min(reserved, 1)),
            runs,
        )
    # GPU processes reserve no core: their host work is light, and a node may have more GPUs than cores.
    spare = gpus - math.ceil(workers * runs / math.floor(1 / gpus_each + 1e-9))
    if not actors or spare >= actors:
        return Plan(Allocation(workers, gpus=gpus_each), Allocation(actors, gpus=1), runs)
    # Wherever the actors land, all of them on one GPU included, the workers still fit.
    return Plan(
        Allocation(workers, gpus=_round_down(gpus_each * (1 - SHARED_GPU))),
        Allocation(actors, gpus=_round_down(SHARED_GPU / actors)),
        runs,
    )


def plan_runs(nodes: list[Node], execution: Execution, groups_per_step: Iterable[int | None], runs: int) -> Plan:
    """For the runs of a search or a study. Many of one worker each waste less than a few of many."""
    fewest_groups = min(filter(None, groups_per_step), default=None)
    return plan_training(nodes, replace(execution, workers=execution.workers or 1), fewest_groups, runs)


def plan_evaluation(nodes: list[Node], actors: int | None) -> Allocation:
    gpus, cpus = sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)
    if actors is None:
        actors = gpus or max(1, sum(node.cpus > 0 for node in nodes))
    if gpus:
        return Allocation(actors, gpus=_round_down(1 / math.ceil(actors / gpus)))
    if actors > cpus:
        raise NoRoom(Allocation(actors, 1), "actor", nodes)
    return Allocation(actors, _most_cpus_each(nodes, actors, 0))


def _most_cpus_each(nodes: list[Node], count: int, reserved: int) -> int:
    """The most cores that each of `count` processes can have, wherever `reserved` other cores are taken."""
    sizes = [node.cpus for node in nodes]
    fitting = (each for each in range(max(sizes), 1, -1) if sum(max(0, s - reserved) // each for s in sizes) >= count)
    return next(fitting, 1)


def _round_down(share: float) -> float:
    """Ray counts resources in ten-thousandths."""
    return math.floor(share * 10_000 + 1e-6) / 10_000
