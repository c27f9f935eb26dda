"""How many steps fit into a run's `minutes`."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence

import torch

from fsldist.training.step import Stepper

TRIAL_STEPS = 100_000
"""The length of the run that is pretended. Nothing of it is kept."""
WARM_UP_STEPS = 2
SHARE_FOR_TIMING = 0.01
MOST_SECONDS = 20


def steps_in(minutes: float, stepper: Stepper, sizes: Sequence[int], speed_up: Callable[[int], None]) -> int:
    """Every rank must ask. sizes: of the equal parts of the run. speed_up: is told how many steps a part may have."""
    steps = stepper.feed.from_step(0)

    def seconds_each(count: int) -> float:
        began = time.perf_counter()
        for groups in itertools.islice(steps, count):
            stepper.step(groups, 0.0)
        if stepper.world.device.type == "cuda":
            torch.cuda.synchronize()
        return stepper.world.of_any_rank((time.perf_counter() - began) / count)

    by_size, budget = {}, min(60 * minutes * SHARE_FOR_TIMING, MOST_SECONDS) / len(set(sizes))
    for size in dict.fromkeys(sizes):
        stepper.resize(size)
        seconds_each(WARM_UP_STEPS)
        speed_up(round(60 * minutes / len(sizes) / seconds_each(1)))
        by_size[size] = seconds_each(max(WARM_UP_STEPS, round(budget / seconds_each(1))))
    return max(1, round(60 * minutes / statistics.mean(by_size[size] for size in sizes)))
