"""One step: the mean gradient of its groups, however they are shared among workers, and the update.

It has three stages. A pass takes one group forward and backward, into the bucket. DDP averages the bucket. The update
takes it from there into the weights. The pass and the update work on fixed memory and never wait for the device, so
`fast_path.py` can replace each with a CUDA graph.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from fsldist.common.hardware import autocast, uses_bf16
from fsldist.data.augment import Pixels
from fsldist.methods import Method
from fsldist.settings.recipe import Recipe
from fsldist.training.bucket import Bucket
from fsldist.training.feed import Feed, Group
from fsldist.training.optimizer import Optimizer
from fsldist.training.world import World

STATISTICS = ("running_mean", "running_var")

Losses = Callable[[Tensor, Tensor, Tensor, Tensor], dict[str, Tensor]]


class Stepper:
    def __init__(self, method: Method, feed: Feed, recipe: Recipe, world: World) -> None:
        """`method` is on the device already."""
        assert recipe.groups_per_step
        self.method, self.feed, self.world = method, feed, world
        self.bf16 = uses_bf16(world.device, recipe.precision)
        self.pixels = Pixels(feed.size).to(world.device)
        self.weights: dict[str, Tensor] = {name: p for name, p in method.named_parameters() if p.requires_grad}
        # Those of a frozen layer are left out, or averaging them would add up rounding errors.
        buffers = (each for module in method.modules() if module.training for each in module.named_buffers("", False))
        self.statistics = [buffer for name, buffer in buffers if name.endswith(STATISTICS)]
        # DDP averages over workers, and the step is an average over groups.
        self.scale = world.size / recipe.groups_per_step
        self.accumulates = len(feed.own_groups(0)) > 1
        on_cuda = world.device.type == "cuda"
        self.generator = torch.cuda.default_generators[world.device.index] if on_cuda else torch.default_generator

        # A trial pass shows what is logged, and which weights the loss uses.
        self.first_group = feed.group(0)
        self.inputs = [torch.empty_like(tensor, device=world.device) for tensor in self.first_group.tensors]
        self.load(self.first_group)
        with restoring(list(method.buffers())):
            logged = self._forward_backward(self.losses)
        self.logged_sizes = {name: value.numel() for name, value in logged.items()}
        self.logged_sum = torch.zeros(sum(self.logged_sizes.values()), device=world.device)
        unused = {name for name, weight in self.weights.items() if weight.grad is None}

        self.bucket = Bucket([*self.weights.values(), *self.statistics, self.logged_sum], world)
        self.gradients = dict(zip(self.weights, self.bucket.parts, strict=False))
        self.next_statistics, self.logged = self.bucket.parts[len(self.weights) : -1], self.bucket.parts[-1]
        self.optimizer = Optimizer(self.weights, self.gradients, unused, recipe, method.parameter_groups(), self.bf16)
        self.resize(feed.size)

    def resize(self, size: int) -> None:
        """From now on the networks get images of this size, and the step is eager, since a graph has one shape."""
        self.pixels = Pixels(size).to(self.world.device)
        self.run_pass: Callable[[], None] = lambda: self.pass_into_bucket(self.losses)
        self.run_update: Callable[[], None] = self.update_from_bucket

    def step(self, groups: Sequence[Group], lr: float) -> None:
        self.accumulate(groups)
        self.optimizer.lr.fill_(lr)
        self.run_update()

    def accumulate(self, groups: Sequence[Group]) -> None:
        """Leaves in the bucket the means over all of the step's groups. These are this worker's."""
        for group in groups:
            self.load(group)
            self.run_pass()
        self.bucket.average()

    def load(self, group: Group) -> None:
        self.generator.manual_seed(group.seed)
        for target, tensor in zip(self.inputs, group.tensors, strict=True):
            # From pageable memory, a copy would make the host wait.
            target.copy_(tensor.pin_memory() if target.is_cuda else tensor, non_blocking=True)

    def losses(self, images: Tensor, augmentation: Tensor, labels: Tensor, progress: Tensor) -> dict[str, Tensor]:
        """What to log, with the loss first. This is what torch.compile is given."""
        inputs = self.pixels(self.feed.pixels_of(images), augmentation)
        with autocast(self.world.device, self.bf16):
            return self.method.losses(inputs, labels, progress)

    def pass_into_bucket(self, losses: Losses) -> None:
        # Each group updates BatchNorm's running statistics from the same start, and the updates are averaged.
        # So they too are the same on every worker, and for any number of workers.
        with restoring(self.statistics):
            logged = torch.cat([value.flatten() for value in self._forward_backward(losses).values()])
            measured = torch._foreach_mul([*self.statistics, logged], self.scale)
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in self.weights.values()]
        write = torch._foreach_add_ if self.accumulates else torch._foreach_copy_
        write(self.bucket.parts, [*gradients, *measured])
        self._drop_gradients()

    def update_from_bucket(self) -> None:
        self.optimizer.step()
        _copy(self.statistics, self.next_statistics)
        self.logged_sum += self.logged
        if self.accumulates:
            self.bucket.values.zero_()

    def _forward_backward(self, losses: Losses) -> dict[str, Tensor]:
        self._drop_gradients()
        logged = losses(*self.inputs)
        (logged["train/loss"] * self.scale).backward()
        return {name: value.detach() for name, value in logged.items()}

    def _drop_gradients(self) -> None:
        for weight in self.weights.values():
            weight.grad = None


@contextmanager
def restoring(tensors: list[Tensor]) -> Iterator[None]:
    """Whatever the block does to the tensors is undone."""
    before = list(map(torch.empty_like, tensors))
    _copy(before, tensors)
    try:
        yield
    finally:
        _copy(tensors, before)


@torch.no_grad()
def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:  # A transformer has no running statistics.
        torch._foreach_copy_(targets, sources)
