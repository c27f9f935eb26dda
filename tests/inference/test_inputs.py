"""What a classifier sees of a photo, however that is given."""

import io
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from fsldist import Classifier
from fsldist.common.errors import UserError
from fsldist.common.hardware import uses_bf16
from fsldist.inference import embedding, support
from fsldist.inference.photos import photos_in
from tests.helpers import file_of, glyph_photos, write_files, write_timm_model

PHOTOS = glyph_photos({"oak": 4, "elm": 4})
NEW = [image for images in glyph_photos({"oak": 2, "elm": 2}, first=50).values() for image in images]


@pytest.fixture(scope="module")
def classifier(pretrained):
    return Classifier.fit(PHOTOS, model=pretrained.root)


def test_arrays_bytes_and_open_files_give_the_answers_of_their_images(classifier, tmp_path):
    expected, arrays, files = classifier.logits(NEW), list(map(np.asarray, NEW)), list(map(file_of, NEW))
    with_alpha = [np.asarray(image.convert("RGBA")) for image in NEW]
    for given in (arrays, np.stack(arrays), np.stack(arrays) / 255, with_alpha, files, map(io.BytesIO, files)):
        assert torch.equal(classifier.logits(given), expected)
    grey = NEW[0].convert("L")
    assert torch.equal(*classifier.logits([grey, np.asarray(grey)]))
    with (write_files(tmp_path, {"a.png": files[0]}) / "a.png").open("rb") as file:
        assert [each.path for each in classifier.predict(file)] == [str(tmp_path / "a.png")]
    assert "not an image" in classifier.predict(b"text")[0].error


def test_frames_that_share_one_buffer_are_each_classified(classifier):
    def camera():
        frame = np.empty_like(NEW[0])
        for image in NEW:
            frame[:] = image
            yield frame

    assert torch.equal(classifier.logits(camera()), classifier.logits(NEW))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((3, 40, 40), np.uint8), r"must be \[height, width\]"),
        (np.full((40, 40, 3), 200.0), "must be 0 to 1"),
        (np.full((40, 40, 3), np.nan), "must be 0 to 1"),
        (io.StringIO("text"), "binary mode"),
        (7, "not int"),
    ],
)
def test_what_is_no_image_is_named(image, message, classifier):
    with pytest.raises(UserError, match=message):
        classifier.predict(image)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_read_as_its_folder_is(kind, classifier, tmp_path):
    folder = write_files(tmp_path / "new", {f"day/{n}.png": file_of(image) for n, image in enumerate(NEW)})
    archive = shutil.make_archive(tmp_path / "archives" / "new", kind, folder)
    expected = {f"{archive}/day/{n}.png": each.probability for n, each in enumerate(classifier.predict(NEW))}
    for given in (archive, tmp_path / "archives"):
        assert {each.path: each.probability for each in classifier.predict(given)} == expected
    cut, whole = classifier.predict([write_files(tmp_path, {"cut.zip": "PK"}) / "cut.zip", NEW[0]])
    assert "cut short" in cut.error and not whole.error


def test_the_far_end_of_a_wide_photo_counts_and_still_does_after_loading(classifier, tmp_path):
    wide = NEW[0].resize((200, 40))
    marked = wide.copy()
    marked.paste("white", (190, 0, 200, 40))
    classifier.save(tmp_path / "file")
    plain, with_mark = Classifier.load(tmp_path / "file").logits([wide, marked])
    assert not torch.allclose(plain, with_mark)
    assert torch.equal(with_mark, classifier.logits(marked)[0])


def test_past_their_limit_details_are_dropped_and_the_answers_of_the_means_stay(classifier, pretrained, monkeypatch):
    for module in (embedding, support):
        monkeypatch.setattr(module, "MOST_PHOTOS_WITH_DETAILS", 5)
    small = Classifier.fit(PHOTOS, model=pretrained.root)
    assert [each.contents.support.features.shape[1] for each in (classifier, small)] == [17, 1]
    torch.testing.assert_close(small.logits(NEW), classifier.logits(NEW))


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_a_file_of_weights_needs_no_download_and_bf16_leaves_the_features_as_they_are(name, tmp_path):
    source, model = write_timm_model(tmp_path / "model", name)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "weights.safetensors")
    exact = Classifier.fit(PHOTOS, model=source, size=80, precision="fp32")
    local = Classifier.fit(PHOTOS, model=f"timm:{name}", weights=tmp_path / "weights.safetensors", size=80)
    cosines = (exact.contents.support.features * local.contents.support.features)[:, 0].sum(dim=1)
    assert cosines.min() > 0.999
    is_exact = torch.equal(exact.contents.support.features, local.contents.support.features)
    assert is_exact != uses_bf16(exact.device, "auto")
    exact.save(tmp_path / "file")
    assert torch.equal(Classifier.load(tmp_path / "file").logits(NEW), exact.logits(NEW))
    with pytest.raises(UserError, match="do not exist"):
        Classifier.fit(PHOTOS, model=f"timm:{name}", weights=tmp_path / "none")


def test_a_thumbnail_holds_none_of_the_photos_metadata():
    exif = Image.Exif()
    exif[315] = "a secret"
    (photo,) = photos_in(file_of(NEW[0], "JPEG", exif=exif, comment="a secret"))
    assert b"secret" not in photo.thumbnail()
    assert Image.open(io.BytesIO(photo.thumbnail())).size == (192, 160)
