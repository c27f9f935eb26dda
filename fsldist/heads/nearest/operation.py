"""For each query descriptor and class, the sum of its k largest products with that class's descriptors.

The products are never held as a whole, and the backward pass touches only the chosen pairs. Shapes do
not depend on what is kept, and nothing waits for the device, so the operation can be compiled and captured.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsldist.heads.nearest import choice


class Bank(NamedTuple):
    """Support descriptors, sorted by class. Those that were dropped come after the last class."""

    descriptors: Tensor
    """[episodes, descriptors, channels]."""
    bounds: Tensor
    """[episodes, ways + 1]: class n has the rows from bounds[n] up to bounds[n + 1], at least k of them."""


def sort_by_class(descriptors: Tensor, classes: Tensor, ways: int) -> Bank:
    """descriptors: [episodes, descriptors, channels]; classes: [episodes, descriptors], `ways` where dropped."""
    episodes, count, _ = descriptors.shape
    in_order, order = classes.sort(dim=1, stable=True)
    bounds = torch.searchsorted(in_order, torch.arange(ways + 1, device=classes.device).repeat(episodes, 1))
    rows = order + count * torch.arange(episodes, device=classes.device)[:, None]
    return Bank(descriptors.flatten(0, 1).index_select(0, rows.flatten()).view_as(descriptors), bounds)


def nearest_sums(query: Tensor, kept: Tensor, bank: Bank, k: int) -> Tensor:
    """query: [episodes, rows, channels]; kept: [episodes, rows]. Returns [episodes, rows, ways], 0 where dropped."""
    needs_gradient = torch.is_grad_enabled() and (query.requires_grad or bank.descriptors.requires_grad)
    return torch.ops.fsldist.nearest_search(query.contiguous(), kept.contiguous(), *bank, k, needs_gradient)[0]


def _outputs(
    query: Tensor, kept: Tensor, support: Tensor, bounds: Tensor, k: int, remember: bool
) -> tuple[Tensor, Tensor]:
    shape = (*kept.shape, bounds.shape[1] - 1)
    return query.new_zeros(shape), query.new_zeros((*shape, k if remember else 0), dtype=torch.int32)


def _search(
    query: Tensor, kept: Tensor, support: Tensor, bounds: Tensor, k: int, remember: bool
) -> tuple[Tensor, Tensor]:
    """The sums and, with `remember`, the chosen support rows [episodes, rows, ways, k]."""
    sums, chosen = _outputs(query, kept, support, bounds, k, remember)
    rows = (~kept).byte().argsort(dim=1, stable=True)  # The kept come first, and the kernels stop after them.
    choice.kernels(query, k).search(
        query.contiguous(), rows, kept.sum(dim=1), support.contiguous(), bounds, k, sums, chosen
    )
    return sums, chosen


def _gradient_outputs(
    upstream: Tensor, query: Tensor, kept: Tensor, support: Tensor, chosen: Tensor
) -> tuple[Tensor, Tensor]:
    return query.new_zeros(query.shape), support.new_zeros(support.shape)


def _gradients(upstream: Tensor, query: Tensor, kept: Tensor, support: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    to_query, to_support = _gradient_outputs(upstream, query, kept, support, chosen)
    inputs = (tensor.contiguous() for tensor in (upstream, query, kept, support, chosen))
    choice.kernels(query, chosen.shape[3]).add_gradients(*inputs, to_query, to_support)
    return to_query, to_support


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], output[1])


def _backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    to_query, to_support = torch.ops.fsldist.nearest_gradients(upstream, *ctx.saved_tensors)
    return to_query, None, to_support, None, None, None


def _register(name: str, operation: Callable[..., Any], shapes: Callable[..., Any]) -> None:
    # Not `custom_op`, whose first call imports torch's compiler: over a second for each command.
    torch.library.define(name, torch.library.infer_schema(operation, mutates_args=()))
    torch.library.impl(name, "default", operation)
    torch.library.register_fake(name, shapes)


_register("fsldist::nearest_search", _search, _outputs)
_register("fsldist::nearest_gradients", _gradients, _gradient_outputs)
torch.library.register_autograd("fsldist::nearest_search", _backward, setup_context=_save)
