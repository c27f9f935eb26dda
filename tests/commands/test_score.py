"""`score`, its page, `photos`, and what `predict` can list."""

import csv
import json
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from fsldist import Classifier, api
from fsldist.common.errors import UserError
from fsldist.evaluation.embedding import Embedder
from tests.helpers import command, file_of, glyph_photos, write_files, write_photos

COUNTS = {"<i>oak": 6, "=elm": 6, "ash": 6}
PHOTOS, NEW = glyph_photos(COUNTS), glyph_photos(COUNTS, first=50)
MIXED_UP = NEW | {"ash": NEW["ash"][:4] + NEW["=elm"][4:], "=elm": NEW["=elm"][:4] + NEW["ash"][4:]}


@pytest.fixture
def fitted(pretrained, tmp_path):
    photos = write_photos(tmp_path / "photos", PHOTOS)
    command("fit", photos, "--model", pretrained.root, "--distinct-photos", "--out", tmp_path / "trees.fsl")
    return tmp_path / "trees.fsl"


@pytest.fixture
def test(tmp_path):
    return write_photos(tmp_path / "new", MIXED_UP)


def test_every_figure_follows_from_the_answers_of_predict(fitted, test):
    score, rows = (json.loads(command(name, fitted, test, "--json")) for name in ("score", "predict"))
    for row in rows:
        row["name"] = row["path"].removeprefix(f"{test}/")
        row["truth"] = row["name"].split("/")[0]
        row["right"] = row["label"] == row["truth"]
    wrong = sorted((row for row in rows if not row["right"]), key=lambda row: -row["probability"])
    interval = binomtest(18 - len(wrong), 18).proportion_ci()
    bins = [[row for row in rows if int(10 * row["probability"]) == n] for n in range(10)]
    assert 0 < len(wrong) < 18
    assert score["accuracy"] == pytest.approx(100 - 100 * len(wrong) / 18)
    assert score["interval"] == pytest.approx([100 * interval.low, 100 * interval.high])
    assert {each["label"]: each["recall"] for each in score["recalls"]} == pytest.approx(
        {name: 100 * np.mean([row["right"] for row in rows if row["truth"] == name]) for name in COUNTS}
    )
    assert {(a, b): n for a, b, n in score["confused"]} == Counter((row["truth"], row["label"]) for row in wrong)
    assert [each["name"] for each in score["wrong"]] == [row["name"] for row in wrong]
    gaps = [abs(sum(row["probability"] - row["right"] for row in each)) for each in bins]
    assert score["calibration_error"] == pytest.approx(100 * sum(gaps) / 18, abs=1e-3)
    assert f"{score['accuracy']:.1f}%" in command("score", fitted, test)
    assert "'=elm" in command("score", fitted, test, "--format", "csv")


def test_fitted_photos_are_refused_under_any_name_or_class(fitted, test, tmp_path):
    expected = api.score(fitted, test).accuracy
    write_files(test, {"ash/copy.bmp": file_of(PHOTOS["=elm"][0], "BMP")})
    with pytest.raises(UserError, match=r"(?s)fitted on 1 of these.*ash/copy\.bmp.*--skip-fitted"):
        api.score(fitted, test)
    assert api.score(fitted, test, skip_fitted=True).accuracy == expected
    with pytest.raises(UserError, match="photos that it has not seen"):
        api.score(fitted, tmp_path / "photos", skip_fitted=True)


def test_so_is_a_recompressed_copy(pretrained):
    classifier = Classifier.fit(PHOTOS, model=pretrained.root)
    with pytest.raises(UserError, match="near-duplicates"):
        classifier.score({"ash": [file_of(PHOTOS["ash"][0], "JPEG", quality=90)]})


def test_letter_case_other_classes_and_other_splits_do_not_change_the_score(fitted, test, tmp_path):
    write_photos(tmp_path / "source" / "train", PHOTOS)
    others = {"fir": glyph_photos({"x": 1}, first=90)["x"]}
    write_photos(tmp_path / "source" / "test", {name.upper(): images for name, images in MIXED_UP.items()} | others)
    score, expected = api.score(fitted, tmp_path / "source"), api.score(fitted, test)
    assert (score.recalls, score.other_classes) == (expected.recalls, ["fir"])
    with pytest.raises(UserError, match="No photo is of one of the classifier's classes"):
        Classifier.load(fitted).score(others)


def test_the_page_has_a_picture_of_each_wrong_photo_and_no_path(fitted, test, tmp_path):
    for _ in range(2):  # The second replaces the first.
        page = api.report(fitted, photos=test, out=tmp_path / "score.html").read_text()
    assert page.count("data:image/jpeg;base64,/9j/") == len(api.score(fitted, test).wrong) > 0
    assert "&lt;i&gt;oak" in page and "<i>" not in page and str(tmp_path) not in page
    assert "'=elm" in (tmp_path / "score-files/score/recalls.csv").read_text()
    for options, message in [([], "Name them with --photos"), (["--photos", test, "--shots", 1], "do not apply")]:
        with pytest.raises(UserError, match=message):
            command("report", fitted, *options, "--out", tmp_path / "score.html")


def test_the_top_classes_are_those_of_the_logits_in_every_format(fitted, test):
    classifier, photo = Classifier.load(fitted), test / "ash" / "0.png"
    probabilities, numbers = classifier.logits(photo)[0].softmax(dim=0).sort(descending=True)
    labels = [classifier.classes[n] for n in numbers]
    (row,) = json.loads(command("predict", fitted, photo, "--top", 9, "--json"))
    assert row["top"] == [{"label": y, "probability": p} for y, p in zip(labels, probabilities.tolist(), strict=True)]
    (record,) = csv.DictReader(command("predict", fitted, photo, "--top", 2, "--format", "csv").splitlines())
    assert (record["label_2"].lstrip("'"), float(record["probability_2"])) == (labels[1], probabilities[1].item())
    assert [line.split()[0] for line in command("predict", fitted, photo, "--top", 3).splitlines()[1:]] == labels


def test_the_photos_worth_labelling_are_new_and_start_with_the_most_doubtful(fitted, test, tmp_path):
    rows = json.loads(command("predict", fitted, tmp_path / "photos", test, test, "--worth-labelling", 4, "--json"))
    margins = {
        each.path: each.top[0].probability - each.top[1].probability for each in api.predict(fitted, test, top=2)
    }
    assert len({row["path"] for row in rows} & margins.keys()) == len(rows) == 4
    assert rows[0]["path"] == min(margins, key=margins.get)


def test_photos_are_listed_and_the_head_is_changed_with_nothing_embedded(fitted, pretrained, test, monkeypatch):
    before = Classifier.load(fitted).logits(test)
    logistic = Classifier.fit(PHOTOS, model=pretrained.root, head="logistic,c=7", distinct_photos=True).logits(test)
    for head, expected in [("logistic,c=7", logistic), ("auto", before)]:
        with monkeypatch.context() as patch:
            patch.delattr(Embedder, "forward")
            command("fit", "--update", fitted, "--head", head)
            rows = json.loads(command("photos", fitted, "--json"))
        classifier = Classifier.load(fitted)
        assert torch.equal(classifier.logits(test), expected)
        assert [row["name"] for row in rows] == sorted(classifier.photos)
        assert 100 * np.mean([row["answer"] == row["label"] for row in rows]) == pytest.approx(
            classifier.review.accuracy
        )
    assert "ash/3.png" in command("photos", fitted)
