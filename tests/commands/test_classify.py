"""`fit`, `predict` and `export` as users call them."""

import csv
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from fsldist import Classifier, fit
from fsldist.common.errors import UserError
from tests.helpers import command, file_of, glyph_photos, write_files, write_photos


@pytest.fixture
def fitted(pretrained, tmp_path):
    """The run is deleted afterwards."""
    photos = write_photos(tmp_path / "photos", glyph_photos({"=one": 1, "three": 3, "twelve": 12}))
    write_files(photos, {"three/.DS_Store": "", "three/notes.txt": ""})
    run = shutil.copytree(pretrained.root.path, tmp_path / "run")
    output = command("fit", photos, "--model", run, "--out", tmp_path / "glyphs.fsl")
    assert "3 classes from 16 photos" in output
    assert "% of 15 photos" in output
    shutil.rmtree(run)
    return tmp_path / "glyphs.fsl"


def test_a_new_process_classifies_the_rest_reports_what_is_unreadable_and_never_imports_ray(fitted, tmp_path):
    broken = write_files(tmp_path / "more", {"cut.png": file_of(Image.new("RGB", (99, 99)))[:60], "empty.jpg": ""})
    inputs = [broken, tmp_path / "photos" / "=one" / "0.png", tmp_path / "missing.jpg"]
    program = [sys.executable, "-X", "importtime", "-m", "fsldist.predict", fitted, *inputs, "--json"]
    ended = subprocess.run(program, capture_output=True, text=True)
    (row,) = json.loads(ended.stdout)
    assert (row["path"], row["label"], ended.returncode) == (str(inputs[1]), "=one", 1)
    assert 1 / 3 < row["probability"] <= 1
    assert all(name in ended.stderr for name in ("cut.png", "empty.jpg: an empty file", "missing.jpg: no such"))
    assert not {"ray", "torch._dynamo"} & {line.rpartition(" ")[2] for line in ended.stderr.splitlines()}
    assert str(tmp_path).encode() not in fitted.read_bytes()


def test_the_formats_agree_and_an_image_of_no_class_is_unknown(fitted, tmp_path):
    write_files(tmp_path, {"white.png": file_of(Image.new("RGB", (32, 32), "white"))})
    arguments = ["predict", fitted, tmp_path / "photos" / "=one", tmp_path / "white.png", "--unknown", 0.2]
    known, unknown = json.loads(command(*arguments, "--json"))
    assert [(row["label"], row["unknown"]) for row in (known, unknown)] == [("=one", False), (None, True)]
    records = list(csv.DictReader(command(*arguments, "--format", "csv").splitlines()))
    assert [(r["label"], float(r["probability"])) for r in records] == [
        ("'=one", known["probability"]),
        ("", unknown["probability"]),
    ]
    table = command(*arguments, "--regions", tmp_path / "regions").splitlines()
    assert [line.split()[0] for line in table] == ["label", "=one", "(unknown)"]
    assert sorted(path.name for path in (tmp_path / "regions").iterdir()) == ["1-0.png", "2-white.png"]
    own = tmp_path / "regions/2-white.png"
    own.write_text("mine")
    with pytest.raises(UserError, match=r"2-white\.png exists"):  # The first drawing is replaced.
        command(*arguments, "--regions", tmp_path / "regions")
    assert own.read_text() == "mine"


def test_classes_and_photos_are_added_and_removed_with_the_old_photos_gone(fitted, tmp_path):
    shutil.rmtree(tmp_path / "photos")
    more = write_photos(tmp_path / "more", {"new": glyph_photos({"x": 2}, first=70)["x"]})
    command("fit", more, "--update", fitted, "--remove", "=one", "three/1.png")
    classifier = Classifier.load(fitted)
    assert (classifier.classes, len(classifier.photos)) == (["new", "three", "twelve"], 16)


def test_an_unreadable_photo_stops_a_fit_unless_it_is_skipped(fitted, tmp_path):
    before, more = fitted.read_bytes(), write_files(tmp_path / "more", {"three/cut.jpg": "x", "loose.png": "x"})
    with pytest.raises(UserError, match=r"2 photo.*cannot be used"):
        command("fit", more, "--update", fitted)
    assert fitted.read_bytes() == before
    assert "from 16 photos" in command("fit", more, "--update", fitted, "--skip-unreadable")


def test_no_other_file_is_replaced_or_taken_for_a_classifier(fitted, pretrained, tmp_path):
    photo = tmp_path / "photos" / "three" / "0.png"
    own_model = write_files(tmp_path, {"own.onnx": "weights"}) / "own.onnx"
    before = [path.read_bytes() for path in (photo, fitted, own_model)]
    other = shutil.copy(fitted, tmp_path / "other.fsl")
    for arguments, message in [
        (["fit", tmp_path / "photos", "--model", pretrained.root, "--out", photo], "Only a classifier is replaced"),
        (["fit", tmp_path / "photos", "--model", pretrained.root, "--out", fitted], "is a classifier already"),
        (["fit", "--update", other, "--remove", "three", "--out", fitted], "is a classifier already"),
        (["export", fitted, "--out", own_model], "is no export of a classifier"),
        (["export", fitted, "--out", photo], r"must end in \.onnx"),
        (["predict", photo, photo], "is not a classifier"),
        (["predict", pretrained.best, photo], "is not a classifier"),
        (["predict", fitted, tmp_path, "--regions", tmp_path / "in"], "would be classified too"),
        (["fit", tmp_path / "photos", "--update", fitted, "--head", "dn4"], "needs feature maps"),
        (["fit", tmp_path / "photos", "--update", fitted, "--size", 64], "keeps the classifier's own size"),
    ]:
        with pytest.raises(UserError, match=message):
            command(*arguments)
    assert [path.read_bytes() for path in (photo, fitted, own_model)] == before
    assert "2 classes" in command("fit", "--update", other, "--remove", "three", "--out", fitted, "--replace")


def test_a_cut_or_newer_file_is_named(fitted, tmp_path):
    whole = fitted.read_bytes()
    for content, message in [
        (whole[:-9], "is damaged"),
        (whole.replace(b'format\\": 3', b'format\\": 4'), "version 4"),
    ]:
        fitted.write_bytes(content)
        with pytest.raises(UserError, match=message):
            Classifier.load(fitted)


def test_two_updates_at_once_are_both_kept_and_so_is_the_files_mode(fitted, tmp_path, monkeypatch):
    fitted.chmod(0o600)
    has_loaded, both_have_loaded, update = threading.Event(), threading.Event(), Classifier.update

    def slow_update(*arguments, **settings):
        if has_loaded.is_set():
            both_have_loaded.set()
        has_loaded.set()
        both_have_loaded.wait(0.5)
        return update(*arguments, **settings)

    monkeypatch.setattr(Classifier, "update", slow_update)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(fit.main, ["--update", str(fitted), "--remove", "three/0.png"])
        assert has_loaded.wait(10)
        fit.main(["--update", str(fitted), "--remove", "three/1.png"])
        first.result()
    assert [name for name in Classifier.load(fitted).photos if name.startswith("three")] == ["three/2.png"]
    assert (fitted.stat().st_mode & 0o777, list(tmp_path.glob(".*"))) == (0o600, [])


def test_a_terminals_control_codes_in_names_stay_text(pretrained, tmp_path, capsys):
    name, file = "\x1b[2Joak", tmp_path / "\x1b[1m.fsl"
    photos = write_photos(tmp_path / "photos", glyph_photos({name: 1, "elm": 2}))
    output = command("fit", photos, "--model", pretrained.root, "--out", file)
    write_files(photos, {f"{name}/\x1b[3J.png": ""})
    with pytest.raises(UserError):
        command("predict", file, photos)
    output += command("predict", file, photos / name / "0.png") + capsys.readouterr().err
    assert "\x1b" not in output
    assert all(spelt in output for spelt in (r"\x1b[2Joak", r"\x1b[1m", r"\x1b[3J"))
