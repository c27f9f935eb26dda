"""How the workers of a private Ray meet. Ray Train's controller loads this file, so it must not import torch."""

import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig


def _join(backend: str, store: str, size: int, rank: int) -> None:
    import torch.distributed

    torch.distributed.init_process_group(backend, store, world_size=size, rank=rank)


class _FileBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see its peers' GPUs.

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        store, size = f"file://{backend_config.folder}/{uuid.uuid4().hex}", len(worker_group)
        ray.get([worker_group.execute_single_async(rank, _join, backend, store, size, rank) for rank in range(size)])


@dataclass
class FileRendezvous(BackendConfig):
    """Through a file. Torch's TCP store would listen on every interface."""

    folder: str

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend
