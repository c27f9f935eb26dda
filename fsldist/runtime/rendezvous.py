"""On a private Ray, workers find each other through a file. Torch's TCP store would listen on every interface."""

import uuid
from dataclasses import dataclass
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


class _FileBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see its peers' GPUs.

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        store, size = f"file://{backend_config.folder}/{uuid.uuid4().hex}", len(worker_group)

        def join(rank: int) -> None:
            dist.init_process_group(backend, store, world_size=size, rank=rank)

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])


@dataclass
class FileRendezvous(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend
