"""Show or clear this machine's cache of decoded images and downloads."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from fsldist.cli.parsing import parse, run
from fsldist.common.messages import show
from fsldist.common.storage import cache_folder


@dataclass(frozen=True)
class Options:
    """Show or clear this machine's cache of decoded images and downloads. $FSLDIST_CACHE moves it."""

    clear: bool = False
    """Delete it. What is needed again is made again."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Options, "cache", arguments)
    # By name, since the cache may have been pointed at a folder that holds other things too.
    for folder in (cache_folder() / "decoded-images", cache_folder() / "fetched-benchmarks"):
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        if options.clear and folder.exists():
            shutil.rmtree(folder)
        show(f"{size / 1e9:8.2f} GB {'cleared from' if options.clear else 'in'} {folder}")


if __name__ == "__main__":
    run(main)
