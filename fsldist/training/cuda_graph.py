"""Replays a function of fixed shapes as one CUDA graph, which spares the launch of each kernel."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

WARMUP_CALLS = 3


class CudaGraph:
    """`function` must not wait for the device. Its output is overwritten by the next call."""

    def __init__(self, function: Callable[..., Tensor], inputs: Sequence[Tensor], reset: Callable[[], None]) -> None:
        """`reset` undoes what a call leaves behind. It runs after each warm-up call."""
        self.inputs = [tensor.clone() for tensor in inputs]
        # Compiling and cuDNN's search must be over before the capture, and off the default stream.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARMUP_CALLS):
                function(*self.inputs)
                reset()
        torch.cuda.current_stream().wait_stream(stream)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
            self.output = function(*self.inputs)

    def __call__(self, *inputs: Tensor) -> Tensor:
        for static, tensor in zip(self.inputs, inputs, strict=True):
            static.copy_(tensor)
        self.graph.replay()
        return self.output
