"""The files in `cluster/`, as far as they can be checked with no cluster."""

import json
import shlex
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import jsonschema
import pytest
import yaml

from fsldist.cli.training import Launch, parse_training

FOLDER = Path(__file__).parents[1] / "cluster"


def test_the_launcher_file_fits_rays_schema_with_a_token_and_a_closed_dashboard():
    config = yaml.safe_load((FOLDER / "aws.yaml").read_text())
    jsonschema.validate(
        config, json.loads(distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text())
    )
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_the_ray_job_has_a_token_no_public_service_and_a_command_that_parses():
    job = yaml.safe_load((FOLDER / "rayjob.yaml").read_text())["spec"]
    cluster = job["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert f"ray=={cluster['rayVersion']}" in (FOLDER / "Dockerfile").read_text()
    launch, _ = parse_training("pretrain", "", shlex.split(job["entrypoint"])[3:], Launch)
    assert launch.workers <= cluster["workerGroupSpecs"][0]["maxReplicas"]


@pytest.mark.parametrize("name", ["one-machine.sh", "slurm.sbatch"])
def test_the_scripts_parse_with_a_token_and_a_closed_dashboard(name):
    subprocess.run(["bash", "-n", FOLDER / name], check=True)
    script = (FOLDER / name).read_text()
    assert "RAY_AUTH_MODE=token" in script
    assert "--dashboard-host=127.0.0.1" in script
