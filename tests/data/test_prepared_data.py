"""What `prepare` writes, and how it is read back."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
import webdataset

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.data import cache, writer
from fsldist.data.cache import decoded
from fsldist.data.manifest import open_dataset
from fsldist.data.transforms import evaluation_transform, training_transform
from tests.data import layouts
from tests.helpers import command, file_of, noise, write_files

PLAIN = evaluation_transform(32)


def test_the_webdataset_package_reads_the_shards_with_no_help(glyphs):
    split = glyphs.split("train")
    shards = [str(glyphs.root / shard.path) for shard in split.shards]
    images, labels = zip(
        *webdataset.WebDataset(shards, shardshuffle=False).decode("rgb8").to_tuple("png", "cls"), strict=True
    )
    assert (np.array(images) == decoded(split, PLAIN)).all()
    assert list(labels) == split.labels.tolist()


def test_the_manifest_traces_each_image_to_its_source(prepare, card):
    prepare(layouts.folders(), "--benchmark", card)
    rows = pq.read_table(prepare.out / "manifest.parquet").to_pylist()
    assert {(r["split"], r["class"], r["source"]) for r in rows} == {
        (layouts.SPLIT_OF[n], n, f"{n}/{s}.png") for n, s in layouts.IMAGES
    }


def test_work_on_every_core_keeps_each_image_with_its_class(prepare, cold_cache):
    data = prepare(
        {f"{n % 3}/{n}.png": file_of(np.full((16, 16, 3), (n % 3, n // 256, n % 256), np.uint8)) for n in range(1100)}
    )
    split = data.split("test")
    colours = decoded(split, evaluation_transform(16))[:, 0, 0].astype(int)
    assert colours[:, 0].tolist() == split.labels.tolist()
    assert sorted(colours[:, 1] * 256 + colours[:, 2]) == list(range(1100))


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: b[:5120], "has 5,120 bytes"),
        (lambda b: b[:2000] + b"?" + b[2001:], "was altered"),
        (None, "is missing"),
    ],
    ids=["cut at a header", "altered", "missing"],
)
def test_a_damaged_shard_is_an_error_that_names_it(damage, message, is_cached, prepare, card, cold_cache):
    data = prepare(layouts.folders(), "--benchmark", card)
    if is_cached:
        decoded(data.split("val"), PLAIN)
    shard = data.root / "val/00000.tar"
    shard.write(damage(shard.read())) if damage else shard.remove()
    with pytest.raises(UserError, match=rf"val/00000\.tar {message}"):
        decoded(data.split("val"), PLAIN)
    assert len(list(cold_cache.rglob("*.uint8"))) == is_cached


def test_one_photo_under_two_names_classes_or_splits_is_reported(prepare):
    copies = {
        "data/train/apple/again.bmp": file_of(layouts.pixels(0), "BMP"),
        "data/train/crab/x.png": layouts.png(1),
        "data/test/sea/x.png": layouts.png(2),
    }
    prepare(layouts.folders_by_class() | copies)
    assert "3 groups of identical images (2 across classes, 1 across splits)" in prepare.output
    assert "6 classes too small" in prepare.output
    first = json.loads((prepare.out / "audit.json").read_text())["identical"][0]
    assert [copy["source"] for copy in first] == ["data/train/apple/2.png", "data/test/sea/x.png"]


def test_an_interrupted_prepare_looks_unfinished_and_can_be_run_again(tmp_path, monkeypatch):
    source, out = write_files(tmp_path / "source", layouts.folders()), tmp_path / "out"

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer, "SHARD_IMAGES", 2)
        patch.setattr(writer, "write_manifest", interrupt)
        command("prepare", source, "--out", out)
    with pytest.raises(UserError, match="did not finish"):
        open_dataset(Location.of(out))
    command("prepare", source, "--out", out)
    assert sorted(path.name for path in out.rglob("*.tar")) == ["00000.tar"] * 3


def test_prepare_overwrites_nothing(tmp_path):
    source = write_files(tmp_path / "source", layouts.folders())
    command("prepare", source, "--out", tmp_path / "out")
    for out, message in ((tmp_path / "out", "holds prepared data already"), (source, "holds other files")):
        with pytest.raises(UserError, match=message):
            command("prepare", source, "--out", out)


def test_many_readers_at_once_decode_once(glyphs, cold_cache, monkeypatch):
    fills, fill = [], cache._fill
    monkeypatch.setattr(cache, "_fill", lambda *arguments: fills.append(fill(*arguments)))
    with ThreadPoolExecutor(4) as readers:
        arrays = list(readers.map(lambda _: decoded(glyphs.split("val"), PLAIN), range(4)))
    assert len(fills) == 1
    assert all((array == arrays[0]).all() and array.any() for array in arrays)


def test_the_cache_is_keyed_by_content_and_transform_and_can_be_cleared(prepare, cold_cache):
    first, moved, other = (prepare({"a/1.png": file_of(noise(seed, (40, 30)))}).split("test") for seed in (0, 0, 1))
    for split in (first, moved, other):
        assert decoded(split, PLAIN).shape == (1, 32, 32, 3)
    assert decoded(first, training_transform(first, 32)).shape == (1, 48, 48, 3)
    assert len(list(cold_cache.rglob("*.uint8"))) == 3
    (cold_cache / "mine.txt").touch()
    command("cache", "--clear")
    assert [path.name for path in cold_cache.iterdir()] == ["mine.txt"]
