"""Show or clear this machine's cache of decoded images and downloads. $FSLDIST_CACHE moves it."""

from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.common.messages import show
from fsldist.settings.options import CacheOptions


def main(arguments: Sequence[str]) -> None:
    (options,) = parse("cache", __doc__, arguments, cache=CacheOptions)
    for folder, size in api.cache(**options).items():
        show(f"{size / 1e9:8.2f} GB {'cleared from' if options['clear'] else 'in'} {folder}")


if __name__ == "__main__":
    run(main)
