"""A benchmark's files, downloaded once and checked."""

from pathlib import Path

import pooch
import requests

from fsldist.common.errors import UserError
from fsldist.common.hashing import fingerprint
from fsldist.common.messages import Advance, progress, say
from fsldist.common.storage import cache_folder
from fsldist.data.cards import Card


class _Bar:
    """What pooch expects of a progress bar."""

    total = 0

    def __init__(self, advance: Advance) -> None:
        self.advance, self.done = advance, 0

    def update(self, count: int) -> None:
        self.done += count
        self.advance(self.done >> 20, total=self.total >> 20)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass


def download(card: Card) -> Path:
    """The folder that holds the card's downloads."""
    by_hand = f"{card.obtain}\nThen run: fsldist prepare PATH --benchmark {card.name}"
    if not card.downloads:
        raise UserError(f"{card.name} has no public download with a checksum. {by_hand}")
    # Named by content, so that benchmarks on the same images share it.
    folder = cache_folder() / "fetched-benchmarks" / fingerprint([file.checksum for file in card.downloads])
    pooch.get_logger().setLevel("WARNING")
    say(f"{card.credit}\nLicence: {card.licence}")
    for file in card.downloads:
        name = file.url.rpartition("/")[2]
        with progress(f"Downloading {name}, MB", None) as advance:
            downloader = pooch.HTTPDownloader(progressbar=_Bar(advance), chunk_size=1 << 16, timeout=60)
            try:
                pooch.retrieve(file.url, file.checksum, name, folder, downloader=downloader)
            except requests.RequestException as error:
                raise UserError(f"Cannot download {file.url}: {error}\n{by_hand}") from None
            except ValueError:
                raise UserError(
                    f"What {file.url} gave does not have the checksum {file.checksum}: it was cut short, or is "
                    f"another file, such as an error page. Nothing was kept.\n{by_hand}"
                ) from None
    return folder
