"""A pretend GPU: tensors that claim to be on CUDA and hold CPU values, so that the CUDA code runs unchanged.

    python -m tests.pretend_gpu pytest -m gpu           # the GPU tests
    python -m tests.pretend_gpu fsldist pretrain ...    # any command; PRETEND_GPUS=2 gives two

It fails on mixed devices, on a wait or an unpinned copy within a capture, and on a copy to the host that is read
before it arrives. A graph replays its recorded operations on the same memory. It counts the host's launches.
It knows nothing of cuDNN, NCCL, Inductor, streams or time: torch.compile does nothing, Numba stands in for our Triton
kernels, and gloo for NCCL.
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path


def install():
    """For the rest of this process, which must not have imported torch."""
    assert "torch" not in sys.modules
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "driver.so"), Path(__file__).with_name("driver.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library], check=True)
        driver = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    import torch

    from tests.pretend_gpu import patches

    # So that a run on the CPU takes torch's own kernels for its backbones, and rounds as one on this GPU does.
    torch.backends.cpu.get_cpu_capability = lambda: "DEFAULT"
    patches.apply(ctypes.c_int.in_dll(driver, "gpus"))


def is_installed():
    return "tests.pretend_gpu.patches" in sys.modules
