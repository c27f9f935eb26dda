"""The evaluation pool as Ray actors, apart from the trainers."""

import itertools
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import ray

from fsldist.common.errors import UserError
from fsldist.common.notices import Notice, notify, with_its_notices
from fsldist.common.plugins import PassedClasses, passed_classes
from fsldist.common.process import tune_process
from fsldist.evaluation.pool import Pool
from fsldist.runtime.resources import Allocation

RETRIES = 3
PATIENCE_SECONDS = 300


class Evaluator:
    """Holds no state, so that a restarted one is as good as the old."""

    def __init__(self, threads: int) -> None:
        if not ray.get_gpu_ids():  # Ray leaves the node's GPUs in sight of an actor that reserved none.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import torch  # Only now, as it reads that variable.

        torch.set_num_threads(threads)
        tune_process()
        self.release_gpu_memory = torch.cuda.empty_cache

    def run[Output](
        self, function: Callable[[Any, Any], Output], stored: tuple[Any, PassedClasses], part: Any
    ) -> tuple[Output, list[Notice]]:
        shared, classes = stored
        passed_classes.update(classes)
        try:
            return with_its_notices(function, shared, part)
        finally:
            self.release_gpu_memory()  # A trainer may share the GPU.


class ActorPool(Pool):
    """Copies of it may be sent to other processes, such as a search's trials, and share the actors."""

    is_remote = True

    def __init__(self, share: Allocation) -> None:
        self.size = share.count
        # Both limits: with either alone, the task of an actor that dies is lost.
        actor: Any = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus, max_restarts=-1, max_task_retries=RETRIES)(
            Evaluator
        )
        self.actors = [actor.remote(max(1, share.cpus)) for _ in range(share.count)]

    def map[Output](self, function: Callable[[Any, Any], Output], shared: Any, parts: Sequence[Any]) -> list[Output]:
        stored = ray.put((shared, passed_classes))  # Once: actors on a node then read its arrays with no copy.
        # Callers start at different actors, or small jobs would all queue at the first.
        actors = itertools.islice(itertools.cycle(self.actors), os.getpid() % self.size, None)
        deadline = None
        while True:
            try:
                answers = ray.get([next(actors).run.remote(function, stored, part) for part in parts])
                break
            except (UserError, OSError) as error:
                raise getattr(error, "cause", error) from None
            except ray.exceptions.ActorUnavailableError as error:
                # Ray's own retries are spent within a second, long before it finds a node dead and moves its actors.
                deadline = deadline or time.monotonic() + PATIENCE_SECONDS
                if time.monotonic() > deadline:
                    raise UserError(f"An evaluation actor keeps dying, perhaps for lack of memory: {error}") from None
                time.sleep(5)
        for _, notices in answers:
            for notice in notices:
                notify(notice)
        return [output for output, _ in answers]

    def close(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
