import errno
import os

import pytest

from fsldist.common.errors import UserError
from fsldist.common.storage import Location, exclusive, output_location


def test_a_failed_write_keeps_the_old_file_and_names_it(tmp_path, monkeypatch):
    file = Location.of(tmp_path / "file")
    file.write(b"old")

    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*file"):
        file.write(b"new")
    assert file.read() == b"old"
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_uri_keeps_its_options_after_the_path():
    assert str(Location.of("s3://bucket/run?region=x") / "results") == "s3://bucket/run/results?region=x"


def test_output_in_a_jobs_upload_is_refused(tmp_path, monkeypatch):
    upload = tmp_path / "session" / "runtime_resources" / "working_dir_files" / "_ray_pkg_1"
    upload.mkdir(parents=True)
    monkeypatch.chdir(upload)
    with pytest.raises(UserError, match="Ray deletes"):
        output_location("runs/mine")


def test_a_second_command_is_kept_out(tmp_path):
    folder = Location.of(tmp_path / "run")
    with exclusive(folder), pytest.raises(UserError, match="Another command"), exclusive(folder):
        pass
