"""What a released version wrote keeps opening. The files in `stored/` are made of noise, and never change."""

import shutil
from pathlib import Path

import pytest
import torch

from fsldist.common.storage import Location
from fsldist.data.manifest import open_dataset
from fsldist.runs.checkpoints import steps_done
from fsldist.runs.results import load_results
from fsldist.runs.run import Run
from fsldist.training.events import Progress
from fsldist.training.loop import Job, train
from fsldist.training.world import World
from tests.helpers import evaluate


@pytest.fixture(params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path):
    root = Location.of(shutil.copytree(request.param, tmp_path / "stored"))
    return open_dataset(root / "data"), Run(root / "run")


@pytest.mark.skipif(torch.cuda.is_available(), reason="it was scored in fp32")
def test_a_run_scores_as_it_did_on_the_same_episodes(stored):
    data, run = stored
    (before,) = load_results(run, "test")
    assert data.fingerprint == run.record().data_fingerprint
    (row,) = evaluate(run, "--data", data.root, "--shots", 1)
    assert row["fingerprint"] == before.conditions.fingerprint
    assert load_results(run, "test")[-1].accuracies.tolist() == before.accuracies.tolist()


def test_its_last_checkpoint_can_be_trained_on(stored):
    data, run = stored
    run.record_file.write(run.record_file.read().replace(b'"steps": 4', b'"steps": 5'))
    events = []
    train(Job(run, data.split("train")), World(torch.device("cpu")), events.append)
    assert [event.step for event in events if isinstance(event, Progress)] == [5] == [steps_done(run)]
