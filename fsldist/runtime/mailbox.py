"""The actor between the workers and the command. It has a file of its own so that it never imports torch."""

import asyncio
import contextlib
import uuid
from typing import Any, cast

import ray

from fsldist.training.events import Candidate, Started

SECONDS_TO_STOP = 20
"""For the step under way and a last checkpoint. Kubernetes and Slurm kill after 30."""


class WorkersLost(Exception):
    """A worker or its node failed, through no mistake that is known to be the user's."""


class WorkersStopped(Exception):
    """They were asked to, and their last checkpoint is written."""


class Mailbox:
    """Carries events to the command. `ray.train.report` would hold every worker up for each of them.

    The last event is an exception or, where training reached its end, None.
    """

    def __init__(self) -> None:
        self.queue: asyncio.Queue[object] = asyncio.Queue()
        self.is_handling = self.has_started = False
        self.stopping, self.ended = asyncio.Event(), asyncio.Event()

    async def post(self, event: object) -> None:
        is_last = event is None or isinstance(event, Exception)
        self.queue.put_nowait(WorkersStopped() if is_last and self.stopping.is_set() else event)
        self.has_started |= isinstance(event, Started)
        if is_last:
            self.ended.set()
        if isinstance(event, Candidate):  # The command may want it scored before training goes on.
            waits = [asyncio.create_task(self.queue.join()), asyncio.create_task(self.stopping.wait())]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for wait in waits:
                wait.cancel()

    async def take(self) -> object:
        """Also tells that the event before it has been handled."""
        if self.is_handling:
            self.queue.task_done()
        self.is_handling = True
        return await self.queue.get()

    async def until_stopping(self) -> None:
        await self.stopping.wait()

    async def stop(self) -> None:
        self.stopping.set()
        if self.has_started:  # Else there is nothing to save.
            await self.ended.wait()


def _prefix() -> str:
    return f"fsldist-mailbox-{ray.get_runtime_context().get_job_id()}-"


def new_mailbox() -> Any:
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}  # It must outlive the workers' nodes.
    actor = cast(Any, ray.remote(num_cpus=0, label_selector=here)(Mailbox))
    return actor.options(name=_prefix() + uuid.uuid4().hex).remote()


def stop_all_training() -> None:
    """Has each run of this command, a search's trials included, write a last checkpoint and end."""
    stops: list[Any] = []
    for name in ray.util.list_named_actors():
        if name.startswith(_prefix()):
            with contextlib.suppress(ValueError):  # It has just ended.
                stops.append(ray.get_actor(name).stop.remote())
    ray.wait(stops, num_returns=len(stops), timeout=SECONDS_TO_STOP)
