"""Make a run of another code base's checkpoint. No code in the file is run."""

import shlex
from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.common.messages import show
from fsldist.settings.options import ConvertOptions


def main(arguments: Sequence[str]) -> None:
    (options,) = parse("convert", __doc__, arguments, convert=ConvertOptions)
    converted = api.convert(**options)
    show(f"Run: {converted.root}")
    show(f"Score it: fsldist evaluate {shlex.quote(str(converted.root))} --data DATA")


if __name__ == "__main__":
    run(main)
