"""One step: the mean gradient of its groups, however they are shared among workers."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fsldist.common.hardware import autocast, uses_bf16
from fsldist.data.augment import Pixels
from fsldist.training.config import Recipe
from fsldist.training.cuda_graph import CudaGraph
from fsldist.training.feed import Group
from fsldist.training.objective import Objective
from fsldist.training.optimizer import Updater
from fsldist.training.world import World

STATISTICS = ("running_mean", "running_var")


class Stepper:
    def __init__(self, objective: Objective, size: int, recipe: Recipe, world: World, eager: bool) -> None:
        """`objective` is on the device already. `eager` turns off compiling and CUDA graphs."""
        assert recipe.groups_per_step
        self.objective, self.world, self.groups_per_step = objective, world, recipe.groups_per_step
        self.updater = Updater(objective, recipe)
        self.bf16 = uses_bf16(world.device, recipe.precision)
        self.pixels = Pixels(size).to(world.device)
        self.running_statistics = [b for name, b in objective.named_buffers() if name.endswith(STATISTICS)]
        self.logged_sizes: dict[str, int] = {}

        on_cuda = world.device.type == "cuda"
        self.generator = torch.cuda.default_generators[world.device.index] if on_cuda else torch.default_generator
        self.model: nn.Module = objective
        if world.distributed:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Renamed in torch 2.13.
                self.model = DistributedDataParallel(
                    objective,
                    broadcast_buffers=False,
                    gradient_as_bucket_view=True,
                    find_unused_parameters=not objective.uses_every_weight,
                )
        # On the CPU, compiled steps are no faster: convolution is nearly all of the time.
        if on_cuda and not eager:
            torch.backends.cudnn.benchmark = True
            self.pixels.compile(dynamic=False)
            objective.compile(dynamic=False)
        self.use_graph = on_cuda and not eager and not world.distributed and objective.capturable
        self.run_group: Callable[..., Tensor] = self._forward_backward

    def warm_up(self, group: Group) -> None:
        """Does what a first pass does and later ones do not, and leaves no trace of it.

        DDP reorders its buckets after one pass, and with them its sums. A resumed run would else differ.
        """
        buffers = list(self.objective.buffers())
        saved = [buffer.clone() for buffer in buffers]

        def reset() -> None:
            _copy(buffers, saved)
            # A graph that is captured with no gradients in place overwrites them, and one with them adds.
            self.updater.clear(to_none=self.groups_per_step == 1)

        if self.use_graph:
            self.run_group = CudaGraph(self._forward_backward, group[:4], reset)
        else:
            self._forward_backward(*group[:4])
            reset()

    def accumulate(self, groups: Sequence[Group]) -> Tensor:
        """Leaves the step's gradient in the parameters. Returns the logged values, averaged over its groups."""
        if self.groups_per_step == 1:
            if not self.use_graph:
                self.updater.clear(to_none=True)
            self.generator.manual_seed(groups[0].seed)
            return self.run_group(*groups[0][:4])

        self.updater.clear(to_none=False)
        # Each group updates BatchNorm's running statistics from the same start, and the updates are
        # averaged. So they too are the same on every worker, and for any number of workers.
        start = torch.cat([groups[0].progress.new_empty(0), *self.running_statistics])  # A transformer has none.
        totals = []
        for number, group in enumerate(groups):
            if number:
                self._set_running_statistics(start)
            self.generator.manual_seed(group.seed)
            last = number == len(groups) - 1
            with (
                self.model.no_sync() if isinstance(self.model, DistributedDataParallel) and not last else nullcontext()
            ):
                totals.append(torch.cat([self.run_group(*group[:4]), *self.running_statistics]))
        total = torch.stack(totals).sum(dim=0)
        if self.world.distributed:
            dist.all_reduce(total)
        logged, statistics = (total / self.groups_per_step).tensor_split([len(total) - len(start)])
        self._set_running_statistics(statistics)
        return logged

    def step(self, groups: Sequence[Group], lr: float) -> Tensor:
        logged = self.accumulate(groups)
        # The update stays outside the graph, which would freeze the learning rate.
        self.updater.step(lr)
        return logged

    def named(self, logged: Tensor) -> dict[str, list[float]]:
        """Brings logged values to the host, which waits for the device."""
        parts = logged.cpu().split(list(self.logged_sizes.values()))
        return {name: part.tolist() for name, part in zip(self.logged_sizes, parts, strict=True)}

    def _forward_backward(self, images: Tensor, augmentation: Tensor, labels: Tensor, progress: Tensor) -> Tensor:
        inputs = self.pixels(images, augmentation)
        with autocast(self.world.device, self.bf16):
            loss, logged = self.model(inputs, labels, progress)
        # DDP averages over workers, and the step is an average over groups.
        (loss * (self.world.size / self.groups_per_step)).backward()
        logged = {"train/loss": loss, **logged}
        self.logged_sizes = {name: value.numel() for name, value in logged.items()}
        return torch.cat([value.detach().flatten() for value in logged.values()])

    def _set_running_statistics(self, flat: Tensor) -> None:
        _copy(self.running_statistics, flat.split([len(s) for s in self.running_statistics]))


def _copy(targets: list[Tensor], sources: Sequence[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, list(sources))
