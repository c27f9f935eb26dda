import errno
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fsldist.common.errors import UserError
from fsldist.common.storage import Location, exclusive, output_location, replacing, updating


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


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode_and_is_never_more_public(tmp_path, mode):
    (path := tmp_path / "file").write_bytes(b"old")
    path.chmod(mode)
    with replacing(path) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == mode
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)


def test_the_next_write_removes_what_a_kill_left(tmp_path):
    (path := tmp_path / "f[1].fsl").write_bytes(b"old")
    killed_writer = """
import os, pathlib, sys
from fsldist.common.storage import replacing, updating
with updating(path := pathlib.Path(sys.argv[1])), replacing(path) as file:
    file.write(b"half")
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", killed_writer, path]).returncode == -signal.SIGKILL
    assert (path.read_bytes(), len(list(tmp_path.iterdir()))) == (b"old", 3)
    with updating(path), replacing(path) as file:
        file.write(b"new")
    assert list(tmp_path.iterdir()) == [path]


def test_a_write_leaves_that_of_a_live_writer_alone(tmp_path):
    path = tmp_path / ("long" * 63)
    with replacing(path) as slow:
        slow.write(b"slow")
        Location.of(path).write(b"quick")
    assert path.read_bytes() == b"slow"


def test_no_concurrent_update_is_lost(tmp_path):
    (path := tmp_path / "file").write_bytes(b"")
    (link := tmp_path / "link").symlink_to(path)

    def append(number):
        with updating(link if number % 2 else path):
            content = path.read_bytes()
            time.sleep(0.002)
            Location.of(path).write(content + bytes([number]))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(append, range(30)))
    assert sorted(path.read_bytes()) == list(range(30))
