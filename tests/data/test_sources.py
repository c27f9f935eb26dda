import json
import os
import pickle

import numpy as np
import pytest

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.data.cache import decoded
from fsldist.data.images import decode_stored
from fsldist.data.manifest import open_dataset
from fsldist.data.shards import read_images
from fsldist.data.sources import tree
from fsldist.data.transforms import evaluation_transform
from tests.data import layouts
from tests.helpers import command, write_files


def name_of(layout):
    return layout.__name__


@pytest.mark.parametrize("layout", layouts.ALL, ids=name_of)
def test_every_layout_gives_the_same_pixels_classes_and_fingerprint(layout, prepare, card):
    data = prepare(layout(), "--benchmark", card, *(["--channels", "bgr"] if "bgr" in layout.__name__ else []))
    for name, split in data.splits.items():
        images = decoded(split, evaluation_transform(32)).reshape(len(split.classes), 3, -1)
        expected = np.array([layouts.pixels(seed) for _, seed in layouts.in_split(name)]).reshape(images.shape)
        assert [set(map(bytes, members)) for members in images] == [set(map(bytes, members)) for members in expected]
    assert data.fingerprint == prepare(layouts.folders(), "--benchmark", card).fingerprint


@pytest.mark.parametrize("layout", layouts.WITH_BOXES, ids=name_of)
def test_cropping_cuts_the_box_and_changes_the_fingerprint(layout, prepare, card):
    cropped, whole = (prepare(layout(), "--benchmark", card, *more) for more in (["--crop"], []))
    left, top, right, bottom = layouts.BOX
    stored = {decode_stored(file).tobytes() for file in read_images(cropped.root, cropped.split("val").shards[0])}
    assert stored == {layouts.pixels(seed)[top:bottom, left:right].tobytes() for _, seed in layouts.in_split("val")}
    assert cropped.split("test").fingerprint != whole.split("test").fingerprint
    assert "cropped" in cropped.description.title


def test_a_single_archive_and_prepared_data_are_sources_too(prepare, card, tmp_path):
    first = prepare(layouts.tar(), "--benchmark", card)
    for number, source in enumerate([tmp_path / "source-0" / "all.tar.gz", first.root]):
        command("prepare", source, "--benchmark", card, "--out", tmp_path / str(number))
        assert open_dataset(Location.of(tmp_path / str(number))).split("train").shards == first.split("train").shards


def test_an_archive_beside_its_unpacked_copy_is_not_read_twice(prepare, card):
    prepare(layouts.folders() | layouts.tar(), "--benchmark", card)
    assert "Passed over 1, archives that were not opened:\n  'all.tar.gz'" in prepare.output


def test_files_that_the_official_list_lacks_are_reported(prepare, card):
    prepare(layouts.cub(), "--benchmark", card)
    assert "0_rgb.png" in prepare.output


def test_nested_folders_are_ambiguous_until_the_user_says(prepare):
    files = {f"{group}/{inner}/{n}.png": layouts.png(n) for n, (group, inner) in enumerate(["ax", "ay", "bx", "by"])}
    with pytest.raises(UserError, match="--nested top"):
        prepare(files)
    assert prepare(files, "--nested", "top").split("test").classes == ["a", "b"]
    assert prepare(files, "--nested", "leaf").split("test").classes == ["a/x", "a/y", "b/x", "b/y"]


def test_names_may_hold_dots_spaces_markup_and_any_script(prepare):
    names = [".NET v1.2", "<b>=1+1", "e\u0301te\u0301", "猫", os.fsdecode(b"bad\xff")]
    data = prepare(
        {f"{name}/.x.{copy}.png": layouts.png(2 * n + copy) for n, name in enumerate(names) for copy in (1, 2)}
    )
    assert data.split("test").classes == [".NET v1.2", "<b>=1+1", "bad\\udcff", "été", "猫"]
    assert data.split("test").counts.tolist() == [2] * 5


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    source = write_files(tmp_path / "source", {"a/1.png": layouts.png(1)})
    (source / "b").symlink_to(write_files(tmp_path / "elsewhere", {"2.png": layouts.png(2)}))
    (source / "a" / "up").symlink_to(source)
    command("prepare", source, "--out", source / "out")
    command("prepare", source, "--out", source / "again")
    assert open_dataset(Location.of(source / "again")).split("test").counts.tolist() == [1, 1]


@pytest.mark.parametrize("pack", [layouts.tar_of, layouts.zip_of])
def test_an_archive_member_cannot_write_outside_the_output(pack, prepare, tmp_path):
    files = {"../../../up/1.png": layouts.png(1), "/root-level/2.png": layouts.png(2)}
    before = set(tmp_path.parent.iterdir())
    data = prepare({"all." + pack.__name__[:3]: pack(files)})
    assert data.split("test").classes == ["root-level", "up"]
    assert set(tmp_path.parent.iterdir()) == before
    assert {path.name for path in tmp_path.rglob("*.png")} == {"preview.png"}


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_of_anything_but_arrays_and_plain_data_is_refused(prepare, tmp_path):
    for content, message in (
        (MakesAFolder(tmp_path / "ran"), r"names '\w+\.mkdir'"),
        (np.array([{}]), "an array of object"),
    ):
        with pytest.raises(UserError, match=message):
            prepare({"x_train.pkl": pickle.dumps({"data": content, "labels": [0]})})
    assert not (tmp_path / "ran").exists()


def test_a_python_2_pickle_is_read(prepare):
    def text(value):
        return b"T" + len(value).to_bytes(4, "little") + value

    dtype = (
        b"cnumpy\ndtype\n(" + text(b"u1") + b"K\0K\1tR(K\3" + text(b"|") + b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    )
    state = b"(K\1(K\1K\x20K\x20K\3t" + dtype + b"\x89" + text(layouts.pixels(0).tobytes()) + b"tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(K\0t" + text(b"b") + b"tR" + state
    data = prepare({"x_test.pickle": b"\x80\2}(" + text(b"data") + array + text(b"labels") + b"]K\7au."})
    assert (decoded(data.split("test"), evaluation_transform(32))[0] == layouts.pixels(0)).all()


def without(files, name):
    return {other: file for other, file in files.items() if other != name}


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        (lambda: {"notes.txt": "x"}, [], "Found no images with classes"),
        (lambda: {"1.png": layouts.png(1)}, [], "Found no images with classes"),
        (lambda: {"all.tar": layouts.tar_of(layouts.folders())[:4096]}, [], r"all\.tar is cut short"),
        (lambda: {"all.tar.gz": layouts.tar()["all.tar.gz"][:9000]}, [], r"all\.tar\.gz is cut short"),
        (lambda: {"all.zip": "<html>Not found</html>"}, [], r"all\.zip is cut short, damaged or no archive"),
        (lambda: {"a.parquet": b"PAR1"}, [], r"a\.parquet is cut short"),
        (layouts.parquet, ["--label-column", "fine_lable"], "Did you mean 'fine_label'"),
        (lambda: layouts.parquet([*layouts.IMAGES, (None, 99)]), [], "#9': it is in no class"),
        (lambda: layouts.folders() | {"stray.png": layouts.png(0)}, [], "'stray.png': it is in no class"),
        (layouts.tiered_bgr_npz, [], "--channels bgr"),
        (layouts.folders, ["--crop"], "--crop needs a box"),
        (
            lambda: without(layouts.cars_devkit(), "cars_test_annos_withlabels.mat"),
            [],
            "not cars_test_annos_withlabels",
        ),
        (lambda: without(layouts.ravi(), "images/4.png"), [], "'4.png': listed, but not there"),
        (lambda: layouts.ravi() | {"val.csv": "a,b\n9.png,x\n10.png,x"}, [], r"(?s)val\.csv names the images.*'b'"),
        (
            lambda: layouts.ravi() | {"val.csv": "file,class\n0.png,x"},
            [],
            "0.png' is listed as 'apple' .train. in train.csv and as 'x' .val. in val.csv",
        ),
    ],
)
def test_a_source_that_cannot_be_used_says_why_and_leaves_no_data(files, arguments, message, prepare):
    with pytest.raises(UserError, match=message):
        prepare(files(), *arguments)
    assert not Location.of(prepare.out).names()


def test_unreadable_images_are_listed_and_fail_unless_skipped(prepare, monkeypatch):
    monkeypatch.setattr(tree, "MAX_FILE_BYTES", 10_000)
    bad = {
        "sea/cut.png": layouts.png(0)[:900],
        "sea/empty.jpg": b"",
        "sea/page.jpg": "<html>",
        "sea/vast.jpg": bytes(20_000),
    }
    with pytest.raises(UserError, match=r"(?s)4 images.*cut\.png.*truncated.*empty file.*not an image.*past the limit"):
        prepare(layouts.folders() | bad)
    skipped = prepare(layouts.folders() | bad, "--skip-unreadable")
    assert set(json.loads((prepare.out / "audit.json").read_text())["skipped"]) == set(bad)
    assert skipped.fingerprint == prepare(layouts.folders()).fingerprint
