"""Benchmarks by name, from a local server."""

import contextlib
import functools
import hashlib
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler

import pytest

from fsldist.common.errors import UserError
from fsldist.common.hashing import fingerprint
from fsldist.data import cards, download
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


class Flaky(BaseHTTPRequestHandler):
    """Serves the archive with the fault that the path names, and records the path and start of each request."""

    def do_GET(self):
        fault = self.path.split("/")[1]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.asked.append((fault, start))
        if fault == "gone" or (fault == "busy" and len(self.server.asked) < 3) or fault == "down":
            return self.send_error(404 if fault == "gone" else 503)
        content = {"other": LARGE[::-1], "page": b"<html>"}.get(fault, LARGE)
        start = 0 if fault in ("whole", "page") else start
        if start >= len(content):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(content) - start)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(content[start : start + PIECE if fault == "cut" else None])

    def log_message(self, *_):
        pass


PIECE = 1 << 16
LARGE = random.Random(0).randbytes(6 * PIECE)


@pytest.fixture
def fetch(monkeypatch, cold_cache):
    """Downloads from URLs with these faults, and returns the requests."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "PAUSES", (0, 0, 0))
    checksum = f"md5:{hashlib.md5(LARGE).hexdigest()}"
    with HTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def fetch(*faults, part=None):
            server.asked = []
            url, *mirrors = (f"http://127.0.0.1:{server.server_port}/{fault}/all.tar" for fault in faults)
            if part:
                write_files(cold_cache / "fetched-benchmarks" / fingerprint([checksum]), {"all.tar.part": part})
            folder = download.download(cards.Card("x", 32, {}, 0, downloads=[cards.Download(url, checksum, mirrors)]))
            assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"all.tar": LARGE}
            return server.asked

        yield fetch
        server.shutdown()


@pytest.mark.parametrize(
    ("faults", "part", "requests"),
    [
        (["cut"], None, [("cut", n * PIECE) for n in range(6)]),
        (["busy"], None, [("busy", 0)] * 3),
        (["gone", "other", "good"], None, [("gone", 0), ("other", 0), ("good", 0)]),
        (["cut", "page", "good"], None, [("cut", 0), ("page", PIECE), ("good", PIECE)]),
        (["whole"], LARGE[:9], [("whole", 9)]),
        (["good"], b"wrong", [("good", 5), ("good", 0)]),
        (["good"], LARGE, [("good", len(LARGE))]),
    ],
    ids=["resumes", "retries", "mirrors", "resumes from a mirror", "no ranges", "a wrong start", "all there"],
)
def test_a_download_survives(faults, part, requests, fetch):
    assert fetch(*faults, part=part) == requests
    assert fetch(*faults) == []


def test_a_failed_download_names_each_url_and_keeps_what_came(fetch):
    with pytest.raises(UserError, match=r"(?s)down/all\.tar: 503.*gone/all\.tar: 404.*goes on from the 9 bytes"):
        fetch("down", "gone", part=LARGE[:9])
    assert fetch("good") == [("good", 9)]


def test_a_slow_url_gives_way_and_is_used_again_if_there_is_no_other(fetch, monkeypatch):
    monkeypatch.setattr(download, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(download, "SLOW_SECONDS", 0)
    assert fetch("good", "gone") == [("good", 0), ("gone", PIECE), ("good", PIECE)]
