"""Whole programs, timed from their start to their end."""

import contextlib
import subprocess
import sys
import tempfile
import threading
import time
from typing import NamedTuple

import psutil


class Ended(NamedTuple):
    seconds: float
    megabytes: float | None
    """The most that it and its children held at once, sampled twice a second or less. A shared page counts once."""


def python(*arguments: object, fails: bool = False) -> Ended:
    peaks, ended = [0], threading.Event()

    def watch() -> None:
        cost = 0.0
        # Counting the pages of Ray's twenty processes is slow, and may take no more than a fiftieth of a core.
        while not ended.wait(max(0.5, 50 * cost)):
            before = time.thread_time()
            with contextlib.suppress(psutil.Error):
                peaks.append(sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)]))
            cost = time.thread_time() - before

    with tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        program = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=errors)
        process = psutil.Process(program.pid)
        threading.Thread(target=watch, daemon=True).start()
        status = program.wait()
        seconds = time.perf_counter() - began
        ended.set()
        errors.seek(0)
        if bool(status) != fails:
            raise RuntimeError(f"{arguments} ended with {status}:\n{errors.read()}")
    return Ended(seconds, max(peaks) / 1e6 or None)


def fsldist(*arguments: object, fails: bool = False) -> Ended:
    return python("-m", "fsldist", *arguments, fails=fails)
