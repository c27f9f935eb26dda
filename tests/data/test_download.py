"""Benchmarks by name, from a local server."""

import functools
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from fsldist.common.errors import UserError
from fsldist.data import cards
from fsldist.data.locate import locate
from tests.data import layouts
from tests.helpers import command, write_files

ARCHIVE = layouts.tar()["all.tar.gz"]


@pytest.fixture
def served(tmp_path, monkeypatch, cold_cache):
    """The file that the server gives for the benchmark `plants`, which is the only card."""
    folder = write_files(tmp_path / "served", {"all.tar.gz": ARCHIVE})
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        download = f'[[downloads]]\nurl = "http://127.0.0.1:{server.server_port}/all.tar.gz"\n'
        download += f'checksum = "sha256:{hashlib.sha256(ARCHIVE).hexdigest()}"\n'
        write_files(tmp_path / "cards", {"plants.toml": layouts.card() + download})
        monkeypatch.setattr(cards, "shipped", lambda _: tmp_path / "cards")
        monkeypatch.setenv("FSLDIST_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder / "all.tar.gz"
        server.shutdown()


def test_a_name_is_downloaded_and_prepared_once(served, tmp_path):
    data = locate("plants")
    assert [len(split) for split in data.splits.values()] == [9, 3, 6]
    served.unlink()
    assert locate("plants").fingerprint == data.fingerprint
    assert data.fingerprint in command("prepare", "plants", "--out", tmp_path / "again")


@pytest.mark.parametrize("content", [b"<html>Sign in</html>", ARCHIVE[:5000], None], ids=["page", "cut off", "gone"])
def test_a_wrong_download_is_an_error_and_nothing_is_kept(content, served, cold_cache):
    served.write_bytes(content) if content else served.unlink()
    with pytest.raises(UserError, match="checksum" if content else "404"):
        locate("plants")
    assert not [path for path in cold_cache.rglob("*") if path.is_file()]
    served.write_bytes(ARCHIVE)
    assert locate("plants").description.name == "plants"


def test_with_no_live_source_the_message_says_what_to_get_and_what_to_run():
    with pytest.raises(UserError, match=r"(?s)car_ims\.tgz.*fsldist prepare PATH --benchmark stanford-cars"):
        locate("stanford-cars")


def test_a_benchmark_prepared_with_no_out_is_found_by_name(served):
    command("prepare", served, "--benchmark", "plants")
    served.unlink()
    assert len(locate("plants").split("train")) == 9
