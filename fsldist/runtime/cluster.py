"""The Ray cluster: the one that this command was submitted to, or a private one on loopback."""

import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from fsldist.common.errors import UserError
from fsldist.common.parallel import Item, Output, ahead, map_on_cores, usable_cores
from fsldist.runtime.resources import Node

# Ray reads these when it is imported.
QUIET = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def is_submitted() -> bool:
    """Whether there is a cluster to use. A job's driver has this variable, and a user may set it."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def this_machine() -> Node:
    import torch

    return Node(usable_cores(), torch.cuda.device_count())


def private_settings(scratch: Path) -> tuple[dict[str, str], dict[str, Any]]:
    """The environment, and the arguments of `ray.init`, of a Ray that is closed to the outside."""
    # Without this file in its home, the head asks the cloud metadata addresses where it runs,
    # even with usage statistics off.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = {
        **LOOPBACK_ONLY,
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_TMPDIR": str(scratch),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    machine = this_machine()
    arguments = {
        "address": "local",  # With no address, Ray joins any cluster that runs on this machine.
        "num_cpus": machine.cpus,
        "num_gpus": machine.gpus,
        "include_dashboard": False,
        "runtime_env": {"env_vars": {"HOME": str(Path.home())}},  # For credentials and caches.
    }
    return environment, arguments


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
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


def _import_ray() -> ModuleType:
    try:
        import ray
    except ModuleNotFoundError:
        raise UserError(
            "Ray is not installed. Install it, or work in this process with --workers 0 or --actors 0."
        ) from None
    return ray


class Cluster(ExitStack):
    """Ray starts when it is first needed, and what was started ends on leaving the `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self.is_private = not is_submitted()
        self.scratch: Path | None = None
        """The folder of a private Ray."""
        self._ray: ModuleType | None = None

    def start(self) -> ModuleType:
        if self._ray:
            return self._ray
        self.enter_context(_environment(QUIET | (LOOPBACK_ONLY if self.is_private else {})))
        ray = self._ray = _import_ray()
        if ray.is_initialized():  # By the program that calls us, which then also ends it.
            self.is_private = False
            return ray
        options = {"logging_level": logging.ERROR, "log_to_driver": False}
        if self.is_private:
            # Short and under /tmp: Ray puts sockets in it, whose paths may have 107 bytes.
            scratch = self.enter_context(
                tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True)
            )
            self.scratch = Path(scratch)
            environment, arguments = private_settings(self.scratch)
            home = {"HOME": environment.pop("HOME")}
            self.enter_context(_environment(environment))
            self.callback(ray.shutdown)
            with _environment(home):
                ray.init(**arguments, **options)
        else:
            self.callback(ray.shutdown)
            ray.init(**options)
        return ray

    def nodes(self) -> list[Node]:
        if self.is_private:
            return [this_machine()]
        resources = [node["Resources"] for node in self.start().nodes() if node["Alive"]]
        return [Node(int(held.get("CPU", 0)), int(held.get("GPU", 0))) for held in resources]

    def map(self, function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
        """On every core of the cluster that was given or, if none was, of this machine with no Ray."""
        if self.is_private:
            return map_on_cores(function, items)
        task = self.start().remote(lambda item: function(item))
        cores = sum(node.cpus for node in self.nodes())
        return ahead(lambda item: task.remote(item).future(), items, min(2 * cores, 256))

    def on_every_node(self, function: Callable[..., None], *arguments: object) -> None:
        """Runs a function on each node that could be given work. A user's error names the node."""
        if self.is_private or not self._ray:
            function(*arguments)
            return
        ray = self._ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        task = ray.remote(num_cpus=0)(function)
        calls = {
            task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
                *arguments
            ): node
            for node in ray.nodes()
            if node["Alive"] and {"CPU", "GPU"} & set(node["Resources"])
        }
        for call, node in calls.items():
            try:
                ray.get(call)
            except (UserError, OSError) as error:
                raise UserError(
                    f"On the node {node['NodeManagerHostname']}: {getattr(error, 'cause', error)}"
                ) from None
