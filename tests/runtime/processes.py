import contextlib
import re
import socket
import sys
import time
from pathlib import Path

import psutil

from fsldist.runs.board import read_scalars

PROJECT = Path(__file__).parents[2]
FSLDIST = [sys.executable, "-m", "fsldist"]


def wait_until(condition, seconds=300, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)


def ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def titled(*titles):
    """The descendants of this process that Ray has given one of these titles."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] if "".join(process.cmdline()).startswith(titles) else []
    return found


def steps_logged(run):
    return max((step for step, _ in read_scalars(run.tensorboard / "train").get("train/loss", [])), default=0)


def assert_interrupted(command):
    messages = command.communicate(timeout=60)[1]
    assert command.returncode == 130, messages
    assert messages.splitlines()[-1].startswith("Interrupted.")
    assert not re.search("Traceback|SIGTERM|PC: @", messages), messages
