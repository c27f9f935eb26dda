"""The training loop under Ray Train: one process a worker, joined by DDP."""

import contextlib
import logging
import threading
import uuid
from collections.abc import Callable
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray.train.backend import BackendConfig
from ray.train.torch import TorchConfig
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2.api.config import FailureConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from fsldist.common.errors import UserError
from fsldist.common.interrupts import Interrupted
from fsldist.common.notices import Notice, notices_to, notify
from fsldist.common.plugins import PassedClasses, passed_classes
from fsldist.common.process import tune_process
from fsldist.runtime.mailbox import WorkersLost, WorkersStopped, new_mailbox, stop_all_training
from fsldist.runtime.resources import Allocation
from fsldist.training.events import Emit
from fsldist.training.loop import Job, train
from fsldist.training.world import World


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Without that for Ray Data, which starts a process even when there is no data set."""
        return [each for each in super()._create_default_callbacks() if not isinstance(each, DatasetsCallback)]


def _work(job: Job, mailbox: Any, share: Allocation, classes: PassedClasses) -> None:
    passed_classes.update(classes)
    context = ray.train.get_context()
    size = context.get_world_size()
    # Ray Train would give a CPU worker, which has the gloo backend, the node's first GPU.
    device = ray.train.torch.get_device() if torch.distributed.get_backend() == "nccl" else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    world = World(device, context.get_world_rank(), size, distributed=size > 1)
    torch.set_num_threads(max(1, share.cpus))
    tune_process()

    def emit(event: object) -> None:
        ray.get(mailbox.post.remote(event))

    stopping = mailbox.until_stopping.remote().future()

    def should_stop() -> bool:
        return stopping.done() and not stopping.exception()  # A mailbox that was ended wants no checkpoint.

    try:
        with notices_to(emit if world.rank == 0 else lambda _: None):
            train(job, world, emit, should_stop)
    except Interrupted:
        emit(WorkersStopped())
        raise WorkersStopped from None  # Ray Train then takes the other workers down.
    except (UserError, OSError) as error:
        emit(error)
        raise


def _trainer(work: Callable[[], None], job: Job, share: Allocation, backend: BackendConfig | None) -> _Trainer:
    scratch = job.run.root / "ray"
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    return _Trainer(
        work,
        backend_config=backend or TorchConfig("nccl" if share.gpus else "gloo"),
        scaling_config=ray.train.ScalingConfig(
            num_workers=share.count, use_gpu=share.gpus > 0, resources_per_worker={"CPU": share.cpus, "GPU": share.gpus}
        ),
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex,  # Ray Train would resume one of the same name. The run's checkpoints do that here.
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            # It would retry a user's error too, and workers that cannot start for ever.
            failure_config=FailureConfig(max_failures=0, controller_failure_limit=0),
        ),
    )


def _kill_controllers() -> None:
    """Their workers end with them. Off the main thread, Ray Train gives no handle by which to abort a run."""
    worker: Any = ray._private.worker.global_worker
    for name, actor in ray._private.state.actors(job_id=worker.current_job_id).items():
        if actor["ActorClassName"] == "TrainController" and actor["State"] != "DEAD":
            worker.core_worker.kill_actor(ray.ActorID.from_hex(name), True)


def train_on_workers(job: Job, share: Allocation, emit: Emit, backend: BackendConfig | None) -> None:
    """One attempt. However it ends, the workers' resources are free afterwards."""
    mailbox, classes = new_mailbox(), dict(passed_classes)
    trainer = _trainer(lambda: _work(job, mailbox, share, classes), job, share, backend)
    leaving = threading.Event()

    def fit() -> None:
        outcome = None
        try:
            trainer.fit()
        except Exception as error:
            outcome = WorkersLost(str(error))
        if not leaving.is_set():
            mailbox.post.remote(outcome)

    # In a thread, Ray Train leaves Ctrl-C to us.
    thread = threading.Thread(target=fit, daemon=True)
    thread.start()
    try:
        while (event := ray.get(mailbox.take.remote())) is not None:
            if isinstance(event, Exception):
                raise event
            if isinstance(event, Notice):
                notify(event)
            else:
                emit(event)
    except KeyboardInterrupt:
        stop_all_training()
        leaving.set()
        while thread.is_alive():  # Workers that are starting or compiling must not hold the command up.
            _kill_controllers()
            thread.join(0.5)
        raise
    finally:
        leaving.set()
        # The first worker fails at its next event, and Ray Train then takes its group down in good order.
        ray.kill(mailbox)
        # On Ctrl-C too: a thread that is still inside Ray when it shuts down ends the process with no clean-up.
        thread.join()
        with contextlib.suppress(OSError):
            (job.run.root / "ray").remove()
