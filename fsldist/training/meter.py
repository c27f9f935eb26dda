"""The speed of training, between one log line and the next."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch
from torch.utils.flop_counter import FlopCounterMode

from fsldist.models.architecture import Architecture
from fsldist.models.backbone import build_backbones

Item = TypeVar("Item")


def forward_flops(networks: Iterable[Architecture], size: int) -> int:
    """Of one view through every backbone."""
    with torch.device("meta"):
        backbones = build_backbones({str(n): network for n, network in enumerate(networks)}).eval()
        with FlopCounterMode(display=False) as counter:
            for backbone in backbones.values():
                backbone(torch.empty(1, 3, size, size))
    return counter.get_total_flops()


class Meter:
    def __init__(self, images_per_step: int, flops_per_image: int) -> None:
        self.images_per_step, self.flops_per_image = images_per_step, flops_per_image
        self.since, self.waited = time.perf_counter(), 0.0

    def waiting_for(self, items: Iterable[Item]) -> Iterator[Item]:
        asked = time.perf_counter()
        for item in items:
            self.waited += time.perf_counter() - asked
            yield item
            asked = time.perf_counter()

    def read(self, steps: int) -> dict[str, list[float]]:
        now = time.perf_counter()
        seconds, waited = now - self.since, self.waited
        self.since, self.waited = now, 0.0
        rate = steps * self.images_per_step / seconds
        return {
            "speed/images_per_second": [rate],
            "speed/tflop_per_second": [rate * self.flops_per_image / 1e12],
            "speed/data_wait_percent": [100 * waited / seconds],
        }
