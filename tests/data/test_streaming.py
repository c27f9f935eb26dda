"""A split that is too large to keep decoded is read from its shards, with the same pixels."""

import errno
import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.data import cache, writer
from fsldist.data.cache import decoded
from fsldist.data.class_splits import Splitter
from fsldist.data.manifest import Description, open_dataset
from fsldist.data.sources.sample import Label, Sample
from fsldist.data.streaming import ShardImages
from fsldist.data.transforms import evaluation_transform, training_transform
from tests.helpers import assert_same_weights, evaluate, file_of, noise, tiny_run

PLAIN = evaluation_transform(32)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Of several sizes and formats, in shards of seven."""
    root, formats = Location.of(tmp_path_factory.mktemp("photos")), ("PNG", "JPEG", "WEBP")
    samples = [Sample(str(n), Label("ab"[n % 2]), file_of(noise(n, (32 + n, 32)), formats[n % 3])) for n in range(30)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "SHARD_IMAGES", 7)
        writer.write_dataset(samples, root, Description("photos", 32), Splitter())
    return open_dataset(root).split("test")


@given(st.booleans(), st.integers(1, 4), st.data())
def test_any_rows_have_the_pixels_of_the_decoded_array(photos, tmp_path_factory, for_training, every, data):
    transform = training_transform(photos, 32) if for_training else PLAIN
    array, streamed = (
        decoded(photos, transform, every),
        ShardImages(photos, transform, every, tmp_path_factory.getbasetemp()),
    )
    rows = np.array(data.draw(st.lists(st.integers(0, len(array) - 1), min_size=1)))
    assert (streamed.shape, streamed.nbytes) == (array.shape, array.nbytes)
    assert (streamed[rows] == array[rows]).all()


@pytest.mark.parametrize("cause", ["a small disk", "a quota", "a limit"])
def test_with_no_room_nothing_is_decoded_to_the_disk(cause, photos, cold_cache, monkeypatch):
    def over_quota(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    if cause == "a small disk":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=90_000))
    elif cause == "a quota":
        monkeypatch.setattr(cache, "_decode", over_quota)
    else:
        monkeypatch.setenv("FSLDIST_CACHE_GB", "0.00009")
    assert isinstance(decoded(photos, PLAIN), ShardImages)
    assert sum(path.stat().st_size for path in cold_cache.rglob("*") if path.is_file()) == 12 * len(photos)


def test_a_shard_that_was_altered_is_named_before_and_after_it_is_indexed(photos, tmp_path):
    split = open_dataset(Location.of(shutil.copytree(photos.root.path, tmp_path / "data"))).split("test")
    ShardImages(split, PLAIN, 1, tmp_path / "index")
    shard = split.root / split.shards[1].path
    content = bytearray(shard.read())
    content[1600] ^= 1  # Within the first image.
    shard.write(bytes(content))
    for folder in ("index", "no index"):
        with pytest.raises(UserError, match=r"test/00001\.tar was altered"):
            ShardImages(split, PLAIN, 1, tmp_path / folder)[np.array([7])]


def test_reading_keeps_no_pixels(glyphs, tmp_path):
    images = ShardImages(glyphs.split("train"), PLAIN, 1, tmp_path)
    images[np.arange(4)]
    tracemalloc.start()
    try:
        for rows in np.arange(len(images)).reshape(-1, 4):
            images[rows]
        assert tracemalloc.get_traced_memory()[0] < images.nbytes / 10
    finally:
        tracemalloc.stop()


def test_a_run_from_the_shards_has_the_same_weights_and_scores(pretrained, glyphs, tmp_path, cold_cache, monkeypatch):
    options = ("--crops", 3, "--centre", "--support-copies", 1, "--shots", 1)
    monkeypatch.setenv("FSLDIST_CACHE_GB", "0")
    run = tiny_run("pretrain", glyphs, tmp_path / "run")
    scores = evaluate(run, *options)
    assert not list(cold_cache.rglob("*.uint8"))
    monkeypatch.delenv("FSLDIST_CACHE_GB")
    assert_same_weights(run, pretrained)
    assert scores == evaluate(pretrained, *options)
