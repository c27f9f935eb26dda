"""The C allocator of the processes that fsldist owns. A program that imports fsldist keeps its own settings."""

import ctypes
import sys

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def reuse_freed_memory() -> None:
    """glibc hands a large tensor back to the kernel, and the next step then faults on each of its pages again.

    That is up to two fifths of a training step on the CPU.
    """
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
