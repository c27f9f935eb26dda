"""The tensors, and what becomes of each operation on them."""

import contextlib
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
CPU = torch.device("cpu")
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# Their results, or the shapes of those, are needed on the host.
WAITING = {
    aten._local_scalar_dense, aten.equal, aten.allclose, aten.nonzero, aten.masked_select, aten.bincount, aten.histc,
    aten._unique2, aten.unique_consecutive, aten.unique_dim, aten._linalg_check_errors, aten.cholesky_inverse,
    aten._linalg_eigh, aten._linalg_svd,
}  # fmt: skip
WHOLE_UNDER_INFERENCE_MODE = {aten.to, aten.item, aten.is_nonzero}


@dataclass
class Tape:
    operations: list = field(default_factory=list)
    overwritten: list = field(default_factory=list)
    """Each tensor with what it held, since a capture must change nothing."""


@dataclass
class Card:
    current: int = 0
    launches: Counter = field(default_factory=Counter)
    """What the host has sent. A replay is one."""
    tape: Tape | None = None
    refuses_waits: bool = False
    under_way: list = field(default_factory=list)
    """Copies to the host that have not arrived: each target, with its value."""
    largest_tensor: float = float("inf")
    """In bytes. Past it, memory runs out."""


card = Card()


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, value, device):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, value.shape, value.stride(), value.storage_offset(), dtype=value.dtype, device=device
        )
        tensor.value = value
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"GpuTensor({self.value}, {self.device})"


class Mode(TorchDispatchMode):
    """Sees also the operations that make a tensor from nothing."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation.overloadpacket in WHOLE_UNDER_INFERENCE_MODE:
            with self:
                return operation._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if operation.namespace == "fsldist" and args[0].is_cuda:  # Our own code, which must meet the same checks.
            with self:
                return OUR_OPERATIONS[operation.name()](*args)
        return _dispatch(operation, args, kwargs)


OUR_OPERATIONS = {}


def mapped(function, tree):
    if isinstance(tree, torch.Tensor):
        return function(tree)
    if isinstance(tree, list | tuple):
        return type(tree)([mapped(function, branch) for branch in tree])
    if isinstance(tree, dict):
        return {key: mapped(function, branch) for key, branch in tree.items()}
    return tree


def tensors_in(tree):
    found = []
    mapped(found.append, tree)
    return found


def values_of(tree):
    return mapped(lambda tensor: tensor.value if isinstance(tensor, GpuTensor) else tensor, tree)


def wait(reason, arriving=None):
    """The host waits for the device, and so for the copies under way: all, or those of an event."""
    if card.tape or card.refuses_waits:
        raise RuntimeError(f"{reason} waits for the device")
    for copy in list(card.under_way) if arriving is None else arriving:
        if any(copy is other for other in card.under_way):
            card.under_way[:] = [other for other in card.under_way if other is not copy]
            target, value = copy
            target.copy_(value)


@contextlib.contextmanager
def refusing_waits():
    before, card.refuses_waits = card.refuses_waits, True
    try:
        yield
    finally:
        card.refuses_waits = before


def launch(name, function, args, kwargs=None, written=()):
    """Runs a kernel on plain values and, within a capture, records it."""
    kwargs = kwargs or {}
    if card.tape:
        card.tape.overwritten += [(tensor, tensor.clone()) for tensor in written]
    output = function(*args, **kwargs)
    if card.tape:
        card.tape.operations.append((function, args, kwargs, output))
    else:
        card.launches[name] += 1
    return output


def _dispatch(operation, args, kwargs):
    kind = operation.overloadpacket
    if kind is aten._has_compatible_shallow_copy_type:
        return False
    tensors, asked = tensors_in((args, kwargs)), kwargs.get("device")
    devices = {tensor.device for tensor in tensors if isinstance(tensor, GpuTensor)}
    if not devices and not (asked and asked.type == "cuda"):
        return operation(*args, **kwargs)
    if asked and asked.type == "cuda" and asked.index is None:
        asked = torch.device("cuda", card.current)
    device = asked or next(iter(devices))
    is_late = _check(operation, args, kwargs, tensors, devices, device)

    plain_args, plain_kwargs = values_of((args, kwargs | {"device": CPU} if asked else kwargs))
    if operation.is_view or kind is aten._unsafe_view or "empty" in kind.__name__:
        output = operation(*plain_args, **plain_kwargs)
    else:
        written = _written(operation, plain_args, plain_kwargs) if card.tape else []
        kernel = _summing_in_fp32(operation) if kind in (aten.convolution, aten.convolution_backward) else operation
        output = launch(kind.__name__, kernel, plain_args, plain_kwargs, written)
    if is_late:
        card.under_way.append((output, output.clone()))
        output.fill_(torch.nan if output.is_floating_point() else 99)

    given = {id(values_of(tensor)): tensor for tensor in tensors} if operation._schema.is_mutable else {}

    def wrapped(value):
        if id(value) in given or device.type != "cuda":
            return given.get(id(value), value)
        if operation.is_view:  # Autograd wants a view to be of its base's kind.
            with torch.inference_mode(args[0].is_inference()):
                return GpuTensor(value, device)
        if value.nbytes > card.largest_tensor:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {value.nbytes} bytes.")
        return GpuTensor(value, device)

    return mapped(wrapped, output)


def _summing_in_fp32(operation):
    """As tensor cores do. A processor that has no bf16 would take ten times as long over it."""

    def kernel(*args):
        if args[0].dtype != torch.bfloat16:
            return operation(*args)
        return mapped(torch.Tensor.bfloat16, operation(*mapped(torch.Tensor.float, args)))

    return kernel


def _written(operation, args, kwargs):
    parameters = operation._schema.arguments
    given = dict(zip([parameter.name for parameter in parameters], args, strict=False)) | kwargs
    # BatchNorm's schema does not own up to changing the running statistics.
    changed = [p.name for p in parameters if (p.alias_info and p.alias_info.is_write) or p.name.startswith("running_")]
    return tensors_in([given.get(name) for name in changed])


def _check(operation, args, kwargs, tensors, devices, device):
    """Raises where CUDA would. Returns whether this is a copy to the host that does not wait."""
    kind = operation.overloadpacket
    if kind in (aten._to_copy, aten.copy_):
        source, target = (args[1], args[0].device) if kind is aten.copy_ else (args[0], device)
        if source.device.type == target.type:
            return False
        goes_on = kwargs.get("non_blocking") or args[2:] == (True,)
        if not goes_on or not (source.is_cuda or getattr(source, "pinned", False)):
            wait(f"A copy from {source.device} to {target}")
        return bool(goes_on) and source.is_cuda
    on_host = [tensor for tensor in tensors if not isinstance(tensor, GpuTensor) and tensor.ndim]
    if kind in INDEXING and isinstance(args[0], GpuTensor):
        indices = tensors_in(args[1])
        if on_host or any(index.dtype == torch.bool for index in indices):
            wait(f"{operation} with a mask, or with indices from the host,")
    elif len(devices) > 1 or (devices and on_host):
        raise RuntimeError(f"{operation}: expected all tensors to be on the same device: {[t.device for t in tensors]}")
    if kind in WAITING or (operation is aten.repeat_interleave.Tensor and kwargs.get("output_size") is None):
        wait(operation)
    return False


class Graph:
    def replay(self):
        # A real replay first sends the random generator's seed and offset.
        card.launches.update({"replay": 1, "generator state": 2})
        with torch.utils._python_dispatch._disable_current_modes(), torch.no_grad():
            for function, args, kwargs, output in self.tape.operations:
                for old, new in zip(tensors_in(output), tensors_in(function(*args, **kwargs)), strict=True):
                    if old is not new:
                        old.copy_(new)


@contextlib.contextmanager
def capture(graph, pool=None, stream=None, capture_error_mode=None):
    graph.tape = card.tape = Tape()
    try:
        yield
    finally:
        card.tape = None
        for tensor, before in reversed(graph.tape.overwritten):
            tensor.copy_(before)
        graph.tape.overwritten.clear()
