"""Waiting for a cluster's resources, and saying for what. Ray itself would wait for ever, and in silence."""

import itertools
import re
from collections.abc import Callable, Sequence

import ray
from ray._private import state

from fsldist.common.errors import listing
from fsldist.common.notices import Notice, notify
from fsldist.common.tables import printable

FIRST_LOOK_SECONDS = 3
LOOK_SECONDS = 60
RAY_ITSELF = re.compile(r"^$|^ray::Dashboard|ray-dashboard|/ray/dashboard/|multiprocessing\.spawn")


def wait_for(bundles: Sequence[dict[str, float]], message: Callable[[int], str | None]) -> None:
    """Until all bundles are free at once. `message` is asked at each look, with its number from 0."""
    group = ray.util.placement_group(list(bundles))  # The autoscaler too acts on what is pending.
    try:
        for look in itertools.count():
            if group.wait(LOOK_SECONDS if look else FIRST_LOOK_SECONDS):
                return
            if text := message(look):
                notify(Notice(f"waiting {group.id.hex()} {look}", text))
    finally:
        ray.util.remove_placement_group(group)


def busy_message(wanted: str, resource: str, look: int) -> str | None:
    jobs = _other_jobs()
    if not (jobs or look):  # A search's last trial is still giving its workers back.
        return None
    free, total = (resources.get(resource, 0) for resources in (ray.available_resources(), ray.cluster_resources()))
    holders = f"These jobs are running:{listing(jobs)}" if jobs else "No other job runs: see `ray list actors`."
    return f"Waiting for room for {wanted}. {free:g} of the cluster's {total:g} {resource}s are free. {holders}"


def _other_jobs() -> list[str]:
    own = ray.get_runtime_context().get_job_id()
    return [
        f"{job['JobID']} (process {job['DriverPid']} on {job['DriverIPAddress']}): {_command_of(job['Entrypoint'])}"
        for job in state.jobs()
        # Ray's job server is a job too, and holds nothing.
        if not job["IsDead"] and job["JobID"] != own and not RAY_ITSELF.search(job["Entrypoint"])
    ]


def _command_of(entrypoint: str) -> str:
    """Without the keys that a URI may hold."""
    return printable(re.sub(r"(?<=://)[^/\s]*@|\?\S*", "", entrypoint)[:150])
