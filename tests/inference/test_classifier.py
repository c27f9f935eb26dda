"""`fsldist.Classifier`, and its export."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor, to_tensor

from fsldist import Classifier
from fsldist.common.errors import UserError
from fsldist.common.plugins import name_of_class
from fsldist.evaluation.embedding import Embedder
from fsldist.heads import SimpleShot
from fsldist.inference import blending, limits, stored
from fsldist.inference.file_kind import require_exportable
from tests.helpers import command, file_of, glyph_photos, tiny_run, write_files, write_photos, write_timm_model

COUNTS = {"oak": 4, "<b>=1+1": 5, "雀": 3}
PHOTOS, NEW = glyph_photos(COUNTS), [image for images in glyph_photos(COUNTS, first=50).values() for image in images]


@pytest.fixture
def fit(pretrained):
    return lambda *photos, **settings: Classifier.fit(*photos or [PHOTOS], model=pretrained.root, **settings)


def test_folders_images_and_tensors_give_the_same_classifier_and_answers(fit, tmp_path):
    expected = fit().logits(NEW)
    images, labels = zip(*((image, name) for name in reversed(PHOTOS) for image in PHOTOS[name]), strict=True)
    for given in ([write_photos(tmp_path / "photos", PHOTOS)], [images, labels], [map(to_tensor, images), labels]):
        assert torch.equal(fit(*given).logits(NEW), expected)
    folder = write_files(tmp_path / "new", {f"{n:02}.PNG": file_of(image) for n, image in enumerate(NEW)})
    for given in (folder, sorted(map(str, folder.iterdir())), torch.stack(list(map(pil_to_tensor, NEW)))):
        assert torch.equal(fit().logits(given), expected)


@pytest.mark.parametrize("head", ["auto", "logistic", "prototypes", "simpleshot", "ridge", "lda", "dn4", "watf", "frn"])
def test_an_answer_is_the_same_alone_among_others_and_after_loading(head, fit, tmp_path):
    threads, classifier = torch.get_num_threads(), fit(head=head)
    together = classifier.predict(NEW * 2, unknown=0.3)
    assert [classifier.predict(image, unknown=0.3)[0] for image in NEW] == together[: len(NEW)] == together[len(NEW) :]
    classifier.save(tmp_path / "file")
    loaded = Classifier.load(tmp_path / "file")
    assert (loaded.predict(NEW * 2, unknown=0.3), loaded.review) == (together, classifier.review)
    assert torch.get_num_threads() == threads


def test_a_sideways_photo_is_classified_upright_and_left_unchanged(fit, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    path = write_files(tmp_path, {"a.png": file_of(NEW[0].rotate(90, expand=True), exif=exif)}) / "a.png"
    with Image.open(path) as opened:
        upright, *others = fit().logits([NEW[0], path, opened, NEW[0].convert("RGBA")])
        assert opened.size == (40, 48)
    assert all(torch.equal(other, upright) for other in others)


def test_an_update_embeds_only_what_is_new_and_equals_a_fresh_fit(fit, monkeypatch):
    classifier, embedded, forward = (
        fit({"oak": PHOTOS["oak"][:2], "雀": PHOTOS["雀"], "gone": NEW}),
        [],
        Embedder.forward,
    )
    classifier.predict(NEW)
    with monkeypatch.context() as patch:
        patch.setattr(
            Embedder, "forward", lambda e, x, _: embedded.append(int(x.flatten(1).any(1).sum())) or forward(e, x)
        )
        classifier.update({"oak": PHOTOS["oak"][1:], "<b>=1+1": PHOTOS["<b>=1+1"]}, remove="gone")
    assert sum(embedded) == 8
    assert torch.equal(classifier.logits(NEW), fit().logits(NEW))
    assert len(classifier.update(remove=classifier.photos[:2]).photos) == 10


def test_a_failed_update_changes_nothing(fit, tmp_path):
    classifier = fit()
    before = classifier.logits(NEW)
    for change, message in [
        ({"remove": ["oak", "雀"]}, "two classes or more"),
        ({"remove": ["oaks"]}, "Did you mean 'oak'"),
        ({"photos": {"Oak": NEW}}, "Are 'Oak' and 'oak' one class"),
        ({"photos": {"elm": tmp_path / "missing.jpg"}, "remove": ["oak"]}, "no such file"),
        ({"photos": NEW, "labels": ["elm"]}, "one label for each image"),
        ({"photos": {"elm": to_tensor(NEW[0]) - 0.5}}, "Do not normalise"),
        ({"photos": {"elm": torch.zeros(40, 40, 3)}}, r"must be \[3, height, width\]"),
    ]:
        with pytest.raises(UserError, match=message):
            classifier.update(**change)
    assert torch.equal(classifier.logits(NEW), before)


def test_what_would_give_a_wrong_answer_is_refused(fit, monkeypatch):
    for head in ("tim", "watf,inductive=false"):
        with pytest.raises(UserError, match="is transductive"):
            fit(head=head)
    with pytest.raises(UserError, match="needs 19 photos"):
        fit().predict(NEW, unknown=0.05)
    monkeypatch.setitem(limits.LIMITS, "local descriptors", 100)
    with pytest.raises(UserError, match="at most 100 local descriptors"):
        fit(head="dn4")


def test_a_stream_reads_only_a_little_ahead(fit):
    taken = []
    predictions = fit().stream(taken.append(1) or NEW[0] for _ in range(10**6))
    next(predictions)
    assert len(taken) <= 1024 * (2 * torch.get_num_threads() + 1)


@pytest.mark.parametrize(
    "kind",
    [
        "auto",
        "logistic",
        "watf",
        "frn",
        "timm",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (
                "prototypes",
                "matching",
                "meta-baseline",
                "r2d2",
                "anil",
                "finetune",
                "deepemd",
                "relation",
                "feat",
                "bdc",
            )
        ),
    ],
)
def test_onnx_runtime_gives_the_same_logits_at_batches_of_1_and_7(kind, fit, glyphs, tmp_path, monkeypatch):
    monkeypatch.setattr(blending, "CANDIDATES", [{"means": 1.0, "kernel": 1.0, "details": 1.0}] * 2)
    if kind == "timm":
        monkeypatch.undo()  # At this size it has no details.
        classifier = Classifier.fit(
            PHOTOS, model=write_timm_model(tmp_path / "model", "test_vit")[0], size=30, precision="fp32"
        )
    elif kind in ("watf", "relation", "feat"):
        classifier = Classifier.fit(PHOTOS, model=tiny_run("metatrain", glyphs, tmp_path / "run", "--head", kind).root)
        assert classifier.head.name == kind
    elif kind == "bdc":
        classifier = Classifier.fit(
            PHOTOS, model=tiny_run("pretrain", glyphs, tmp_path / "run", "--pooling", kind).root
        )
    else:
        classifier = fit(head=kind)
    classifier.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["classes"] == classifier.classes == sorted(COUNTS)
    for count in (1, 7):
        images = torch.stack([to_tensor(image.resize((classifier.model.size,) * 2)) for image in NEW[:count]])
        logits, probabilities, familiarity = session.run(None, {"images": images.numpy()})
        np.testing.assert_allclose(logits, classifier.logits(images), rtol=1e-3, atol=2e-3)
        predictions = classifier.predict(images, unknown=0.2)
        assert probabilities.max(axis=1) == pytest.approx([each.probability for each in predictions], abs=2e-3)
        assert (familiarity < metadata["unknown_below"]["0.2"]).tolist() == [each.unknown for each in predictions]
    assert b"fsldist/" not in (tmp_path / "model.onnx").read_bytes()
    manual = (Path(__file__).parents[2] / "docs" / "classifier.md").read_text()
    example = re.search(r"```python\n(import json.*?)```", manual, re.DOTALL)[1]
    for size in [(30, 30), (32, 32), (33, 32), (40, 90)]:
        NEW[0].resize(size).save(photo := tmp_path / "photo.png")
        code = example.replace("birds.onnx", str(tmp_path / "model.onnx")).replace("new/bird.jpg", str(photo))
        exec(code.replace('["probabilities"]', '["logits"]'), found := {})
        np.testing.assert_allclose(found["probabilities"], classifier.logits(photo), rtol=1e-3, atol=2e-3)
    require_exportable(tmp_path / "model.onnx", replace=False)  # An earlier export may be replaced.


def test_an_export_past_the_limit_of_onnx_is_refused_before_it_starts(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_ONNX_BYTES", 1000)
    monkeypatch.delattr(torch.onnx, "export")
    with pytest.raises(UserError, match="holds under 2 GiB"):
        fit().export(tmp_path / "model.onnx")
    fit().save(tmp_path / "file")
    monkeypatch.delattr(Classifier, "load")
    with pytest.raises(UserError, match="holds under 2 GiB"):
        command("export", tmp_path / "file", "--out", tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([10, 2, 1, 0], [0, 1, 2, 10]),
        (np.array([10, 2, 1, 0]), [0, 1, 2, 10]),
        (list(torch.tensor([10, 2, -1, 0])), [-1, 0, 2, 10]),
        (np.array([10, 2.5, 1, 0]), [0.0, 1.0, 2.5, 10.0]),
        (np.array([True, False]), [False, True]),
        (np.array(["10", "2", "nan", "None"]), ["10", "2", "None", "nan"]),
    ],
)
def test_labels_come_back_as_they_were_given(labels, classes, fit, tmp_path):
    fit(NEW[: len(labels)], labels).save(tmp_path / "file")
    classifier = Classifier.load(tmp_path / "file")
    assert repr(classifier.classes) == repr(classes)
    assert [each.label for each in classifier.predict(NEW[: len(labels)])] == list(labels)


@pytest.mark.parametrize("missing", [float("nan"), np.float32("nan"), torch.tensor(torch.nan), None, " ", [0, 1]])
def test_a_missing_label_is_an_error(missing, fit):
    with pytest.raises(UserError, match=r"is no label|must be one name or number"):
        fit(NEW[:3], ["a", "b", missing])


def test_a_folder_joins_the_class_whose_number_it_has(fit, tmp_path):
    classifier = fit(NEW[:3], [0, 7, 10]).update(write_photos(tmp_path, {"7": NEW[3:5], "10": NEW[5:6]}), remove=0)
    assert (classifier.classes, len(classifier.photos)) == ([7, 10], 5)


def test_what_a_dict_does_not_use_is_named(fit, tmp_path, capsys):
    write_files(tmp_path, {"a.png": file_of(NEW[0]), "b.DNG": "raw"})
    assert fit({"ash": tmp_path, "elm": [], "oak": NEW[1]}).classes == ["ash", "oak"]
    assert re.search(r"b\.DNG.*\n.*'elm'", capsys.readouterr().err)


def test_two_photos_of_one_name_are_removed_singly(fit, tmp_path):
    folders = [write_photos(tmp_path / str(day), {"oak": NEW[day : day + 1]}) / "oak" for day in range(2)]
    classifier = fit({"oak": folders, "elm": NEW[5]})
    first, second = classifier.photos[1:]
    with pytest.raises(UserError, match=f"(?s)2 photos are called 'oak/0.png'.*{first}.*{second}"):
        classifier.update(remove="oak/0.png")
    assert classifier.update(remove=first).photos[1:] == ["oak/0.png"]
    assert classifier.contents.support.members[1].full_name == second


def test_saving_loses_nothing_unasked(fit, tmp_path):
    fit().save(file := tmp_path / "file")
    fit().save(file)  # A program that is run again.
    one, other = Classifier.load(file), Classifier.load(file)
    one.update(remove="oak").save(file)
    with pytest.raises(UserError, match="was changed after"):
        other.update({"elm": NEW[0]}).save(file)
    for unrelated in (fit(NEW[:2], [0, 1]), fit(network="local")):
        with pytest.raises(UserError, match="replace=True"):
            unrelated.save(file)
    assert Classifier.load(file).classes == one.classes
    other.save(file, replace=True)
    assert "elm" in Classifier.load(file).classes


def test_a_passed_class_is_checked_only_under_the_python_that_it_was_fitted_under(fit, tmp_path, monkeypatch):
    expected = fit(head=type("Mine", (SimpleShot,), {"version": 1}))
    expected.save(tmp_path / "file")
    name_of_class(type("Mine", (SimpleShot,), {"version": 2}))
    with pytest.raises(UserError, match="has changed since"):
        Classifier.load(tmp_path / "file")
    monkeypatch.setattr(stored.sysconfig, "get_python_version", lambda: "3.99")
    assert torch.equal(Classifier.load(tmp_path / "file").logits(NEW), expected.logits(NEW))
