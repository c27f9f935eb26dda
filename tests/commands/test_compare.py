import csv
import json
import re
import shutil

import numpy as np
import pytest

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.runs.run import Run
from fsldist.runtime import evaluate_run
from tests.helpers import command, evaluate, file_of, noise, tiny_run, write_files


@pytest.fixture(scope="module")
def runs(pretrained, glyphs, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    first = Run(Location.of(shutil.copytree(pretrained.root.path, root / "pair")))
    others = {"pair-1": ["--seed", 1], "=slow": ["--lr", 0.001], "=slow-1": ["--lr", 0.001, "--seed", 1]}
    return [first, *(tiny_run("pretrain", glyphs, root / name, *more) for name, more in others.items())]


def compare(*arguments):
    return json.loads(command("compare", *arguments, "--json"))


def test_seeds_make_one_line_from_the_stored_results(runs, monkeypatch):
    alone = [evaluate(run, "--shots", 5)[0]["accuracy"] for run in runs]
    monkeypatch.setattr(evaluate_run, "evaluate", None)
    pair, slow = compare(*(run.root for run in runs), "--shots", 5)
    assert [(row["name"], row["seeds"]) for row in (pair, slow)] == [("pair", 2), ("=slow", 2)]
    assert slow["difference"] == pytest.approx(np.mean(alone[2:]) - np.mean(alone[:2]))
    assert pair["seed_sd"] == pytest.approx(np.std(alone[:2], ddof=1))


def test_heads_and_networks_of_one_run_agree_with_evaluate(runs):
    heads = ["logistic", "tim,steps=5", "watf,k=1,inductive", "logistic,support_copies=2"]
    rows = compare(runs[0].root, "--heads", *heads, "--networks", "local", "both", "--shots", 1)
    assert [row["transductive"] for row in rows] == [False, True, False, False] * 2
    for row, head in zip(rows, heads, strict=False):
        assert row["name"] == f"local, {head}"
        assert row["accuracy"] == evaluate(runs[0], "--head", head, "--network", "local", "--shots", 1)[0]["accuracy"]


def test_every_format_has_the_same_figures(runs):
    arguments = [runs[0].root, runs[2].root, "--shots", 1]
    row = compare(*arguments)[1]
    for form, sign in (("terminal", "±"), ("markdown", "±"), ("latex", r"$\pm$")):
        printed = command("compare", *arguments, "--format", form).replace("$+$", "+").replace("$-$", "-")
        assert f"{row['difference']:+.2f} {sign} {row['difference_ci95']:.2f}" in printed
    best = max(round(each["accuracy"], 2) for each in compare(*arguments))
    assert set(re.findall(r"selectfont ([\d.]+)", printed)) == {f"{best:.2f}"}
    record = list(csv.DictReader(command("compare", *arguments, "--format", "csv").splitlines()))[1]
    assert (record["name"], float(record["difference"])) == ("'=slow", row["difference"])


def test_other_images_or_episodes_are_refused_before_any_scoring(runs, glyphs, tmp_path, monkeypatch):
    episodic = tiny_run("metatrain", glyphs, tmp_path / "episodic")
    photos = write_files(tmp_path / "photos", {f"{n % 15}/{n}.png": file_of(noise(n, (32, 32))) for n in range(300)})
    command("prepare", photos, "--out", tmp_path / "data", "--size", 32)
    other = tiny_run("pretrain", glyphs, tmp_path / "other", "--data", tmp_path / "data")
    assert len(compare(runs[0].root, episodic.root, "--queries", 3)) == 4
    monkeypatch.setattr(evaluate_run, "evaluate", None)
    for run in (episodic, other):
        with pytest.raises(UserError, match="not on the same images and episodes"):
            compare(runs[0].root, run.root)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([], "two runs or more"),
        (["--heads", "tim", "protoypes"], "Did you mean 'prototypes'"),
        (["--heads", "tim", "tim,step=3"], "Did you mean 'steps'"),
        (["--heads", "tim", "tim,steps=many"], "steps of the tim head cannot be 'many'"),
        (["--heads", "tim", "watf,crops=2"], "takes feature maps"),
        (["--heads", "tim", "tim"], "the same name"),
    ],
)
def test_mistakes_are_named(runs, more, message):
    with pytest.raises(UserError, match=message):
        compare(runs[0].root, *more)
