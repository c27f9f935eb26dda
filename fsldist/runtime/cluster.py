"""The nodes that a command may use, and work on all of them."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from fsldist.common.errors import UserError
from fsldist.common.messages import say
from fsldist.common.notices import notify, with_its_notices
from fsldist.common.parallel import ahead, map_on_cores, usable_cores
from fsldist.evaluation.pool import Pool
from fsldist.runtime.resources import Allocation, Node, NoRoom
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

    def planned[Output](self, plan: Callable[[list[Node]], Output]) -> Output:
        """`plan(nodes)`. Where they are too few, a fixed cluster fails at once and an autoscaling one waits."""
        try:
            return plan(self.nodes())
        except NoRoom as error:
            if self.is_private or not self._can_grow():
                raise
            needed = error.needed
        self.start()
        from fsldist.runtime.waiting import wait_for

        def still_waiting(look: int) -> str | None:
            return (
                f"Still waiting: there is room for {needed.room(self.nodes())}. `ray status` shows why."
                if look
                else None
            )

        say(f"Waiting for the autoscaler to make room for {needed.describe('task')}.")
        wait_for([needed.bundle] * needed.count, still_waiting)
        return plan(self.nodes())

    def wait_for_room(self, workers: Allocation, actors: Allocation) -> None:
        """Other jobs may hold what the plan counted on. All is awaited at once, or two jobs could each hold a part."""
        shares = {"worker": workers, "evaluation actor": actors}
        reserving = {role: share for role, share in shares.items() if share.count and (share.cpus or share.gpus)}
        if self.is_private or not reserving:
            return
        self.start()
        from fsldist.runtime.waiting import busy_message, wait_for

        wanted = " and ".join(share.describe(role) for role, share in reserving.items())
        resource = "GPU" if workers.gpus or actors.gpus else "CPU"
        bundles = [share.bundle for share in reserving.values() for _ in range(share.count)]
        wait_for(bundles, functools.partial(busy_message, wanted, resource))

    def claim(self, workers: Allocation, actors: Allocation) -> Pool:
        """Starts the actors, once there is room for them and the workers, on GPUs that work."""
        if not self.is_private and (workers.gpus or actors.gpus):
            self.on_every_node(require_working_gpus)
        self.wait_for_room(workers, actors)
        return self.pool(actors)

    def _can_grow(self) -> bool:
        """Nodes have a type only where a cluster launcher or KubeRay started them."""
        ray = self.start()
        from ray.autoscaler.v2.sdk import get_cluster_resource_state

        state = get_cluster_resource_state(ray.experimental.internal_kv.internal_kv_get_gcs_client())
        return any(node.ray_node_type_name for node in state.node_states)

    def pool(self, actors: Allocation) -> Pool:
        if not actors.count:
            return Pool()
        self.start()
        from fsldist.runtime.actors import ActorPool

        pool = ActorPool(actors)
        self.callback(pool.close)
        return pool

    def map[Item, Output](self, function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
        """On the free cores of the cluster that was given or, if this machine has more, on its own with no Ray."""
        cores = 0 if self.is_private else int(self.start().available_resources().get("CPU", 0))
        if cores < usable_cores():  # As on a head that offers none, with no worker yet.
            return map_on_cores(function, items)
        task = self.start().remote(lambda item: function(item))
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

        task = ray.remote(num_cpus=0)(lambda *given: with_its_notices(function, *given))
        nodes = [node for node in ray.nodes() if node["Alive"] and {"CPU", "GPU"} & set(node["Resources"])]
        calls = [task.options(scheduling_strategy=On(node["NodeID"], soft=False)).remote(*arguments) for node in nodes]
        for call, node in zip(calls, nodes, strict=True):
            try:
                with contextlib.suppress(ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):
                    for notice in ray.get(call)[1]:
                        notify(notice)
            except (UserError, OSError) as error:
                cause = getattr(error, "cause", error)
                raise UserError(f"On the node {node['NodeManagerHostname']}: {cause}") from None


def require_working_gpus() -> None:
    """Ray counts the GPUs that the driver lists, whether or not torch can use them."""
    from fsldist.common.hardware import gpu_problem  # Late, since `prepare` has no need of torch.

    if problem := gpu_problem():
        raise UserError(f"Its GPUs cannot be used. {problem} Until then, --gpus-per-worker 0 trains on the CPUs.")
