"""Starting Ray: joining the cluster that this command was submitted to, or a private one on loopback."""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from fsldist.common.errors import UserError
from fsldist.common.interrupts import SIGNALS, uninterrupted
from fsldist.common.notices import Notice, notify
from fsldist.common.parallel import usable_cores
from fsldist.runtime.resources import Node

SWITCHES = {
    # Helpers that we do not use, and that take a core's time from small machines.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # The end of a run is noticed this late.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # It prints banners even when told to be silent.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # It would make Ctrl-C look like the end of the search.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A trial's last report is only that it ended.
}
TOKEN = secrets.token_hex(32)  # One for the process, since Ray remembers the first that it reads.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def is_submitted() -> bool:
    """Whether there is a cluster to use. A job's driver has this variable, and a user may set it."""
    address = os.environ.get("RAY_ADDRESS", "")
    if address.startswith(("http://", "https://")):  # It is set for `ray job`, and nothing can join it.
        notify(Notice("job server", "RAY_ADDRESS is a job server, so this runs here. `ray job submit` runs it there."))
        return False
    return address not in ("", "local")


def this_machine() -> Node:
    from fsldist.common.hardware import usable_gpus  # Late, since `prepare` has no need of torch.

    return Node(usable_cores(), usable_gpus())


def private_settings(scratch: Path) -> tuple[dict[str, str], dict[str, Any]]:
    """The environment, and the arguments of `ray.init`, of a Ray that is closed to the outside."""
    # Without this file in its home, the head asks the cloud metadata addresses where it runs,
    # even with usage statistics off.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    variables = {
        **LOOPBACK_ONLY,
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_TMPDIR": str(scratch),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Workers that are started ahead lack our runtime environment, and would never be used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": TOKEN,
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    machine = this_machine()
    arguments = {
        "address": "local",  # With no address, Ray joins any cluster that runs on this machine.
        "num_cpus": machine.cpus,
        "num_gpus": machine.gpus,
        "include_dashboard": False,
        "runtime_env": {
            "env_vars": {"HOME": str(Path.home())},  # For credentials and caches.
            # Before their imports, and in Ray Train's own processes too.
            "worker_process_setup_hook": "fsldist.common.process.tune_process",
        },
    }
    return variables, arguments


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def start_ray(private: bool, stack: ExitStack) -> Path | None:
    """Connects until `stack` closes. Returns the folder of the private Ray, if one was started."""
    # Ray reads some on import.
    stack.enter_context(environment(SWITCHES | (LOOPBACK_ONLY | {"RAY_ADDRESS": "local"} if private else {})))
    try:
        import ray
    except ModuleNotFoundError:
        raise UserError(
            "Ray is not installed. Install it, or work in this process with --workers 0 or --actors 0."
        ) from None
    if ray.is_initialized():  # By the program that calls us, which then also ends it.
        return None
    stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints its warnings, and results must stand alone.
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if not private:
        stack.callback(ray.shutdown)
        with _keeping_our_signals(ray):
            ray.init(**options)
        return None
    # Short and under /tmp: Ray puts sockets in it, whose paths may have 107 bytes.
    scratch = Path(
        stack.enter_context(tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True))
    )
    variables, arguments = private_settings(scratch)
    home = {"HOME": variables.pop("HOME")}
    stack.enter_context(environment(variables))
    daemons: list[psutil.Process] = []
    stack.callback(_end_private_ray, ray, daemons)
    before = psutil.Process().children()
    with environment(home), _keeping_our_signals(ray), _shielding_children():
        try:
            ray.init(**arguments, **options)
        finally:
            daemons += [child for child in psutil.Process().children() if child not in before]
    return scratch


@contextmanager
def _keeping_our_signals(ray: Any) -> Iterator[None]:
    """`ray.init` would take SIGTERM over, and answer it with a native stack dump and no clean-up."""
    with (
        uninterrupted(),
        mock.patch.object(ray._private.utils, "set_sigterm_handler"),
        mock.patch.object(ray._private.ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


@contextmanager
def _shielding_children() -> Iterator[None]:
    """Slurm and a closed terminal signal every process of a job. Ray's must live until the last checkpoint is written.

    Children inherit the signals that are blocked here.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _end_private_ray(ray: Any, daemons: list[psutil.Process]) -> None:
    with uninterrupted():
        family = list(daemons)
        for daemon in daemons:
            with suppress(psutil.NoSuchProcess):
                family += daemon.children(recursive=True)
        ray._private.worker._global_node = None  # Or Ray would wait a second for each that ignores its SIGTERM.
        try:
            ray.shutdown()
        finally:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(daemons, timeout=5)
