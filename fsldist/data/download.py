"""A benchmark's files, downloaded once and checked. A download goes on where it stopped, from any of its mirrors."""

import hashlib
import time
from http import HTTPStatus
from pathlib import Path

import requests

from fsldist.common.errors import UserError, listing
from fsldist.common.hashing import fingerprint
from fsldist.common.messages import progress, say
from fsldist.common.storage import cache_folder, updating
from fsldist.data.cards import Card, Download

PAUSES = (2, 10, 30)
"""The seconds before each further round of the URLs. A round that brings more of the file does not count."""
TIMEOUT = 30
SLOW_SECONDS = 600
"""Where the rest would take longer than this, the other URLs are tried for speed."""
TRIAL_SECONDS = 20
PASSING_FAULTS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class _Useless(Exception):
    """The URL does not have the file, so there is no point in asking again."""


class _TooSlow(Exception):
    pass


def download(card: Card) -> Path:
    """The folder that holds the card's downloads."""
    by_hand = f"{card.obtain}\nThen run: fsldist prepare PATH --benchmark {card.name}"
    if not card.downloads:
        raise UserError(f"{card.name} has no public download with a checksum. {by_hand}")
    # Named by content, so that benchmarks on the same images share it.
    folder = cache_folder() / "fetched-benchmarks" / fingerprint([file.checksum for file in card.downloads])
    say(f"{card.credit}\nLicence: {card.licence}")
    for file in card.downloads:
        path = folder / file.url.partition("?")[0].rpartition("/")[2]
        with updating(path):
            if not (path.exists() and _has_checksum(path, file.checksum)):
                _Transfer(file, path).run(by_hand)
    return folder


def _has_checksum(path: Path, checksum: str) -> bool:
    algorithm, _, expected = checksum.lower().rpartition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm or "sha256").hexdigest() == expected


class _Transfer:
    def __init__(self, file: Download, path: Path) -> None:
        algorithm = file.checksum.lower().rpartition(":")[0] or "sha256"
        if algorithm not in hashlib.algorithms_available:
            raise UserError(f"The checksum {file.checksum} must begin with sha256: or md5:.")
        self.file, self.path = file, path
        self.part = path.with_name(f"{path.name}.part")
        self.urls = list(dict.fromkeys([file.url, *file.mirrors]))
        self.faults: dict[str, str] = {}
        self.speeds: dict[str, float] = {}
        """In bytes a second, of the URLs that were left for being slow."""

    @property
    def done(self) -> int:
        return self.part.stat().st_size if self.part.exists() else 0

    def run(self, by_hand: str) -> None:
        pauses, furthest = list(PAUSES), self.done
        while self.urls:
            for url in sorted(self.urls, key=lambda url: -self.speeds.get(url, float("inf"))):
                if self._try(url):
                    self.part.replace(self.path)
                    return
            if self.done > furthest:
                furthest = self.done
            elif not pauses:
                break
            elif self.urls:
                time.sleep(pauses.pop(0))
        kept = f"The same command goes on from the {self.done:,} bytes that came. Or:" if self.done else ""
        faults = listing(f"{url}: {fault}" for url, fault in self.faults.items())
        raise UserError("\n".join(filter(None, [f"Cannot download {self.path.name}:{faults}", kept, by_hand])))

    def _try(self, url: str) -> bool:
        try:
            is_resumed = self._fetch(url)
            if is_resumed and not _has_checksum(self.part, self.file.checksum):
                self.part.unlink()  # The fault may lie in what another URL gave.
                is_resumed = self._fetch(url)
            if is_resumed or _has_checksum(self.part, self.file.checksum):
                return True
            self.part.unlink()
            raise _Useless(f"what it gave does not have the checksum {self.file.checksum}")
        except _TooSlow:
            self.faults[url] = f"only {self.speeds[url] / 1e6:.2f} MB a second"
        except _Useless as fault:
            self.urls.remove(url)
            self.faults[url] = str(fault)
        except requests.RequestException as fault:
            self.faults[url] = str(fault)
        say(f"{url}: {self.faults[url]}")
        return False

    def _fetch(self, url: str) -> bool:
        """Completes the part. Returns whether that kept bytes from before."""
        start = self.done
        # With no compression in transit, a range counts the bytes of the file itself.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            if start and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return True
            if 400 <= response.status_code < 500 and response.status_code not in PASSING_FAULTS:
                raise _Useless(f"{response.status_code} {response.reason}")
            response.raise_for_status()
            length = int(response.headers.get("Content-Length", 0))
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                if 0 < length < start:  # Such as a page that asks to sign in. It must not replace the part.
                    raise _Useless(f"it has only {length:,} bytes, so it cannot have the checksum")
                start = 0
            self._receive(url, response, start, start + length if length else 0)
        return start > 0

    def _receive(self, url: str, response: requests.Response, start: int, total: int) -> None:
        began = time.monotonic()
        may_leave = len(self.urls) > 1 and url not in self.speeds
        with self.part.open("ab") as file, progress(f"Downloading {self.path.name}, MB", None) as advance:
            file.truncate(done := start)
            for piece in response.iter_content(1 << 16):
                done += file.write(piece)
                advance(done >> 20, total=total >> 20)
                seconds = time.monotonic() - began
                if may_leave and seconds > TRIAL_SECONDS and (total - done) * seconds > SLOW_SECONDS * (done - start):
                    self.speeds[url] = (done - start) / seconds
                    raise _TooSlow
