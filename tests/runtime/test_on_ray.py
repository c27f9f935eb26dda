"""The commands on real Ray."""

import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from fsldist.common.storage import Location, exclusive
from fsldist.data.manifest import open_dataset
from fsldist.runs.checkpoints import Checkpoint, steps_done
from fsldist.runs.results import load_results
from fsldist.runs.run import Run
from fsldist.runtime.startup import private_settings
from tests.helpers import (
    TINY,
    assert_same_weights,
    command,
    evaluate,
    file_of,
    noise,
    tiny_arguments,
    tiny_run,
    write_files,
)
from tests.runtime.processes import (
    FSLDIST,
    PROJECT,
    assert_interrupted,
    ended,
    free_port,
    steps_logged,
    titled,
    wait_until,
)
from tests.trained import WAYS_TO_TRAIN, command_of, stop_in_the_fifth_step

pytestmark = pytest.mark.ray


def test_two_private_workers_listen_on_loopback_stop_cleanly_and_resume_exactly(glyphs, tmp_path):
    def arguments(name):
        return FSLDIST + tiny_arguments("pretrain", glyphs, tmp_path / name, "--workers", 2, "--steps", 80)

    broken, whole = (Run(Location.of(tmp_path / name)) for name in ("broken", "whole"))
    driver = psutil.Popen(arguments("broken"), stderr=subprocess.PIPE, text=True)
    family = []
    try:
        wait_until(lambda: steps_logged(broken) >= 10)
        family = driver.children(recursive=True)
        scratch = Path(family[0].environ()["RAY_TMPDIR"])
        pids = {process.pid for process in [driver, *family]}
        listening = {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids}
    finally:
        for process in [driver, *family]:  # As Slurm does.
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
    assert_interrupted(driver)
    assert not scratch.exists()
    assert listening
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    wait_until(lambda: all(map(ended, family)), 5)
    assert 10 <= steps_done(broken) < 80  # No other checkpoint is due before step 40.

    for name in ("broken", "whole"):
        subprocess.run(arguments(name), check=True, timeout=300)
    assert_same_weights(broken, whole)
    scores = [[result.accuracies.tolist() for result in load_results(run, "validation")] for run in (broken, whole)]
    assert scores[0] == scores[1]
    assert len(scores[0]) == 3
    assert whole.root.names() == ["checkpoints", "results", "run.json", "tensorboard"]


@pytest.mark.slow
def test_a_search_that_loses_its_terminal_leaves_a_last_checkpoint_and_nothing_else(glyphs, tmp_path):
    (space := tmp_path / "space.toml").write_text("asha = false\n[space]\nlambda_kl = [0.1]")
    (recipe := tmp_path / "recipe.toml").write_text(
        'base = "demo"\nwidth = 0.05\nbatch_size = 4\nvalidations = 1\nval_episodes = 2'
    )
    options = ["--recipe", recipe, "--data", str(glyphs.root), "--steps", "1000", "--out", tmp_path / "search"]
    driver = psutil.Popen([*FSLDIST, "tune", space, *options], stderr=subprocess.PIPE, text=True, process_group=0)
    trial = Run(Location.of(tmp_path / "search/trials/0"))
    try:
        wait_until(lambda: steps_logged(trial))
        family = driver.children(recursive=True)
    finally:
        os.killpg(driver.pid, signal.SIGHUP)
    assert_interrupted(driver)
    wait_until(lambda: all(map(ended, family)), 5)
    assert 0 < steps_done(trial) < 1000


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def test_two_gpus_on_ray_end_with_the_weights_of_one_process(kind, glyphs, tmp_path):
    if kind == "real" and torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    runs = [Run(Location.of(tmp_path / name)) for name in ("two", "one")]
    on_two, alone = (tiny_arguments("metatrain", glyphs, run.root, "--optimizer", "sgd") for run in runs)
    environment = os.environ | {"PRETEND_GPUS": "2", "OMP_NUM_THREADS": "1"}
    program = FSLDIST if kind == "real" else [sys.executable, "-m", "tests.pretend_gpu", "fsldist"]
    job = subprocess.run([*program, *on_two, "--workers", "2"], env=environment, capture_output=True, text=True)
    assert job.returncode == 0, job.stderr
    assert re.search(r"2 Ray workers \([\d.]+ GPU each\)", job.stderr)
    assert "goes on more slowly" not in job.stderr
    subprocess.run([*program, *alone, "--eager"], env=environment, check=True)
    if kind == "real":  # The order of sums varies there.
        two, one = (Checkpoint.load(run.latest).weights for run in runs)
        torch.testing.assert_close(two, one, rtol=0.02, atol=2e-3)
    else:
        assert_same_weights(*runs)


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
    arguments = tiny_arguments("pretrain", glyphs, tmp_path, "--workers", 2, "--steps", 1000, "--validations", 1)
    subprocess.run(
        ["ray", "job", "submit", "--no-wait", "--submission-id=long", "--", *FSLDIST, *arguments],
        env=cluster,
        check=True,
    )
    run = Run(Location.of(tmp_path))
    wait_until(lambda: steps_logged(run))
    ours = titled("ray::RayTrainWorker", "ray::TrainController", "ray::Evaluator", "ray::Mailbox")
    assert len(ours) == 5
    subprocess.run(["ray", "job", "stop", "long"], env=cluster, check=True)
    wait_until(lambda: all(map(ended, ours)), 30)
    with exclusive(run.root):
        assert 0 < steps_done(run) < 1000


@pytest.mark.slow
def test_on_a_busy_cluster_a_run_says_what_it_waits_for_and_who_holds_it(cluster, glyphs, tmp_path):
    holding = "import ray; ray.init(); ray.util.placement_group([{'CPU': 1}]).wait(60); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", holding], env=cluster, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        arguments = FSLDIST + tiny_arguments("pretrain", glyphs, tmp_path, "--workers", 2)
        with subprocess.Popen(arguments, env=cluster, stderr=subprocess.PIPE, text=True) as driver:
            waiting, holder = next(line for line in driver.stderr if "Waiting" in line), next(driver.stderr)
            other.communicate(b"\n")
            rest = driver.stderr.read()
    assert "room for 2 workers (1 CPU each). 1 of the cluster's 2 CPUs are free" in waiting
    assert f"process {other.pid} " in holder
    assert "(process" not in rest
    assert driver.returncode == 0


@pytest.mark.slow
def test_a_job_refuses_to_write_into_its_upload(cluster, glyphs):
    job = submit(cluster, "fsldist.pretrain", "--data", glyphs.root, "--out", "runs/mine")
    assert job.returncode != 0
    assert "which Ray deletes" in job.stdout


@pytest.mark.slow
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


@pytest.mark.slow
def test_prepare_gives_the_same_data_on_a_cluster(cluster, tmp_path):
    source = write_files(tmp_path / "source", {f"{n % 6}/{n}.png": file_of(noise(n)) for n in range(600)})
    command("prepare", source, "--out", tmp_path / "here")
    subprocess.run([*FSLDIST, "prepare", source, "--out", tmp_path / "there"], env=cluster, check=True, timeout=300)
    here, there = (open_dataset(Location.of(tmp_path / name)) for name in ("here", "there"))
    assert here.split("train").shards == there.split("train").shards


@pytest.mark.slow
@pytest.mark.parametrize("name", WAYS_TO_TRAIN)
def test_each_way_to_train_resumes_on_two_workers_to_the_weights_of_one_process(
    name, cluster, glyphs, pretrained, tmp_path, request
):
    # As each worker has. With more, sums round otherwise, and a max-pool may choose another pixel.
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    kind, options = command_of(name, pretrained)
    options += ("--optimizer", "sgd", "--lr", 0.01)  # Adam would magnify a rounding.
    stop_in_the_fifth_step(kind, glyphs, tmp_path / "two", *options)
    on_two = tiny_arguments(kind, glyphs, tmp_path / "two", *options, "--workers", 2, "--actors", 0)
    job = subprocess.run([*FSLDIST, *on_two], env=cluster, capture_output=True, text=True, timeout=300)
    assert job.returncode == 0 and "from step 3 to 6, in 2 Ray workers" in job.stderr, job.stderr
    whole = tiny_run(kind, glyphs, tmp_path / "one", *options)
    assert_same_weights(Run(Location.of(tmp_path / "two")), whole, rtol=1e-3, atol=1e-4)
