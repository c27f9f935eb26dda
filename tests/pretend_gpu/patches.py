"""Makes torch, Ray and our Triton launches believe in the pretend GPU."""

import contextlib
import os
import threading
from types import SimpleNamespace
from unittest import mock

import torch
import torch.distributed as dist
import torch.nn.functional as F

from tests.pretend_gpu import tensors
from tests.pretend_gpu.tensors import GpuTensor, card, values_of

MEMORY = 16 << 30


def apply(gpus_of_the_driver):
    import torch._dynamo  # Now, while it finds no GPU to ask about.

    torch._C._ensureCUDADeviceGuardSet()
    gpus_of_the_driver.value = 8
    _patch_cuda()
    _patch_kernels()
    _patch_distributed()
    _patch_ray()
    _enter_in_every_thread()


def _device_count():
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return int(os.environ.get("PRETEND_GPUS", 1)) if visible is None else len(list(filter(None, visible.split(","))))


class Event:
    def record(self):
        self.copies = list(card.under_way)

    def synchronize(self):
        tensors.wait("Event.synchronize", self.copies)


def _pinned(tensor):
    copy = tensor.clone()
    copy.pinned = True
    return copy


def _patch_cuda():
    def stream(*_):
        return SimpleNamespace(wait_stream=lambda _: None, device=torch.device("cuda", card.current))

    replaced = {
        "_lazy_init": lambda: None,
        "is_available": lambda: _device_count() > 0,
        "device_count": _device_count,
        "current_device": lambda: card.current,
        "set_device": lambda device: setattr(card, "current", torch.device(device).index),
        "get_device_name": lambda *_: "Pretend GPU",
        "get_device_capability": lambda *_: (9, 0),
        "is_bf16_supported": lambda **_: True,
        "mem_get_info": lambda *_: (min(MEMORY, card.largest_tensor), MEMORY),
        "empty_cache": lambda: None,
        "synchronize": lambda *_: tensors.wait("synchronize"),
        "get_sync_debug_mode": lambda: "error" if card.refuses_waits else "default",
        "set_sync_debug_mode": lambda mode: setattr(card, "refuses_waits", mode == "error"),
        "is_current_stream_capturing": lambda: bool(card.tape),
        "default_generators": (torch.default_generator,) * 8,
        "manual_seed_all": lambda _: None,
        "Event": Event,
        "Stream": stream,
        "current_stream": stream,
        "stream": lambda _: contextlib.nullcontext(),
        "CUDAGraph": tensors.Graph,
        "graph": tensors.capture,
    }
    vars(torch.cuda).update(replaced)
    torch.Tensor.pin_memory = _pinned
    torch.accelerator.current_accelerator = lambda *_, **__: None
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # A CPU tensor cannot become one of ours in place.


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None):
    attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    return attend(query, key, value, dropout_p, is_causal, attn_mask=attn_mask, scale=scale)[0]


def _patch_kernels():
    """The CPU's kernels do the work, so that a run ends with the CPU's very weights."""
    from fsldist.heads.nearest import choice, operation

    torch.backends.cudnn.enabled = False
    # The exporter works on the CPU, but would start CUDA for itself.
    torch.onnx.export = mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="")(torch.onnx.export)
    torch.compile = lambda function, **_: function
    usual_attention = F.scaled_dot_product_attention
    F.scaled_dot_product_attention = lambda query, *args, **kwargs: (_attention if query.is_cuda else usual_attention)(
        query, *args, **kwargs
    )

    def kernel(name):
        def run(*args):
            if {tensor.device for tensor in tensors.tensors_in(args)} != {torch.device("cuda", card.current)}:
                raise RuntimeError(f"{name}: a pointer is not on the current GPU")
            values = values_of(args)
            tensors.launch(name, getattr(usual_module("cpu"), name), values, written=values[-2:])

        return run

    usual_module = choice._module
    triton = SimpleNamespace(search=kernel("search"), add_gradients=kernel("add_gradients"))
    choice._module = lambda name: triton if name == "cuda" else usual_module(name)
    tensors.OUR_OPERATIONS["fsldist::nearest_search"] = operation._search
    tensors.OUR_OPERATIONS["fsldist::nearest_gradients"] = operation._gradients


def _patch_distributed():
    usual_init, usual_backend, usual_broadcast, asked = dist.init_process_group, dist.get_backend, dist.broadcast, {}

    def init_process_group(backend, *args, **kwargs):
        asked["backend"] = backend
        usual_init("gloo", *args, **kwargs)

    dist.init_process_group = init_process_group
    dist.get_backend = lambda *args: asked.get("backend") or usual_backend(*args)
    dist.broadcast = lambda tensor, source: usual_broadcast(values_of(tensor), source)

    from fsldist.training import bucket

    class Averager(bucket.Averager):
        """Real DDP on the bucket's values, since its C++ side would call CUDA."""

        def __init__(self, length, device):
            super().__init__(length, tensors.CPU)
            if device.type == "cuda":
                self.values = GpuTensor(self.values, device)

        def average(self):
            if card.tape:
                raise RuntimeError("A collective was captured")
            card.launches.update(["divide the bucket", "all-reduce"])
            super().average()

    bucket.Averager = Averager


def _patch_ray():
    from fsldist.runtime import startup

    usual_settings = startup.private_settings

    def private_settings(scratch):
        variables, arguments = usual_settings(scratch)
        arguments["runtime_env"]["worker_process_setup_hook"] = "tests.pretend_gpu.install"
        return variables, arguments

    startup.private_settings = private_settings


def _enter_in_every_thread():
    def enter():
        torch.autograd.set_multithreading_enabled(False)
        torch._C._set_only_lift_cpu_tensors(True)  # So that `torch.tensor(…, device=…)` is a copy that we see.
        return tensors.Mode()

    usual_run = threading.Thread.run

    def run(thread):
        with enter():
            usual_run(thread)

    threading.Thread.run = run
    enter().__enter__()
