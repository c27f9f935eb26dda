"""Holds a faster pass or update against the eager one, on the run's first group. It leaves no trace in the run."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from fsldist.training.feed import Group
from fsldist.training.step import Stepper, restoring

NUDGES = (1 + 2**-8, 1 - 2**-8)
"""Changes of colour by about one rounding of bf16."""
NOISE_FACTOR = 3
TOLERANCE = 0.05
TRIAL_LR = 1e-3

Stage = Callable[[], None]
Named = dict[str, Tensor]


class Disagreement(Exception):
    pass


class Proof:
    """Fused kernels round otherwise than eager ones, and a deep network's gradient magnifies that, most of all in
    bf16. How far is measured, by eager passes on images that differ about as much as rounding does."""

    def __init__(self, stepper: Stepper) -> None:
        self.stepper, self.eager_pass, first = stepper, stepper.run_pass, stepper.first_group
        self.expected = self._results(self.eager_pass, first)
        deviations = []
        for factor in NUDGES:
            augmentation = first.augmentation.clone()
            augmentation[:, 4:] *= factor
            nudged = self._results(self.eager_pass, first._replace(augmentation=augmentation))
            deviations.append(list(map(_deviations, nudged, self.expected)))
        self.noise = list(map(torch.maximum, *deviations))

    def proven_pass(self, make: Callable[[], Stage]) -> Stage:
        """What `make` returns. It is made on another group, so that whatever it kept of that one shows."""
        with self.no_trace():
            self.stepper.load(self.stepper.feed.last_group())
            fast = make()
            fast()  # Compiling draws random numbers of its own.
        results = self._results(fast, self.stepper.first_group)
        for found, expected, noise in zip(results, self.expected, self.noise, strict=True):
            _compare(found, expected, noise)
        return fast

    def proven_update(self, make: Callable[[], Stage]) -> Stage:
        """What `make` returns. It is made with another learning rate and another gradient than it is tried with."""
        with self.no_trace():
            self.stepper.optimizer.lr.fill_(0)
            fast = make()
        expected = self._changes(self.stepper.update_from_bucket)
        _compare(self._changes(fast), expected, noise=0.0)
        return fast

    @contextmanager
    def no_trace(self) -> Iterator[None]:
        stepper = self.stepper
        state = [*stepper.weights.values(), *stepper.optimizer.state.values(), *stepper.method.buffers()]
        with restoring([*state, stepper.bucket.values, stepper.logged_sum]):
            yield

    def _results(self, run_pass: Stage, group: Group) -> tuple[Named, Named, Named]:
        """Of three kinds, each with a scale of its own."""
        stepper = self.stepper
        with self.no_trace():
            stepper.load(group)
            run_pass()
            return (
                {"the loss": stepper.logged[0].clone()},
                {f"the gradient of {name}": gradient.clone() for name, gradient in stepper.gradients.items()},
                {f"running statistic {n}": statistic.clone() for n, statistic in enumerate(stepper.next_statistics)},
            )

    def _changes(self, run_update: Stage) -> Named:
        """Over two steps, since the second shows what the first left in the optimiser."""
        stepper = self.stepper
        _, gradients, _ = self.expected
        with self.no_trace():
            stepper.optimizer.lr.fill_(TRIAL_LR)
            for _ in range(2):
                torch._foreach_copy_(list(stepper.gradients.values()), list(gradients.values()))
                run_update()
            after = {name: weight.detach().clone() for name, weight in stepper.weights.items()}
        return {f"the update of {name}": after[name] - weight.detach() for name, weight in stepper.weights.items()}


def _sizes(tensors: Iterable[Tensor]) -> Tensor:
    return torch.tensor([float(tensor.norm()) for tensor in tensors])


def _deviations(found: Named, expected: Named) -> Tensor:
    """How far each tensor is off and, last, their size in all, which rounding hardly changes."""
    of_size = _sizes(found.values()).norm() - _sizes(expected.values()).norm()
    return torch.cat([_sizes(found[name] - expected[name] for name in expected), of_size.abs()[None]])


def _compare(found: Named, expected: Named, noise: Tensor | float) -> None:
    if not expected:
        return
    sizes = _sizes(expected.values())
    # Some gradients are nothing but rounding, so each tensor also has a share of the others' size.
    scales = torch.cat([sizes + sizes.square().mean().sqrt(), sizes.norm()[None]])
    allowed = NOISE_FACTOR * noise + TOLERANCE * scales
    names = [*expected, f"the size of {next(iter(expected))} and its like"]
    for name, deviation, most in zip(names, _deviations(found, expected).tolist(), allowed.tolist(), strict=True):
        # Where eager itself is not finite, the loop says so.
        if math.isfinite(most) and not deviation <= most:
            raise Disagreement(f"{name} is {deviation:.3g} away from eager's, where rounding explains {most:.3g}")
