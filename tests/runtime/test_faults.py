"""Faults on a cluster of two nodes. Each run must end with the very weights and scores of an unbroken one,
which it can only do if every episode was counted once. `make faults` runs all of these."""

import contextlib
import os
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from fsldist.common.storage import Location
from fsldist.runs.checkpoints import steps_done
from fsldist.runs.results import load_results
from fsldist.runs.run import Run
from fsldist.runtime.resources import Node, plan_training
from fsldist.runtime.startup import environment, private_settings
from fsldist.settings.options import Execution
from tests.helpers import assert_same_weights, tiny_arguments
from tests.runtime.processes import FSLDIST, titled, wait_until

pytestmark = pytest.mark.ray
STEPS = 150
# One thread, as each worker has: the order of a sum depends on it.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


@contextlib.contextmanager
def two_nodes(scratch, variables=None, **resources):
    settings = private_settings(scratch)[0] | {"RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
    with environment(settings | (variables or {})):
        from ray._raylet import AuthenticationTokenLoader
        from ray.cluster_utils import Cluster

        AuthenticationTokenLoader.instance().reset_cache()
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False, **resources})
        try:
            cluster.second = cluster.add_node(num_cpus=1, **resources)
            with environment({"RAY_ADDRESS": cluster.address}):
                yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def cluster(tmp_path_factory):
    with two_nodes(tmp_path_factory.mktemp("ray"), num_gpus=0) as cluster:
        yield cluster


def arguments(data, run, *more):
    options = ("--steps", STEPS, "--validations", 6, "--val-episodes", 200, "--checkpoint-seconds", 0, *more)
    return FSLDIST + tiny_arguments("metatrain", data, run.root, *options)


@pytest.fixture(scope="module")
def unbroken(glyphs, tmp_path_factory):
    run = Run(Location.of(tmp_path_factory.mktemp("unbroken")))
    subprocess.run(arguments(glyphs, run), check=True, env=os.environ | ONE_THREAD | {"CUDA_VISIBLE_DEVICES": ""})
    return run


@pytest.fixture
def training(unbroken, cluster, glyphs, tmp_path):
    """A run on two workers, some way in."""

    class Training:
        run = Run(Location.of(tmp_path))

        def start(self, *more, **options):
            self.driver = psutil.Popen(
                arguments(glyphs, self.run, "--workers", 2, *more), stderr=subprocess.PIPE, text=True, **options
            )

        def finish(self):
            assert steps_done(self.run) < STEPS
            messages = self.driver.communicate(timeout=300)[1]
            assert self.driver.returncode == 0, messages
            assert_same_weights(self.run, unbroken)
            for split in ("validation", "test"):
                ours, expected = (
                    [r.accuracies.tolist() for r in load_results(run, split)] for run in (self.run, unbroken)
                )
                assert ours == expected
            return messages

    training = Training()
    training.start()
    try:
        wait_until(lambda: steps_done(training.run) >= 10)
        yield training
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            training.driver.kill()


@pytest.mark.slow
def test_a_worker_and_an_actor_are_killed(training):
    titled("ray::RayTrainWorker")[-1].kill()
    wait_until(lambda: [actor.kill() for actor in titled("ray::Evaluator.run")])
    assert "A worker was lost" in training.finish()


@pytest.mark.slow
def test_a_node_is_killed(training, cluster):
    cluster.remove_node(cluster.second, allow_graceful=False)
    assert "with 1 worker" in training.finish()


@pytest.mark.slow
def test_the_driver_is_killed_and_started_again(training):
    training.driver.kill()
    training.start()
    assert "from step 0 " not in training.finish()


@pytest.mark.slow
def test_the_workers_are_killed_while_a_checkpoint_is_written(training):
    workers, folder = titled("ray::RayTrainWorker"), Path(training.run.root.path, "checkpoints")
    while True:
        wait_until(lambda: any(folder.glob(".latest*.partial")), pause=0)
        for worker in workers:
            worker.suspend()
        wait_until(lambda: all(worker.status() == psutil.STATUS_STOPPED for worker in workers))
        if any(folder.glob(".latest*.partial")):
            break
        for worker in workers:
            worker.resume()
    for worker in workers:
        worker.kill()
    assert "A worker was lost" in training.finish()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits another process")
def test_a_disk_that_takes_no_more_is_a_clear_error_and_the_last_checkpoint_stays_whole(training):
    for worker in titled("ray::RayTrainWorker"):
        worker.rlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    messages = training.driver.communicate(timeout=120)[1]
    assert training.driver.returncode == 1
    assert messages.splitlines()[-1].startswith("error: [Errno 27] File too large")
    assert "checkpoints" in messages.splitlines()[-1]
    assert steps_done(training.run) >= 10
    training.start()
    training.finish()


@pytest.mark.slow
def test_too_many_workers_fail_at_once_on_a_fixed_cluster(cluster, glyphs, tmp_path):
    command = arguments(glyphs, Run(Location.of(tmp_path)), "--workers", 3, "--groups-per-step", 3)
    assert "Use --workers 2" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr


@pytest.mark.slow
def test_an_autoscaling_cluster_says_what_it_waits_for_and_starts_when_it_comes(glyphs, tmp_path, tmp_path_factory):
    with two_nodes(tmp_path_factory.mktemp("ray"), {"RAY_NODE_TYPE_NAME": "cpu"}, num_gpus=0) as cluster:
        command = arguments(glyphs, Run(Location.of(tmp_path)), "--workers", 3, "--groups-per-step", 3, "--steps", 6)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
            assert any("Waiting for the autoscaler to make room for 3" in line for line in driver.stderr)
            cluster.add_node(num_cpus=1, num_gpus=0)
            assert "3 Ray workers" in driver.communicate(timeout=200)[1]
        assert driver.returncode == 0


@pytest.mark.slow
def test_with_fake_gpus_on_two_nodes_workers_and_actors_are_placed_as_planned(
    unbroken, glyphs, tmp_path, tmp_path_factory
):
    from fsldist.runtime.cluster import Cluster
    from fsldist.training.loop import Job

    run = Run(Location.of(tmp_path))
    run.create(replace(unbroken.record(), recipe=unbroken.record().recipe | {"steps": 2}))
    with two_nodes(tmp_path_factory.mktemp("ray"), num_gpus=1), Cluster() as cluster:
        ray = cluster.start()
        from ray._private.state import available_resources_per_node
        from ray.train.torch import TorchConfig

        from fsldist.runtime.workers import train_on_workers

        assert cluster.nodes() == [Node(1, 1)] * 2
        plan = plan_training(cluster.nodes(), Execution(), 2)
        assert cluster.pool(plan.actors).map(lambda *_: len(ray.get_gpu_ids()), None, [0]) == [1]
        free = []

        def note_what_is_free(_):
            free.append(sorted(node.get("GPU", 0) for node in available_resources_per_node().values()))

        train_on_workers(
            Job(run, glyphs.split("train"), eager=True), plan.workers, note_what_is_free, TorchConfig("gloo")
        )
        # A worker on each node's GPU, and the actor in what one of them leaves.
        assert free[-1] == pytest.approx([0, 0.1])
        wait_until(lambda: ray.available_resources()["GPU"] == pytest.approx(1.9))
    assert steps_done(run) == 2
