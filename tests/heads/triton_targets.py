"""A program that takes our launch code through Triton's compiler for each card, with no GPU, and prints JSON."""

import json
import sys
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from fsldist.heads.nearest import choice, cuda, operation

found = []


class Driver:
    """Triton keeps its kernels by device, so each card is one."""

    def __init__(self, card):
        self.get_current_device = lambda: card
        self.get_current_stream = lambda _: 0
        self.get_current_target = lambda: GPUTarget("cuda", card, 32)


def compile_instead(kernel, grid):
    def launch(*arguments, **constants):
        compiled = kernel.warmup(*arguments, grid=grid, **constants)
        found.append(
            {
                "card": triton.runtime.driver.active.get_current_device(),
                "kernel": compiled.name,
                "width": constants["WIDTH"],
                "shared": compiled.metadata.shared,
                "has_binary": bool(compiled.asm["cubin"]),
                "uses_tensor_cores": "mma" in compiled.asm["ptx"],
            }
        )

    return launch


with mock.patch.object(triton.JITFunction, "__getitem__", compile_instead), mock.patch.object(choice, "kernels") as of:
    of.return_value = cuda
    for card in map(int, sys.argv[1:]):
        triton.runtime.driver.set_active(Driver(card))
        for width, k in ((64, 3), (640, 7)):
            query, support = (torch.zeros(1, rows, width, requires_grad=True) for rows in (75 * 441, 25 * 441))
            bank = operation.Bank(support, torch.arange(6)[None] * 5 * 441)
            operation.nearest_sums(query, torch.ones(query.shape[:2], dtype=torch.bool), bank, k).sum().backward()
print(json.dumps(found))
