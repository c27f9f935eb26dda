"""The nodes that a command may use, and work on all of them."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from fsldist.common.errors import UserError
from fsldist.common.messages import say
from fsldist.common.parallel import Item, Output, ahead, map_on_cores
from fsldist.evaluation.pool import Pool
from fsldist.runtime.resources import Node, NoRoom, Share
from fsldist.runtime.startup import is_submitted, start_ray, this_machine


class Cluster(contextlib.ExitStack):
    """Ray starts when it is first needed, and what was started ends on leaving the `with` block."""

    def __init__(self, scratch: Path | None = None) -> None:
        super().__init__()
        self.is_private = not is_submitted()
        self.scratch = scratch
        """The folder of a private Ray. A search gives its own to its trials."""
        self._ray: Any = None

    def start(self) -> Any:
        """Returns the `ray` module, which must not be imported before this."""
        if not self._ray:
            self.scratch = start_ray(self.is_private, self) or self.scratch
            self.is_private = self.scratch is not None
            import ray

            self._ray = ray
        return self._ray

    def nodes(self) -> list[Node]:
        if self.is_private and not self._ray:
            return [this_machine()]
        resources = [node["Resources"] for node in self.start().nodes() if node["Alive"]]
        return [Node(int(held.get("CPU", 0)), int(held.get("GPU", 0))) for held in resources]

    def planned(self, plan: Callable[[list[Node]], Output]) -> Output:
        """`plan(nodes)`. Where they are too few, a fixed cluster fails at once and an autoscaling one waits."""
        try:
            return plan(self.nodes())
        except NoRoom as error:
            if self.is_private or not self._can_grow():
                raise
            needed = error.needed
        ray = self.start()
        group = ray.util.placement_group([needed.bundle] * needed.count)  # The autoscaler acts on what is pending.
        try:
            say(f"Waiting for the autoscaler to make room for {needed.describe('task')}.")
            while not group.wait(60):
                say(f"Still waiting: there is room for {needed.room(self.nodes())}. `ray status` shows why.")
        finally:
            ray.util.remove_placement_group(group)
        return plan(self.nodes())

    def _can_grow(self) -> bool:
        """Nodes have a type only where a cluster launcher or KubeRay started them."""
        ray = self.start()
        from ray.autoscaler.v2.sdk import get_cluster_resource_state

        state = get_cluster_resource_state(ray.experimental.internal_kv.internal_kv_get_gcs_client())
        return any(node.ray_node_type_name for node in state.node_states)

    def pool(self, actors: Share) -> Pool:
        if not actors.count:
            return Pool()
        self.start()
        from fsldist.runtime.actors import ActorPool

        pool = ActorPool(actors)
        self.callback(pool.close)
        return pool

    def map(self, function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
        """On every core of the cluster that was given or, if none was, of this machine with no Ray."""
        if self.is_private:
            return map_on_cores(function, items)
        task = self.start().remote(lambda item: function(item))
        cores = sum(node.cpus for node in self.nodes())
        return ahead(lambda item: task.remote(item).future(), items, min(2 * cores, 256))

    def on_every_node(self, function: Callable[..., None], *arguments: object) -> None:
        """Runs a function on each node that could be given work. A user's error names the node.

        A node that dies meanwhile is passed over. Ray has noticed its death by the time this returns.
        """
        if self.is_private or not self._ray:
            function(*arguments)
            return
        ray = self._ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

        task = ray.remote(num_cpus=0)(function)
        nodes = [node for node in ray.nodes() if node["Alive"] and {"CPU", "GPU"} & set(node["Resources"])]
        calls = [task.options(scheduling_strategy=On(node["NodeID"], soft=False)).remote(*arguments) for node in nodes]
        for call, node in zip(calls, nodes, strict=True):
            try:
                with contextlib.suppress(ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):
                    ray.get(call)
            except (UserError, OSError) as error:
                cause = getattr(error, "cause", error)
                raise UserError(f"On the node {node['NodeManagerHostname']}: {cause}") from None
