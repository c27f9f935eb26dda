"""Replays a function as one CUDA graph, which spares the host the launch of each kernel."""

import contextlib
import warnings
from collections.abc import Callable, Iterator

import torch

WARMUP_CALLS = 2


def captured(function: Callable[[], None]) -> Callable[[], None]:
    """`function` must work on fixed memory, and never wait for the device. It is called a few times here."""
    # Compiling and cuDNN's search must be over before the capture, and off the default stream.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            for _ in range(WARMUP_CALLS):
                function()
            with _refusing_waits():  # An ordinary error now is safer than a capture that breaks off.
                function()
            return _capture(function, stream).replay
    finally:
        torch.cuda.current_stream().wait_stream(stream)


def _capture(function: Callable[[], None], stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    try:
        # Other threads, such as NCCL's watchdog, may go on using CUDA meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            function()
    except Exception:
        # A capture that broke off leaves torch's random generator refusing all work, until another one ends.
        with contextlib.suppress(Exception), torch.cuda.graph(torch.cuda.CUDAGraph(), None, stream, "thread_local"):
            torch.zeros(1, device=stream.device)
        raise
    return graph


@contextlib.contextmanager
def _refusing_waits() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # That the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
