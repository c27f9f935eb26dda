"""Settings for the processes that fsldist owns. A program that imports fsldist keeps its own."""

import ctypes
import gc
import os
import sys

from fsldist.common.parallel import usable_cores

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def tune_process() -> None:
    gc.set_threshold(50_000)  # Collecting while torch is imported would add half a second.
    if sys.platform == "linux":
        limit_threads()
        # glibc would hand each large tensor back to the kernel, and the next step would fault on all its pages again:
        # up to two fifths of a training step on the CPU.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def limit_threads() -> None:
    """Torch and NumPy would start one for each of the node's cores, whatever share of them the container has."""
    if usable_cores() < len(os.sched_getaffinity(0)):
        os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))
