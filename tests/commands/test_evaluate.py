import shutil

import pytest

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.runs.results import load_results
from fsldist.runs.run import Run
from tests.helpers import command, evaluate, file_of, noise, write_files


@pytest.fixture
def run(pretrained, tmp_path):
    return Run(Location.of(shutil.copytree(pretrained.root.path, tmp_path / "run")))


def test_json_rows_match_the_stored_episodes_and_change_no_checkpoint(run):
    before = run.best.read()
    rows = evaluate(run, "--ways", 4, "--shots", 2, 3, "--episodes", 7)
    assert [(row["head"], row["ways"], row["shots"], row["episodes"], row["transductive"]) for row in rows] == [
        ("logistic", 4, shots, 7, False) for shots in (2, 3)
    ]
    stored = {result.conditions.fingerprint: result.accuracies for result in load_results(run, "test")}
    for row in rows:
        assert len(stored[row["fingerprint"]]) == 7
        assert row["accuracy"] == pytest.approx(100 * stored[row["fingerprint"]].mean())
        assert 0 < row["ci95"] < 50
    assert run.best.read() == before


def test_each_network_and_head_is_scored_and_labelled(run):
    choices = [
        ["--network", "local"],
        ["--network", "global"],
        [],
        ["--head", "dn4"],
        ["--head", "watf"],
        ["--head", "watf", "--inductive"],
    ]
    rows = [evaluate(run, "--shots", 5, *choice)[0] for choice in choices]
    assert [row["transductive"] for row in rows] == [False] * 4 + [True, False]
    assert len({(row["accuracy"], row["ci95"]) for row in rows}) == 6


def test_another_data_set_of_another_size_can_be_scored(run, tmp_path):
    photos = write_files(tmp_path / "photos", {f"kind {n % 5}/{n}.png": file_of(noise(n, (60, 45))) for n in range(15)})
    command("prepare", photos, "--out", tmp_path / "other")
    (row,) = evaluate(run, "--data", tmp_path / "other", "--shots", 1, "--queries", 2)
    assert (row["data"], row["episodes"]) == ("photos", 20)


def test_classes_that_the_run_was_trained_on_are_refused_under_any_name(run, glyphs, tmp_path):
    with pytest.raises(UserError, match="trained on 6 of the 6 classes"):
        evaluate(run, "--split", "train")
    assert evaluate(run, "--split", "train", "--allow-seen-classes")[0]["split"] == "train"

    from fsldist.data.shards import read_images

    renamed = list(read_images(glyphs.root, glyphs.split("train").shards[0]))[:22]
    files = {f"renamed/{n}.png": file for n, file in enumerate(renamed)} | {"new/0.png": file_of(noise(1))}
    command("prepare", write_files(tmp_path / "photos", files), "--out", tmp_path / "other")
    with pytest.raises(UserError, match="1 of the 2 classes of this split:\n  'renamed'"):
        evaluate(run, "--data", tmp_path / "other")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--k", 5], "--k has no effect on the logistic head"),
        (["--network", "globl"], "Did you mean 'global'"),
        (["--shots", 10], "need 25 images a class"),
        (["--episodes", 10**9], "less than or equal to 10000000"),
        (["--head", "dn4", "--k", 17], "fewer than k = 17"),
    ],
)
def test_mistakes_are_named(run, more, message):
    with pytest.raises(UserError, match=message):
        evaluate(run, *more)


def test_a_damaged_or_newer_run_is_named(run):
    run.best.write(run.best.read()[:-10])
    with pytest.raises(UserError, match=r"best\.safetensors is damaged"):
        evaluate(run)
    run.record_file.write(run.record_file.read().replace(b'"format": 1', b'"format": 2'))
    with pytest.raises(UserError, match="format version 2"):
        evaluate(run)
