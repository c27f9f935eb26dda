"""How many workers and actors to start, and what each is given. Decided before anything starts."""

import math
from dataclasses import dataclass

from fsldist.common.errors import UserError

# What trainers that take every GPU leave to the validation actors, all of them together.
SHARED_GPU = 0.1


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Share:
    """A number of processes, and the resources of each."""

    count: int
    cpus: int = 0
    gpus: float = 0


@dataclass(frozen=True)
class Plan:
    workers: Share
    actors: Share

    def __str__(self) -> str:
        def describe(share: Share, role: str) -> str:
            return f"{share.count} {role}{'s' * (share.count != 1)} on {'GPU' if share.gpus else 'CPU'}"

        workers = describe(self.workers, "Ray worker") if self.workers.count else "this process"
        return workers + (f", with {describe(self.actors, 'evaluation actor')}" if self.actors.count else "")


def plan_training(nodes: list[Node], workers: int | None, actors: int | None, groups_per_step: int | None) -> Plan:
    gpus, cpus = sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)
    room, kind = (gpus, "GPUs") if gpus else (cpus, "CPUs")
    if workers is None:
        # On CPUs, a recipe that leaves the step open keeps the paper's: one worker, with every core.
        workers = max(1, min(room, groups_per_step or (gpus or 1)))
    if groups_per_step and workers > groups_per_step:
        raise UserError(
            f"A step of this run has {groups_per_step} group(s), too few for {workers} workers. "
            f"Use --workers {groups_per_step}, or start a run with --groups-per-step {workers}."
        )
    if workers > room:
        raise UserError(f"{workers} workers need {workers} {kind}, and there are {room}. Use --workers {room}.")
    actors = min(workers, 1) if actors is None else actors
    if not gpus:
        # The actors get a core each only where that leaves the workers more than two each.
        reserved = actors if cpus - actors > 2 * workers else 0
        worker = Share(workers, _most_cpus_each(nodes, workers, reserved))
        return Plan(worker, Share(actors, 1 if reserved else 0))
    # GPU processes reserve no core: their host work is light, and a node may have more GPUs than cores.
    if workers < gpus or not actors:
        return Plan(Share(workers, gpus=1), Share(actors, gpus=_gpu_share(gpus - workers, actors)))
    return Plan(Share(workers, gpus=1 - SHARED_GPU), Share(actors, gpus=_round_down(SHARED_GPU / actors)))


def plan_evaluation(nodes: list[Node], actors: int | None) -> Share:
    gpus, cpus = sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)
    if actors is None:
        actors = gpus or sum(node.cpus > 0 for node in nodes)
    if gpus:
        return Share(actors, gpus=_gpu_share(gpus, actors))
    if actors > cpus:
        raise UserError(f"{actors} actors need {actors} CPUs, and there are {cpus}. Use --actors {cpus}.")
    return Share(actors, _most_cpus_each(nodes, actors, 0))


def _most_cpus_each(nodes: list[Node], count: int, reserved: int) -> int:
    """The most cores that each of `count` processes can have, wherever `reserved` other cores are taken."""
    sizes = [node.cpus for node in nodes]
    fitting = (each for each in range(max(sizes), 1, -1) if sum(max(0, s - reserved) // each for s in sizes) >= count)
    return next(fitting, 1)


def _gpu_share(gpus: int, processes: int) -> float:
    return _round_down(1 / math.ceil(processes / gpus)) if processes else 0


def _round_down(share: float) -> float:
    """Ray counts resources in ten-thousandths."""
    return math.floor(share * 10_000) / 10_000
