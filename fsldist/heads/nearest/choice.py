"""Which kernels search a device's descriptors. Triton's are first held against plain torch, at each width and k."""

import functools
import importlib
from types import ModuleType

import torch
from torch import Tensor

from fsldist.common.memory import is_out_of_memory
from fsldist.common.notices import Notice, cause_of, notify
from fsldist.heads.nearest import plain

_triton_faults: list[str] = []


def triton_fault() -> str | None:
    """Why this process does without Triton, if it does."""
    return _triton_faults[0] if _triton_faults else None


def give_up_triton(fault: str) -> None:
    _triton_faults.append(fault)
    notify(Notice("Triton", f"The work goes on more slowly, without Triton's kernels, which fail here. {fault}"))


def kernels(query: Tensor, k: int) -> ModuleType:
    if not query.is_cuda:
        return _module("cpu")
    if query.dtype != torch.float32:
        return plain
    if not triton_fault():
        try:
            _prove_triton(query.device, query.shape[2], k)
        except Exception as error:  # Such as no C compiler, no Python.h, or a card that Triton does not know.
            if is_out_of_memory(error):
                raise
            give_up_triton(cause_of(error))
    return plain if triton_fault() else _module("cuda")


def _module(name: str) -> ModuleType:
    """Late, so that Numba and Triton are each imported only where they run."""
    return importlib.import_module(f"fsldist.heads.nearest.{name}")


@functools.cache
def _prove_triton(device: torch.device, width: int, k: int) -> None:
    """On two classes, the second of more than one tile. It waits for the device, so a step's first pass calls it."""
    triton, rows, generator = _module("cuda"), 70, torch.Generator().manual_seed(0)
    query, support, upstream = (
        torch.randn(shape, generator=generator).to(device)
        for shape in ((1, rows, width), (1, 2 * k + rows, width), (1, rows, 2))
    )
    order, kept = torch.arange(rows, device=device)[None], torch.ones(1, rows, dtype=torch.bool, device=device)
    bounds = torch.tensor([[0, k, 2 * k + rows]]).to(device)
    chosen = torch.zeros(1, rows, 2, k, dtype=torch.int32, device=device)

    def sums_of(module: ModuleType) -> Tensor:
        module.search(query, order, kept.sum(dim=1), support, bounds, k, sums := torch.zeros_like(upstream), chosen)
        return sums

    def gradients_of(module: ModuleType) -> Tensor:
        to_query, to_support = torch.zeros_like(query), torch.zeros_like(support)
        module.add_gradients(upstream, query, kept, support, chosen, to_query, to_support)
        return torch.cat([to_query, to_support], dim=1)

    for name, work in (("sums", sums_of), ("gradients", gradients_of)):
        expected, found = work(plain), work(triton)
        # Loose enough for a program that lets torch's own products use TF32.
        if not (found - expected).norm() <= 5e-3 * expected.norm():
            raise ArithmeticError(f"their {name} are not those of plain torch")
