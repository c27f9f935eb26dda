"""The speed of training, between one log line and the next."""

import time
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn


@torch.no_grad()
def _layers(backbones: nn.ModuleDict, size: int) -> list[tuple[int, int]]:
    """For one view, each convolution's or linear layer's number of outputs, and of products in each."""
    layers = []

    def count(layer: nn.Module, _: object, output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layers.append((output.numel(), layer.weight[0].numel()))

    with nn.modules.module.register_module_forward_hook(count):
        for backbone in backbones.eval().values():
            backbone(next(backbone.parameters()).new_zeros(1, 3, size, size))
    backbones.train()
    return layers


def forward_flops(backbones: nn.ModuleDict, size: int) -> int:
    """Of one view. Torch's own counter takes a second to import."""
    return sum(2 * outputs * products for outputs, products in _layers(backbones, size))


def least_training_bytes(backbones: nn.ModuleDict, size: int) -> int:
    """Of one view. The backward pass keeps each layer's output and that of its activation, at two bytes or more."""
    return sum(4 * outputs for outputs, _ in _layers(backbones, size))


class Meter:
    def __init__(self, images_per_step: int, flops_per_image: int) -> None:
        self.images_per_step, self.flops_per_image = images_per_step, flops_per_image
        self.restart()

    def restart(self) -> None:
        self.since, self.waited = time.perf_counter(), 0.0

    def waiting_for[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        asked = time.perf_counter()
        for item in items:
            self.waited += time.perf_counter() - asked
            yield item
            asked = time.perf_counter()

    def read(self, steps: int) -> dict[str, list[float]]:
        seconds, waited = time.perf_counter() - self.since, self.waited
        self.restart()
        rate = steps * self.images_per_step / seconds
        return {
            "speed/images_per_second": [rate],
            "speed/tflop_per_second": [rate * self.flops_per_image / 1e12],
            "speed/data_wait_percent": [100 * waited / seconds],
        }
