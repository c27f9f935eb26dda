"""The training loop under Ray Train: one process a worker, joined by DDP."""

import logging
import threading
import uuid
from pathlib import Path
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray.train.torch import TorchTrainer
from ray.train.v2.api.config import FailureConfig
from ray.util.queue import Queue

from fsldist.common.errors import UserError
from fsldist.runtime.rendezvous import FileRendezvous
from fsldist.runtime.resources import Share
from fsldist.training.events import Emit
from fsldist.training.loop import Job, train
from fsldist.training.world import World


def _work(config: dict[str, Any]) -> None:
    context = ray.train.get_context()
    size = context.get_world_size()
    # One worker needs no DDP, and can then use CUDA graphs.
    world = World(ray.train.torch.get_device(), context.get_world_rank(), size, distributed=size > 1)
    if world.device.type == "cuda":
        torch.cuda.set_device(world.device)
    torch.set_num_threads(config["threads"])
    queue = config["queue"]
    try:
        train(config["job"], world, queue.put)
    except (UserError, OSError) as error:
        queue.put(error)
        raise


def train_on_workers(job: Job, share: Share, emit: Emit, private_folder: Path | None) -> None:
    """Events travel through a queue: `ray.train.report` would block every worker for each one."""
    queue = Queue(actor_options={"num_cpus": 0})
    # Ray Train would resume any run of the same name by itself. The run's own checkpoints do that here.
    scratch = job.run.root / "ray"
    trainer = TorchTrainer(
        _work,
        train_loop_config={"job": job, "queue": queue, "threads": max(1, share.cpus)},
        torch_config=FileRendezvous(folder=str(private_folder)) if private_folder else None,
        scaling_config=ray.train.ScalingConfig(
            num_workers=share.count, use_gpu=share.gpus > 0, resources_per_worker={"CPU": share.cpus, "GPU": share.gpus}
        ),
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex,
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            failure_config=FailureConfig(controller_failure_limit=3),
        ),
    )
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)

    def fit() -> None:
        try:
            trainer.fit()
            queue.put(None)
        except Exception as error:
            if ray.is_initialized():
                queue.put(RuntimeError(str(error)))

    # In a thread, Ray Train leaves Ctrl-C to us. Its workers end when this process leaves the cluster.
    threading.Thread(target=fit, daemon=True).start()
    while (event := queue.get()) is not None:
        if isinstance(event, Exception):
            raise event
        emit(event)
    queue.shutdown(force=True)
    scratch.remove()
