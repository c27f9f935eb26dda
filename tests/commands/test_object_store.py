"""Data and runs on S3, against a local server."""

import contextlib
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pyarrow.fs
import pytest
from moto.server import ThreadedMotoServer

from fsldist import Classifier, api
from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.data.manifest import open_dataset
from fsldist.training.step import Stepper
from tests.helpers import assert_same_weights, command, evaluate, glyph_photos, tiny_run, write_photos


@pytest.fixture
def bucket(monkeypatch):
    """Gives the URI of a name in a new bucket."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "EC2_METADATA_DISABLED": "true",
        "REGION": "us-east-1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    pyarrow.fs.S3FileSystem(
        endpoint_override=endpoint, scheme="http", region="us-east-1", allow_bucket_creation=True
    ).create_dir("bucket")
    yield lambda name: f"s3://bucket/{name}?endpoint_override={endpoint}&scheme=http&region=us-east-1"
    server.stop()


def test_prepare_train_resume_and_evaluate(bucket, glyphs, pretrained, cold_cache, monkeypatch):
    command("prepare", glyphs.root, "--out", bucket("data"), "--size", 32)
    data = open_dataset(Location.of(bucket("data")))
    assert data.fingerprint == glyphs.fingerprint

    step, calls = Stepper.step, iter(range(4))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Stepper, "step", lambda *arguments: (next(calls), step(*arguments))[1])
        tiny_run("pretrain", data, bucket("run"))
    run = tiny_run("pretrain", data, bucket("run"))
    assert_same_weights(run, pretrained)
    assert evaluate(run)[0] | {"data": None} == evaluate(pretrained)[0] | {"data": None}
    assert (run.tensorboard / "train").names()
    assert not run.pending_steps()

    (data.root / "test/00000.tar").write(b"cut")
    with pytest.raises(UserError, match=r"s3://bucket/data/test/00000\.tar"):
        evaluate(run)


def test_an_interrupt_during_an_upload_leaves_a_whole_object(bucket, monkeypatch):
    file = Location.of(bucket("checkpoint"))
    with ThreadPoolExecutor(1) as background:
        background.submit(file.write, b"old").result()
    with pytest.raises(TypeError):
        file.write("text")
    assert file.read() == b"old"

    filesystem = file.filesystem

    @contextlib.contextmanager
    def interrupted_once_open(*arguments, **options):
        with filesystem.open_output_stream(*arguments, **options) as stream:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            time.sleep(0.1)
            yield stream

    earlier_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Location, "filesystem", SimpleNamespace(open_output_stream=interrupted_once_open))
        file.write(b"new")
    signal.signal(signal.SIGUSR1, earlier_handler)
    assert file.read() == b"new"


def test_photos_are_fitted_scored_and_classified_where_they_lie(bucket, pretrained, tmp_path, cold_cache):
    for folder, first in (("photos", 0), ("new", 50)):
        write_photos(tmp_path / folder, glyph_photos({"oak": 2, "red elm": 2}, first))
    shutil.make_archive(tmp_path / "new", "zip", tmp_path / "new")
    for path in [*tmp_path.glob("*/*/*.png"), tmp_path / "new.zip"]:
        (Location.of(bucket("")) / str(path.relative_to(tmp_path))).write(path.read_bytes())
    classifier = api.fit(bucket("photos"), model=str(pretrained.root), distinct_photos=True, out=tmp_path / "file")
    assert classifier.photos == Classifier.fit(tmp_path / "photos", model=pretrained.root).photos
    assert classifier.score(bucket("new.zip")).recalls == classifier.score(tmp_path / "new").recalls
    assert not list(cold_cache.iterdir())
    for name in ("new", "new.zip", "new/oak/0.png"):
        found, expected = (classifier.predict(place) for place in (bucket(name), tmp_path / name))
        assert found == [replace(each, path=each.path.replace(str(tmp_path), "s3://bucket")) for each in expected]
    assert classifier.predict(bucket("none"))[0].error == "no such file or folder"
