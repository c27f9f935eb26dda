"""The actor between the workers and the command. It has a file of its own so that it never imports torch."""

import asyncio

from fsldist.training.events import Candidate


class WorkersLost(Exception):
    """A worker or its node failed, through no mistake that is known to be the user's."""


class Mailbox:
    """Carries events to the command. `ray.train.report` would hold every worker up for each of them."""

    def __init__(self) -> None:
        self.queue: asyncio.Queue[object] = asyncio.Queue()
        self.is_handling = False

    async def post(self, event: object) -> None:
        self.queue.put_nowait(event)
        if isinstance(event, Candidate):  # The command may want it scored before training goes on.
            await self.queue.join()

    async def take(self) -> object:
        """Also tells that the event before it has been handled."""
        if self.is_handling:
            self.queue.task_done()
        self.is_handling = True
        return await self.queue.get()
