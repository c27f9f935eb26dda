"""What a released version wrote keeps opening. The files in `stored/` are made of noise, and never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from fsldist import Classifier
from fsldist.common.storage import Location
from fsldist.data.manifest import open_dataset
from fsldist.runs.checkpoints import steps_done
from fsldist.runs.results import load_results
from fsldist.runs.run import Run
from fsldist.training.events import Progress
from fsldist.training.loop import Job, train
from fsldist.training.recipes import load_recipe
from fsldist.training.world import World
from tests.helpers import command, evaluate


@pytest.fixture(params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture
def stored(folder):
    root = Location.of(folder)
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


def test_a_finished_search_gives_its_ranking_and_recipe_again(folder):
    best = folder / "search" / "best.toml"
    before = load_recipe("pretrain", str(best))
    best.unlink()
    places = "--recipe", folder / "recipe.toml", "--data", folder / "data", "--out", folder / "search"
    assert "-5.00 ± 7.54" in command("tune", folder / "space.toml", *places, "--steps", 2)
    assert load_recipe("pretrain", str(best)) == before


def test_a_classifier_answers_as_it_did_and_takes_more_photos(folder):
    images = torch.linspace(0, 40, 12 * 3 * 16 * 16).square().sin().abs().view(12, 3, 16, 16)
    classifier = Classifier.load(folder / "classifier.fsl")
    before = torch.tensor(json.loads((folder / "classifier-logits.json").read_text()))
    torch.testing.assert_close(classifier.logits(images[10:]), before, rtol=0.02, atol=0.02 * float(before.abs().max()))
    assert (classifier.review.tried, classifier.update({"c": images[10]}).classes) == (10, ["a", "b", "c"])


def test_a_classifier_keeps_its_threshold_and_its_reading_of_deep_grey(folder):
    file, deep = folder / "classifier.fsl", np.random.default_rng(0).integers(0, 1100, (16, 16), np.uint16)
    lowest = safetensors.torch.load_file(file)["held_out/familiarity"].sort().values
    Classifier.load(file).save(file)
    classifier = Classifier.load(file)
    assert [classifier.contents.held_out.threshold(rate) for rate in (0.1, 0.2, 0.5)] == lowest[[0, 1, 4]].tolist()
    images = [Image.fromarray(deep), Image.fromarray(np.rint(deep * (255 / 4095)).astype(np.uint8))]
    assert torch.equal(*classifier.logits(images))


def test_a_classifier_of_format_2_keeps_its_crop_through_a_new_head_and_a_new_file(tmp_path):
    folder = Path(__file__).parent / "stored_classifiers"
    wide = torch.linspace(0, 40, 12 * 3 * 16 * 40).square().sin().abs().view(12, 3, 16, 40)[10:]
    before, classifier = (
        json.loads((folder / "format-2-logits.json").read_text()),
        Classifier.load(folder / "format-2.fsl"),
    )
    torch.testing.assert_close(classifier.logits(wide), torch.tensor(before), rtol=0.02, atol=0)
    classifier.update(head="auto").save(tmp_path / "file")
    without_its_ends = wide * (abs(torch.arange(40) - 19.5) < 12)
    assert torch.equal(Classifier.load(tmp_path / "file").logits(without_its_ends), classifier.logits(wide))
