"""Runs by name, `runs`, and `--extend`."""

import json

import pytest

from fsldist import api
from fsldist.common.errors import UserError
from fsldist.common.storage import exclusive
from fsldist.runs.board import read_scalars
from fsldist.runs.checkpoints import Checkpoint
from tests.helpers import TINY, assert_same_weights, command, tiny_run, write_files
from tests.trained import stop_in_the_fifth_step


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("FSLDIST_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home" / "runs"


def named(name, data):
    command("pretrain", *TINY["pretrain"], "--data", data.root, "--workers", 0, "--name", name)
    return api.open_run(name)


def test_a_name_serves_wherever_a_run_is_named_though_a_folder_of_photos_has_it(runs, glyphs, pretrained, tmp_path):
    run = named("my run", glyphs)
    write_files(tmp_path, {"my run/a.jpg": ""})
    assert run.root.path == str(runs / "my run")
    assert api.evaluate("my run", episodes=5) == api.evaluate(pretrained, episodes=5)
    for name in ("../up", "a/b", ".hidden", "", "timm:x"):
        with pytest.raises(UserError, match="cannot name a run"):
            named(name, glyphs)
    with pytest.raises(UserError, match="Give one of them"):
        api.pretrain(name="a", out=tmp_path / "b")


def test_runs_are_listed_with_their_state_shown_and_deleted(runs, glyphs):
    whole = named("whole", glyphs)
    stop_in_the_fifth_step("pretrain", glyphs, runs / "stopped")
    cut = tiny_run("pretrain", glyphs, runs / "cut")
    cut.latest.write(cut.latest.read()[:-1])
    write_files(runs, {"other/run.json": "{}", "whole/notes.txt": "mine"})
    rows = {row["name"]: row for row in json.loads(command("runs", "--json"))}
    assert {name: row["state"] for name, row in rows.items()} == {
        "whole": "finished",
        "stopped": "unfinished",
        "cut": "damaged",
    }
    assert (rows["stopped"]["step"], rows["stopped"]["steps"]) == (3, 6)
    assert rows["whole"]["val"] == pytest.approx(max(row["accuracy"] for row in whole.validation))
    assert rows["whole"]["test"] == pytest.approx({str(row["shots"]): row["accuracy"] for row in whole.test})
    assert "3 of 6" in command("runs", "--folder", runs)
    assert all(text in command("runs", "whole") for text in ("batch_size", "Validation", "5-way 1-shot"))

    with exclusive(api.open_run("stopped").root):
        assert api.list_runs("stopped")[0]["state"] == "running"
        for names, message in [
            (["cut", "stopped"], "is working on"),
            (["cut", "other"], "is no run"),
            ([], "Name the"),
        ]:
            with pytest.raises(UserError, match=message):
                command("runs", *names, "--delete")
    assert len(api.list_runs()) == 3
    command("runs", "cut", "stopped", "whole", "--delete")
    left = [str(path.relative_to(runs)) for path in runs.rglob("[!.]*")]
    assert sorted(left) == ["other", "other/run.json", "whole", "whole/notes.txt"]


@pytest.mark.parametrize("kind", ["pretrain", "metatrain"])
def test_at_a_constant_rate_an_extended_run_is_the_long_one_and_the_first_is_untouched(
    kind, glyphs, pretrained, tmp_path
):
    options = ("--schedule", "step", "--drop-factor", 1, "--warmup", 0, "--optimizer", "adam", "--lr", 0.001)
    options += ("--init", pretrained.root, "--width", 0.05) if kind == "metatrain" else ()
    short = tiny_run(kind, glyphs, tmp_path / "short", *options)
    long = tiny_run(kind, glyphs, tmp_path / "long", *options, "--steps", 12, "--validations", 4)
    before = {name: (short.root / name).read() for name in short.root.files()}
    for _ in range(2):  # The second finds it finished.
        command(kind, "--extend", short.root, "--steps", 12, "--workers", 0, "--out", tmp_path / "extended")
    extended = api.open_run(tmp_path / "extended")
    assert_same_weights(extended, long)
    assert before == {name: (short.root / name).read() for name in short.root.files()}
    assert [row["step"] for row in extended.validation] == [0, 3, 6, 12]
    assert [step for step, _ in read_scalars(extended.tensorboard / "train")["train/loss"]] == [3, 5, 6, 10, 12]
    best = max(extended.validation, key=lambda row: (row["accuracy"], row["step"]))
    assert Checkpoint.load(extended.best).step == best["step"] == extended.test[0]["step"]
    assert extended.record().training_classes == short.record().training_classes


def test_what_cannot_be_extended_is_refused(runs, glyphs, pretrained, tmp_path):
    stop_in_the_fifth_step("pretrain", glyphs, tmp_path / "stopped")
    for train, settings, message in [
        (api.pretrain, {"steps": 6}, "Give the new total"),
        (api.pretrain, {"steps": 9, "lr": 0.1}, "one new length"),
        (api.pretrain, {"steps": 9, "recipe": "cpu"}, "keeps the run's recipe"),
        (api.pretrain, {"minutes": 9}, "was not timed"),
        (api.pretrain, {"steps": 9, "out": pretrained}, "another experiment"),
        (api.pretrain, {"steps": 9, "extend": tmp_path / "stopped"}, "is not finished"),
        (api.metatrain, {"steps": 9}, "was not trained by `metatrain`"),
    ]:
        with pytest.raises(UserError, match=message):
            train(**{"extend": pretrained, "workers": 0} | settings)
    assert not runs.exists()
