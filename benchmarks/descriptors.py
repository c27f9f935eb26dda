"""The local-descriptor heads against the faster of two plain forms, on one 5-way episode of 75 queries."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from benchmarks.baselines import looped_dn4, whole_tensor_dn4
from benchmarks.measuring import Row, peak_megabytes, seconds
from benchmarks.setting import Setting
from fsldist.common.hardware import default_device
from fsldist.heads import DN4, WATF

WAYS, QUERIES = 5, 75
BUDGET = 0.1 if torch.cuda.is_available() else 1
"""Seconds for each timing."""
SHAPES = {"Conv-4": (441, 64), "ResNet-12": (25, 640)}


def descriptors(setting: Setting) -> Iterator[Row]:
    for backbone, shape in SHAPES.items():
        for shots in (5, 1):
            yield from _episode(
                f"{backbone} {shots}-shot", shots, shape, with_memory=(backbone, shots) == ("Conv-4", 5)
            )


def _episode(name: str, shots: int, shape: tuple[int, int], with_memory: bool) -> Iterator[Row]:
    torch.manual_seed(0)
    device = default_device()
    support, query = (torch.randn(count, *shape, device=device).requires_grad_() for count in (WAYS * shots, QUERIES))
    labels = torch.arange(WAYS, device=device).repeat_interleave(shots)[None]
    ways: dict[str, Callable[[], Tensor]] = {
        "whole": lambda: whole_tensor_dn4(support, query, WAYS),
        "looped": lambda: looped_dn4(support, query, WAYS),
        "WATF": lambda: WATF()(support[None], labels, query[None], WAYS)[0],
        "DN4": lambda: DN4()(support[None], labels, query[None], WAYS)[0],
    }
    with torch.no_grad():
        for form in ("whole", "looped"):
            torch.testing.assert_close(ways["DN4"](), ways[form](), rtol=1e-4, atol=1e-4)

    def scoring(way: str) -> Callable[[], object]:
        return torch.no_grad()(ways[way])

    def training(way: str) -> Callable[[], object]:
        return lambda: torch.autograd.grad(ways[way]().logsumexp(dim=1).sum(), (support, query))

    for task, work in (("scoring", scoring), ("forward and backward", training)):
        plain, form = min((1000 * seconds(work(form), BUDGET), form) for form in ("whole", "looped"))
        for head in ("WATF", "DN4"):
            yield Row(
                f"{head}, {name}, {task}", plain, 1000 * seconds(work(head), BUDGET), "ms", f"the baseline is {form}"
            )
        if with_memory:
            yield Row(
                f"WATF, {name}, {task}, peak memory", peak_megabytes(work(form)), peak_megabytes(work("WATF")), "MB"
            )
