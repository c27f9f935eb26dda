"""The commands on real Ray."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from fsldist.common.storage import Location, exclusive
from fsldist.data.manifest import open_dataset
from fsldist.runs.checkpoints import steps_done
from fsldist.runs.results import load_results
from fsldist.runs.run import Run
from fsldist.runtime.startup import private_settings
from tests.helpers import TINY, assert_same_weights, command, evaluate, file_of, noise, tiny_arguments, write_files
from tests.runtime.processes import FSLDIST, PROJECT, ended, free_port, titled, wait_until

pytestmark = pytest.mark.ray


def test_two_private_workers_listen_on_loopback_stop_cleanly_and_resume_exactly(glyphs, tmp_path):
    def arguments(name):
        return FSLDIST + tiny_arguments(
            "pretrain", glyphs, tmp_path / name, "--workers", 2, "--steps", 80, "--checkpoint-seconds", 0.3
        )

    broken, whole = (Run(Location.of(tmp_path / name)) for name in ("broken", "whole"))
    driver = psutil.Popen(arguments("broken"))
    try:
        wait_until(lambda: steps_done(broken) >= 15)
        family = driver.children(recursive=True)
        pids = {process.pid for process in [driver, *family]}
        listening = {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids}
    finally:
        driver.send_signal(signal.SIGINT)
    assert driver.wait(60) == 130
    assert listening
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    wait_until(lambda: all(map(ended, family)), 20)
    assert steps_done(broken) < 80

    for name in ("broken", "whole"):
        subprocess.run(arguments(name), check=True, timeout=300)
    assert_same_weights(broken, whole)
    scores = [[result.accuracies.tolist() for result in load_results(run, "validation")] for run in (broken, whole)]
    assert scores[0] == scores[1]
    assert len(scores[0]) == 3
    assert whole.root.names() == ["checkpoints", "results", "run.json", "tensorboard"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A head from `ray start`, with the private Ray's safe settings. Yields the environment that reaches it."""
    scratch = tmp_path_factory.mktemp("ray")
    port, dashboard = free_port(), free_port()
    environment = os.environ | private_settings(scratch)[0]
    environment |= {
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    start = f"ray start --head --block --num-cpus=2 --num-gpus=0 --port={port} --dashboard-port={dashboard}"
    start += f" --dashboard-agent-listen-port={free_port()}"  # Any other Ray on the machine holds the usual one.
    head = psutil.Popen(start.split(), env=environment, cwd=scratch)
    environment |= {"RAY_ADDRESS": f"127.0.0.1:{port}", "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}"}
    try:
        wait_until(lambda: not subprocess.run(["ray", "job", "list"], env=environment, capture_output=True).returncode)
        yield environment
    finally:
        for process in [*head.children(recursive=True), head]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        head.wait()


def submit(cluster, *arguments):
    job = ["ray", "job", "submit", "--working-dir", str(PROJECT), "--", "python", "-m", *map(str, arguments)]
    return subprocess.run(job, env=cluster, capture_output=True, text=True, timeout=300)


def test_a_submitted_job_trains_on_its_cluster_and_its_run_is_found_afterwards(cluster, glyphs):
    job = submit(cluster, "fsldist.metatrain", *TINY["metatrain"], "--data", glyphs.root)
    assert job.returncode == 0, job.stdout
    assert "2 Ray workers" in job.stdout
    (folder,) = {line.removeprefix("Run: ") for line in job.stdout.splitlines() if line.startswith("Run: ")}
    assert folder.startswith(os.environ["FSLDIST_HOME"])
    assert len(load_results(Run(Location.of(folder)), "test")) == 1


@pytest.mark.slow
def test_a_stopped_job_leaves_a_run_to_resume_and_no_process(cluster, glyphs, tmp_path):
    arguments = tiny_arguments("pretrain", glyphs, tmp_path, "--workers", 2, "--steps", 9999, "--checkpoint-seconds", 0)
    subprocess.run(
        ["ray", "job", "submit", "--no-wait", "--submission-id=long", "--", *FSLDIST, *arguments],
        env=cluster,
        check=True,
    )
    run = Run(Location.of(tmp_path))
    wait_until(lambda: steps_done(run))
    ours = titled("ray::RayTrainWorker", "ray::TrainController", "ray::Evaluator", "ray::Mailbox")
    assert len(ours) == 5
    subprocess.run(["ray", "job", "stop", "long"], env=cluster, check=True)
    wait_until(lambda: all(map(ended, ours)), 30)
    with exclusive(run.root):
        assert 0 < steps_done(run) < 9999


def test_a_job_refuses_to_write_into_its_upload(cluster, glyphs):
    job = submit(cluster, "fsldist.pretrain", "--data", glyphs.root, "--out", "runs/mine")
    assert job.returncode != 0
    assert "which Ray deletes" in job.stdout


def test_a_workers_error_reaches_the_user_as_one_message(cluster, glyphs, tmp_path):
    arguments = tiny_arguments("pretrain", glyphs, tmp_path, "--workers", 2, "--actors", 0, "--lr", 1e30)
    failed = subprocess.run(FSLDIST + arguments, env=cluster, capture_output=True, text=True, timeout=300)
    assert failed.returncode == 1
    assert "error: The loss stopped being finite" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert "Going on" not in failed.stderr


def test_scores_are_the_same_for_0_1_and_2_actors(cluster, pretrained):
    # Enough episodes, with enough descriptors, that two actors each get several batches.
    options = ["--head", "watf", "--episodes", "1000", "--shots", "5"]
    expected = evaluate(pretrained, *options, "--actors", 0)
    for actors in ("1", "2"):
        arguments = [*FSLDIST, "evaluate", str(pretrained.root), "--json", *options, "--actors", actors]
        assert json.loads(subprocess.check_output(arguments, env=cluster, timeout=300)) == expected


def test_prepare_gives_the_same_data_on_a_cluster(cluster, tmp_path):
    source = write_files(tmp_path / "source", {f"{n % 6}/{n}.png": file_of(noise(n)) for n in range(600)})
    command("prepare", source, "--out", tmp_path / "here")
    subprocess.run([*FSLDIST, "prepare", source, "--out", tmp_path / "there"], env=cluster, check=True, timeout=300)
    here, there = (open_dataset(Location.of(tmp_path / name)) for name in ("here", "there"))
    assert here.split("train").shards == there.split("train").shards
