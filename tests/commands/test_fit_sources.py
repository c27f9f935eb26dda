"""`fit` reads a source as `prepare` does, says what it took, and keeps the test split out."""

import pickle
import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from fsldist import Classifier
from fsldist.common.errors import UserError
from tests.helpers import command, file_of, noise, write_files


def photo(seed, colour=0):
    pixels = noise(seed, (12, 12)) // 3
    pixels[..., colour] += 150
    return Image.fromarray(pixels).resize((32, 32), Image.Resampling.BICUBIC)


def photos(*names):
    return {name: file_of(photo(seed)) for seed, name in enumerate(names)}


@pytest.fixture
def fit(pretrained, tmp_path):
    def fit(source, *options):
        output = command("fit", source, "--model", pretrained.root, "--out", tmp_path / "file", *options)
        return Classifier.load(tmp_path / "file"), output

    return fit


def test_the_option_that_an_error_advises_is_there_in_the_command_and_in_python(fit, pretrained, tmp_path):
    table = "image_id,dx,kind\n0,ash,a\n1,elm,a\n2,ash,b\n3,elm,b\n"
    files = photos("part_1/0.png", "part_1/1.png", "part_2/2.png", "part_2/3.png") | {"scans.csv": table}
    source = write_files(tmp_path / "source", files)
    with pytest.raises(UserError, match="--label-column"):
        fit(source)
    assert sorted(fit(source, "--label-column", "dx")[0].photos) == ["ash/0.png", "ash/2.png", "elm/1.png", "elm/3.png"]
    assert Classifier.fit(source, model=pretrained.root, label_column="kind").classes == ["a", "b"]
    assert Classifier.fit(source, labels="folders", model=pretrained.root).classes == ["part_1", "part_2"]


def test_arrays_are_read_in_the_order_of_colours_that_is_given(fit, tmp_path):
    images = [photo(0), photo(1, 2)]
    source = write_files(tmp_path / "source", {"train_labels.pkl": pickle.dumps({"label_specific": [0, 1]})})
    np.savez(source / "train_images.npz", images=np.stack(images)[..., ::-1])
    classifier, _ = fit(source, "--channels", "bgr")
    assert [each.label for each in classifier.predict(images)] == classifier.classes


def test_the_layout_the_classes_and_all_that_is_not_used_are_printed(fit, tmp_path, capsys):
    source = write_files(tmp_path / "source", photos("ash/1.png", "elm/1.png") | {"oak/1.DNG": "raw"})
    (source / "yew").mkdir()
    fit(source)
    said = capsys.readouterr().err
    assert all(part in said for part in ("Layout: ", "'ash' 1, 'elm' 1", "oak/1.DNG", "yew"))


def test_the_test_split_is_scored_and_not_fitted_on(fit, pretrained, tmp_path):
    files = {
        f"{split}/{label}/{n}.png": photo(10 * colour + n, colour)
        for n, split in enumerate(["train", "val"])
        for colour, label in enumerate(["red", "green"])
    }
    files |= {f"test/red/{n}.png": photo(50 + n) for n in range(3)} | {"test/blue/0.png": photo(60, 2)}
    files |= {"test/green/right.png": photo(61, 1), "test/green/wrong.png": photo(62)}
    files |= {"test/red/copy.png": photo(0), "test/green/near.png": ImageEnhance.Brightness(photo(10, 1)).enhance(0.97)}
    source = write_files(tmp_path / "source", {name: file_of(image) for name, image in files.items()})
    classifier, output = fit(source)
    assert sorted(classifier.photos) == ["green/0.png", "green/1.png", "red/0.png", "red/1.png"]
    assert "Test accuracy: 75.0% of the test split's 5 photos" in output
    score = Classifier.fit(source, model=pretrained.root).test_score
    assert (score.leaked, score.other_classes) == (["green/near.png", "red/copy.png"], ["blue"])
    assert len(classifier.update(source / "test").photos) == 11


@pytest.mark.parametrize("options", [[], ["--nested", "top"]])
def test_an_update_with_folders_in_one_class_adds_to_that_class(options, fit, tmp_path):
    fit(write_files(tmp_path / "source", photos("faces/1.png", "hands/1.png")))
    more = {f"faces/{day}/1.png": file_of(photo(seed)) for seed, day in enumerate(["monday", "tuesday"], 5)}
    command("fit", write_files(tmp_path / "more", more), "--update", tmp_path / "file", *options)
    names = ["faces/1.png", "faces/monday/1.png", "faces/tuesday/1.png", "hands/1.png"]
    assert sorted(Classifier.load(tmp_path / "file").photos) == names


def test_no_folder_above_the_classes_is_stored(fit, tmp_path):
    source = write_files(tmp_path / "source", photos("client/secret/ash/1.png", "client/secret/elm/1.png"))
    classifier, _ = fit(shutil.make_archive(str(tmp_path / "project"), "zip", source))
    assert classifier.photos == ["ash/1.png", "elm/1.png"]
    assert not any(word in (tmp_path / "file").read_bytes() for word in (b"secret", b"client", b"project/"))
