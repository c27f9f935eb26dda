"""timm backbones, from folders of random weights."""

import json
import shutil

import pytest
import torch

from fsldist import Classifier
from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.evaluation.embedding import Embedder
from fsldist.evaluation.provenance import Provenance
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.run import Run
from tests.helpers import command, evaluate, glyph_photos, write_timm_model


@pytest.fixture(params=["test_resnet", "test_vit"])
def saved(request, tmp_path):
    return write_timm_model(tmp_path / "model", request.param)


def test_features_are_the_models_own_with_its_own_normalisation(saved):
    name, original = saved
    model, config = Provenance(name).model(), original.pretrained_cfg
    images = torch.randint(0, 256, (2, 160, 160, 3), dtype=torch.uint8)
    inputs = ((images / 255 - torch.tensor(config["mean"])) / torch.tensor(config["std"])).permute(0, 3, 1, 2)
    found = original.forward_features(inputs)
    expected = {False: original.forward_head(found, pre_logits=True)[:, None]}
    expected[True] = found[:, 1:] if found.ndim == 3 else found.flatten(2).mT
    for local, features in expected.items():
        ours = Embedder(model, local).tuned_for(torch.device("cpu"))(images)
        torch.testing.assert_close(ours, features, atol=1e-4, rtol=1e-4)
        assert model.feature_shape(local) == features.shape[1:]


def test_results_are_marked_as_pretrained_wherever_they_are_shown(saved, glyphs, pretrained, tmp_path):
    ours = shutil.copytree(pretrained.root.path, tmp_path / "run")
    options = ["--data", glyphs.root, "--episodes", 5, "--shots", 1]
    assert "logistic, pretrained" in command("evaluate", saved[0], *options)
    rows = json.loads(command("compare", ours, saved[0], *options, "--json"))
    assert [row["pretrained"] for row in rows] == [False, True]
    assert "may have seen these classes" in command("compare", ours, saved[0], *options)
    with pytest.raises(UserError, match="was trained at 32 pixels"):
        command("compare", ours, saved[0], *options, "--size", 64)


def test_metatrain_starts_from_its_weights_and_the_run_needs_them_no_more(saved, glyphs, tmp_path):
    options = "--steps 3 --validations 1 --val-episodes 9 --test-episodes 9 --queries 2 --k 1 --groups-per-step 2"
    places = ["--data", glyphs.root, "--out", tmp_path / "run", "--workers", 0, "--eager"]
    assert "pretrained" in command("metatrain", "--backbone", saved[0], *options.split(), *places)
    run = Run(Location.of(tmp_path / "run"))
    name, before = next(saved[1].named_parameters())
    after = Checkpoint.load(run.latest).backbone("backbone")
    assert 0 < (after[f"model.{name}"] - before).abs().max() < 1e-3
    for name, statistic in saved[1].named_buffers():
        if "running" in name:
            assert torch.equal(after[f"model.{name}"], statistic)
    shutil.rmtree(tmp_path / "model")
    assert evaluate(run, "--head", "prototypes")[0]["pretrained"]


def test_a_run_from_before_timms_own_preprocessing_keeps_its_own_and_does_not_pair(glyphs, pretrained, tmp_path):
    name, _ = write_timm_model(tmp_path / "model", "test_vit")
    options = "--steps 1 --validations 0 --test-episodes 0 --queries 2 --k 1 --groups-per-step 1 --workers 0 --eager"
    command("metatrain", "--backbone", name, *options.split(), "--data", glyphs.root, "--out", tmp_path / "run")
    run, scoring = Run(Location.of(tmp_path / "run")), ["--episodes", 5, "--shots", 1]
    (new,) = evaluate(run, *scoring)
    record = json.loads(run.record_file.read())
    stored = record["networks"]["backbone"]["pretrained"]
    record["networks"]["backbone"]["pretrained"] = {key: stored[key] for key in ("name", "mean", "std", "fixed_size")}
    run.record_file.write(json.dumps(record).encode())
    assert Provenance(str(run.root)).model().transform == Provenance(str(pretrained.root)).model().transform
    assert evaluate(run, *scoring)[0]["fingerprint"] != new["fingerprint"]
    with pytest.raises(UserError, match="own preprocessing"):
        command("compare", run.root, name, "--data", glyphs.root, "--queries", 2, *scoring)


def test_a_classifier_holds_its_backbone(saved, tmp_path):
    photos = glyph_photos({"a": 2, "b": 2})
    fitted = Classifier.fit(photos, model=saved[0], size=64)
    fitted.save(tmp_path / "file")
    shutil.rmtree(tmp_path / "model")
    assert torch.equal(Classifier.load(tmp_path / "file").logits(photos["a"]), fitted.logits(photos["a"]))


def test_mistakes_are_named(glyphs):
    with pytest.raises(UserError, match="Did you mean 'resnet18"):
        command("evaluate", "timm:resnet18x.a1_in1k", "--data", glyphs.root)
    with pytest.raises(UserError, match="no data of its own"):
        command("evaluate", "timm:resnet18")
    with pytest.raises(UserError, match="pretrained already"):
        command("pretrain", "--backbone", "timm:resnet18", "--data", glyphs.root)
