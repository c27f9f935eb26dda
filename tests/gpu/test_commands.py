"""Every command and head on a GPU, real or pretend. A part that falls back fails the test: see `conftest.py`."""

import json

import numpy as np
import pytest

from fsldist import Classifier
from fsldist.evaluation.head_choice import HEADS as REGISTRY
from fsldist.runs.results import load_results
from tests.helpers import command, evaluate, glyph_photos, tiny_run, write_photos, write_timm_model
from tests.trained import WAYS_TO_TRAIN, command_of

pytestmark = pytest.mark.gpu
HEADS = [name for name in REGISTRY.shipped() if name not in ("relation", "feat", "maml")]  # Those need their own run.
FEW = ("--episodes", 4, "--queries", 2)


@pytest.fixture(scope="module")
def run(glyphs, tmp_path_factory):
    return tiny_run("pretrain", glyphs, tmp_path_factory.mktemp("run"), "--precision", "auto", "--test-episodes", 2)


@pytest.mark.parametrize("name", WAYS_TO_TRAIN)
def test_each_way_to_train_is_trained_and_tested(name, run, glyphs, tmp_path, capsys):
    kind, options = command_of(name, teacher=run)
    options += ("--shots", 2) if kind == "metatrain" else ()
    trained = tiny_run(kind, glyphs, tmp_path, *options, "--precision", "auto", "--steps", 3, "--validations", 1)
    assert np.isfinite(load_results(trained, "test")[0].losses).all()
    assert "on the CPU" not in capsys.readouterr().err


def test_a_transformer_is_fine_tuned(glyphs, tmp_path):
    backbone, _ = write_timm_model(tmp_path / "model", "test_vit")
    options = [
        "--steps",
        "2",
        "--queries",
        "2",
        "--validations",
        "0",
        "--test-episodes",
        "2",
        "--workers",
        "0",
        "--head",
        "prototypes",
    ]
    output = command("metatrain", "--data", glyphs.root, "--backbone", backbone, "--out", tmp_path / "run", *options)
    assert "5-way 1-shot" in output


@pytest.mark.parametrize("head", [*HEADS, "prototypes,centre,crops=3,support_copies=1"])
def test_a_head_scores_as_it_does_on_the_cpu(head, run, on_the_cpu):
    options = ("--head", head, "--shots", 2, "--episodes", 10, "--queries", 5)
    with on_the_cpu():
        (expected,) = evaluate(run, *options)
    (found,) = evaluate(run, *options)
    assert found["accuracy"] == pytest.approx(expected["accuracy"], abs=6)  # The features are made in bf16.


@pytest.mark.parametrize(
    "options",
    [
        "--protocol imbalanced --shots 1",
        "--protocol variable",
        "--protocol all-way --shots 1",
        "--protocol open-set --shots 1 --ways 3",
        "--head finetune,backbone,steps=2 --network local --shots 1",
    ],
)
def test_a_protocol_or_a_head_on_images_scores_as_it_does_on_the_cpu(options, run, on_the_cpu):
    arguments = (*options.split(), "--episodes", 3, "--precision", "fp32")
    with on_the_cpu():
        (expected,) = evaluate(run, *arguments)
    (found,) = evaluate(run, *arguments)
    assert [found["accuracy"], found.get("auroc")] == pytest.approx(
        [expected["accuracy"], expected.get("auroc")], abs=2
    )


@pytest.mark.parametrize("head", ["simpleshot", "logistic", "watf", "frn"])
def test_a_classifier_is_fitted_and_answers_as_it_does_on_the_cpu(head, run, tmp_path, on_the_cpu):
    photos, file = write_photos(tmp_path / "photos", glyph_photos({"a": 3, "b": 3})), tmp_path / "mine.fsl"
    command("fit", photos, "--model", run.root, "--head", head, "--out", file)
    found = json.loads(command("predict", file, photos, "--json"))
    with on_the_cpu():
        expected = Classifier.load(file).predict(photos)
    assert [row["probability"] for row in found] == pytest.approx([each.probability for each in expected], abs=0.02)


def test_a_classifier_draws_its_regions_and_is_exported(run, tmp_path):
    photos, file = write_photos(tmp_path / "photos", glyph_photos({"a": 2, "b": 2})), tmp_path / "mine.fsl"
    command("fit", photos, "--model", run.root, "--network", "local", "--out", file)
    command("predict", file, photos / "a/0.png", "--regions", tmp_path / "regions")
    assert len(list((tmp_path / "regions").iterdir())) == 1
    command("export", file, "--out", tmp_path / "mine.onnx")
    assert (tmp_path / "mine.onnx").stat().st_size > 1000


def test_heads_are_compared_and_searched(run, tmp_path):
    assert "dn4" in command("compare", run.root, "--heads", "prototypes", "dn4", "--shots", 1, *FEW)
    (space := tmp_path / "space.toml").write_text("[space]\nc = [1, 10]")
    assert "Test the best" in command("tune", space, "--run", run.root, "--out", tmp_path / "search")


def test_a_report_draws_every_figure(run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("fsldist.figures.reconstruction.STEPS", 5)
    command("report", run.root, "--shots", 1, *FEW, "--out", tmp_path / "report.html")
    assert "left out" not in capsys.readouterr().err
    assert len(list(tmp_path.rglob("*.png"))) >= 7


def test_a_study_trains_its_runs(glyphs, tmp_path):
    recipe = 'base = "demo"\nwidth = 0.2\nqueries = 2\nval_episodes = 2\nvalidations = 1\ntest_episodes = 2'
    (tmp_path / "recipe.toml").write_text(recipe)
    options = ["--recipe", tmp_path / "recipe.toml", "--steps", 2, "--workers", 0, "--out", tmp_path / "study"]
    assert "±" in command("study", "watf-main", "--data", glyphs.root, *options)
