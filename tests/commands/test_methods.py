"""Every way to train through the commands, teachers, joined runs, and the list of them all."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from fsldist import Classifier, api
from fsldist.common.errors import UserError
from fsldist.evaluation.head_choice import HEADS
from fsldist.runs.checkpoints import Checkpoint, steps_done, under
from fsldist.training.recipes import METHODS, changed_recipe, load_recipe
from tests.helpers import assert_same_weights, command, evaluate, glyph_photos, tiny_run, write_files
from tests.trained import WAYS_TO_TRAIN, command_of, stop_in_the_fifth_step


@pytest.mark.skipif(torch.cuda.is_available(), reason="bit for bit only on the CPU")
@pytest.mark.parametrize("name", WAYS_TO_TRAIN)
def test_each_resumes_exactly_and_moves_every_weight(name, glyphs, pretrained, tmp_path):
    kind, options = command_of(name, pretrained)
    stop_in_the_fifth_step(kind, glyphs, tmp_path / "broken", *options)
    halfway = Checkpoint.load(api.open_run(tmp_path / "broken").latest)
    broken, whole = (tiny_run(kind, glyphs, tmp_path / each, *options) for each in ("broken", "whole"))
    assert_same_weights(broken, whole)
    last = Checkpoint.load(whole.latest).weights
    unmoved = {key for key, weight in halfway.weights.items() if torch.equal(weight, last[key])}
    assert halfway.step == 3
    assert unmoved == {key for key in last if key.startswith("teacher.") and "num_batches" not in key}


def test_a_head_brings_its_pooling_unless_the_user_or_the_start_has_one(glyphs, pretrained, tmp_path):
    def pooling(**settings):
        recipe = changed_recipe(load_recipe("metatrain", "paper"), settings, "test", strict=True)
        return recipe.pooled_blocks, recipe.pooling

    assert pooling(head="maml") == (4, "flatten")
    assert pooling(head="r2d2", pooling="max") == (4, "max")
    assert pooling(head="anil", backbone="timm:resnet18") == (None, "mean")
    options = {"data": glyphs.root.path, "recipe": "demo", "steps": 1, "validations": 0, "test_episodes": 0}
    run = api.metatrain(head="r2d2", init=pretrained, out=tmp_path, workers=0, **options)
    assert run.record().networks["backbone"]["pooling"] == "mean"
    with pytest.raises(UserError, match="--init takes pooling = mean"):
        api.metatrain(head="r2d2", init=pretrained, pooling="bdc", workers=0, **options)
    with pytest.raises(UserError, match="maml is a head"):
        api.metatrain(method="maml", **options)


def test_a_start_keeps_its_weights_with_other_pools(glyphs, pretrained, tmp_path):
    options = {"data": glyphs.root.path, "recipe": "demo", "steps": 1, "workers": 0}
    untested = {"validations": 0, "test_episodes": 0, "lr": 1e-9}
    run = api.metatrain(init=pretrained, pooled_blocks=4, out=tmp_path / "run", **options, **untested)
    assert run.record().networks["backbone"] == pretrained.record().networks["local"] | {"pooled_blocks": 4}
    earlier = api.open_run(pretrained.root.path).backbone("local")
    torch.testing.assert_close(list(run.backbone().parameters()), list(earlier.parameters()))

    rows = '[[row]]\nname = "kept"\ntrain.head = "r2d2"\n[[row]]\nname = "changed"\ntrain.pooled_blocks = 4'
    recipe = 'base = "demo"\nvalidations = 0\nqueries = 2'
    write_files(tmp_path, {"study.toml": f'title = "t"\ncommand = "metatrain"\n{rows}', "recipe.toml": recipe})
    options |= {"recipe": tmp_path / "recipe.toml", "out": tmp_path / "runs", "init": pretrained}
    api.study(tmp_path / "study.toml", episodes=2, shots=1, **options)
    records = [api.open_run(folder).record() for folder in (tmp_path / "runs").iterdir()]
    pools = {record.recipe["head"]: record.networks["backbone"]["pooled_blocks"] for record in records}
    assert pools == {"r2d2": 3, "watf": 4}


def test_a_teacher_is_part_of_the_run_wherever_it_lies(glyphs, pretrained, tmp_path):
    def student(teacher, *more):
        return tiny_run("pretrain", glyphs, tmp_path / "student", "--method", "distill", "--teacher", teacher, *more)

    one = ("--networks", "local", "--no-rotations", "--width", 0.1)
    weights = Checkpoint.load(student(pretrained.root, *one).latest).weights
    chosen = Checkpoint.load(pretrained.chosen())
    assert torch.equal(weights["teacher.classifiers.global.bias"], chosen.weights["heads.global.classifier.bias"])
    for key, tensor in chosen.backbone("local").items():
        assert "num_batches" in key or torch.equal(under("teacher.backbones.local.", weights)[key], tensor)

    student(shutil.copytree(pretrained.root.path, tmp_path / "moved"), *one)
    other = tiny_run("pretrain", glyphs, tmp_path / "other", "--seed", 1, "--steps", 1, "--validations", 0)
    with pytest.raises(UserError, match="teacher's weights: the run has"):
        student(other.root, *one)


def test_what_cannot_teach_is_refused(glyphs, pretrained, tmp_path):
    def train(*options):
        return tiny_run("pretrain", glyphs, tmp_path / "student", *options)

    episodic = tiny_run(
        "metatrain", glyphs, tmp_path / "episodic", "--steps", 1, "--validations", 0, "--test-episodes", 0
    )
    stop_in_the_fifth_step("pretrain", glyphs, tmp_path / "unfinished")
    for teacher, message in ((episodic.root, "no linear classifier"), (tmp_path / "unfinished", "a finished run")):
        with pytest.raises(UserError, match=message):
            train("--method", "distill", "--teacher", teacher)
    with pytest.raises(UserError, match="needs a finished run as its --teacher"):
        train("--method", "distill")
    with pytest.raises(UserError, match="Add --method distill"):
        train("--teacher", pretrained.root)
    with pytest.raises(UserError, match="so it has other classes"):
        api.pretrain(method="distill", teacher=pretrained)
    assert not (tmp_path / "student").exists()


def test_a_study_trains_a_rows_teacher_first(glyphs, tmp_path):
    study = 'title = "t"\n[[row]]\nname = "first"\n[[row]]\nname = "taught"\npretrain = {}\ntrain.method = "distill"'
    recipe = 'base = "demo"\nwidth = 0.05\nbatch_size = 4\nvalidations = 0\nnetworks = ["local"]'
    write_files(tmp_path, {"study.toml": study, "recipe.toml": recipe})
    options = {"recipe": tmp_path / "recipe.toml", "steps": 2, "episodes": 4, "shots": 1, "workers": 0, "seeds": 2}
    rows = api.study(tmp_path / "study.toml", data=glyphs.root.path, out=tmp_path / "runs", **options)
    assert [(row["name"], row["seeds"]) for row in rows] == [("first", 2), ("taught", 2)]
    records = [api.open_run(folder).record() for folder in (tmp_path / "runs").iterdir()]
    assert sorted(record.init["seeds"] for record in records if record.teacher) == ["0", "1"]
    assert len(records) == 4


@pytest.fixture(scope="module")
def conv4(glyphs, tmp_path_factory):
    return tiny_run("metatrain", glyphs, tmp_path_factory.mktemp("conv4"), "--head", "prototypes", "--pooled-blocks", 1)


def test_joined_runs_are_one_model_with_the_features_of_all(pretrained, conv4, glyphs, tmp_path):
    assert "local, global, backbone" in command("join", pretrained.root, conv4.root, "--out", tmp_path / "joined")
    joined = api.open_run(tmp_path / "joined")
    parts = [api.features(pretrained, network="local"), api.features(pretrained, network="global"), api.features(conv4)]
    expected = torch.cat([torch.nn.functional.normalize(features) for features, _ in parts], dim=1)
    torch.testing.assert_close(api.features(joined)[0], expected)
    assert (
        evaluate(joined, "--network", "local")[0]["accuracy"]
        == evaluate(pretrained, "--network", "local")[0]["accuracy"]
    )
    assert len(api.compare([pretrained, joined], shots=1)) == 2
    assert Classifier.fit(glyph_photos({"a": 2, "b": 2}), model=joined.root).classes == ["a", "b"]
    with pytest.raises(UserError, match="feature maps differ in size"):
        evaluate(joined, "--head", "dn4")
    with pytest.raises(UserError, match="another run already"):
        api.join([pretrained, conv4], out=conv4)
    with pytest.raises(UserError, match="two different runs"):
        api.join([conv4, conv4], out=tmp_path / "twice")
    assert steps_done(conv4) == 6


def test_a_joined_run_has_seen_the_classes_of_each(pretrained, glyphs, tmp_path):
    names = [name for split in glyphs.splits.values() for name in split.classes]
    trained_on = [glyphs.split("train").classes[0], glyphs.split("test").classes[0]]
    lines = [f"{'train' if name in trained_on else 'test'},{name}" for name in names]
    write_files(tmp_path, {"splits.csv": "\n".join(["split,class", *lines])})
    for size, message in ((32, "trained on 1 of the 6 classes"), (40, "differ in size or crop")):
        api.prepare(glyphs.root.path, out=tmp_path / f"data{size}", size=size, splits=tmp_path / "splits.csv")
        few = {"steps": 1, "width": 0.05, "batch_size": 2, "validations": 0, "test_episodes": 0, "workers": 0}
        other = api.pretrain(data=tmp_path / f"data{size}", recipe="demo", **few)
        with pytest.raises(UserError, match=message):
            api.evaluate(api.join([pretrained, other], out=tmp_path / f"joined{size}"))


def test_the_catalogue_has_everything_with_its_paper_and_is_in_the_manual(tmp_path, monkeypatch):
    rows = json.loads(command("catalogue", "--json"))
    assert [row["name"] for row in rows] == [*METHODS.shipped(), *HEADS.shipped(), "bdc"]
    assert all(row["paper"] and row["summary"] and row["description"] for row in rows)
    assert command("catalogue", "--format", "markdown") in (Path(__file__).parents[2] / "docs/catalogue.md").read_text()

    own = '"""Mine."""\nfrom fsldist.heads import R2D2\nclass Mine(R2D2):\n    def __init__(self, x=2): pass'
    monkeypatch.syspath_prepend(write_files(tmp_path, {"fsldist_heads/listed.py": own}))
    assert command("catalogue", "listed").split("\n\n") == ["listed, a head: trains", "Mine.", "Settings: x=2\n"]
    with pytest.raises(UserError, match="deepemd"):
        command("catalogue", "deepend")
