"""The files in `cluster/`, as far as they can be checked with no cluster."""

import json
import shlex
import subprocess
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import jsonschema
import pytest
import yaml

from fsldist.cli.parsing import parse_training
from fsldist.settings.options import PretrainOptions

FOLDER = Path(__file__).parents[1] / "cluster"


def test_the_launcher_file_fits_rays_schema_with_a_token_and_a_closed_dashboard():
    config = yaml.safe_load((FOLDER / "aws.yaml").read_text())
    jsonschema.validate(
        config, json.loads(distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text())
    )
    assert config["auth_mode"] == "token"
    # Ray's own profile for the head may not pass a role on to the workers.
    assert all("IamInstanceProfile" in node["node_config"] for node in config["available_node_types"].values())
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_the_ray_job_has_a_token_no_public_service_and_a_command_that_parses():
    job = yaml.safe_load((FOLDER / "rayjob.yaml").read_text())["spec"]
    cluster = job["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert f"ray=={cluster['rayVersion']}" in (FOLDER / "Dockerfile").read_text()
    options = parse_training("pretrain", "", shlex.split(job["entrypoint"])[3:], PretrainOptions)
    assert options["workers"] <= cluster["workerGroupSpecs"][0]["maxReplicas"]


def test_the_image_finds_the_driver_on_gke_and_has_the_extras_that_commands_need():
    image = (FOLDER / "Dockerfile").read_text()
    extras = tomllib.loads((FOLDER.parent / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert f"[{','.join(sorted(set(extras) - {'all', 'benchmarks', 'dev', 'docs'}))}]" in image
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in image


@pytest.mark.parametrize("name", ["one-machine.sh", "slurm.sbatch"])
def test_the_scripts_parse_with_a_token_and_a_closed_dashboard(name):
    subprocess.run(["bash", "-n", FOLDER / name], check=True)
    script = (FOLDER / name).read_text()
    assert "RAY_AUTH_MODE=token" in script
    assert "--dashboard-host=127.0.0.1" in script
