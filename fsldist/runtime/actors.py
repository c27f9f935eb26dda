"""The evaluation pool as Ray actors, apart from the trainers."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fsldist.common.errors import UserError
from fsldist.evaluation.pool import Pool
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.resources import Share

Output = TypeVar("Output")
RETRIES = 3


class Evaluator:
    """Holds no state, so that a restarted one is as good as the old."""

    def __init__(self, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)

    def run(self, function: Callable[[Any, Any], Output], shared: Any, part: Any) -> Output:
        return function(shared, part)


class ActorPool(Pool):
    is_remote = True

    def __init__(self, cluster: Cluster, share: Share) -> None:
        self.ray = cluster.start()
        self.size = share.count
        # Both limits: with either alone, the task of an actor that dies is lost.
        actor = self.ray.remote(
            num_cpus=share.cpus, num_gpus=share.gpus, max_restarts=RETRIES, max_task_retries=RETRIES
        )(Evaluator)
        self.actors = [actor.remote(max(1, share.cpus)) for _ in range(share.count)]
        for started in self.actors:
            cluster.callback(self.ray.kill, started)

    def map(self, function: Callable[[Any, Any], Output], shared: Any, parts: Sequence[Any]) -> list[Output]:
        stored = self.ray.put(shared)  # Once: actors on a node then read its arrays with no copy.
        calls = [self.actors[n % self.size].run.remote(function, stored, part) for n, part in enumerate(parts)]
        try:
            return self.ray.get(calls)
        except (UserError, OSError) as error:
            raise getattr(error, "cause", error) from None


def open_pool(cluster: Cluster, share: Share) -> Pool:
    return ActorPool(cluster, share) if share.count else Pool()
