"""Make one model of several runs. Each network's feature gets unit length, and all are concatenated."""

import shlex
from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.common.messages import show
from fsldist.settings.options import JoinOptions


def main(arguments: Sequence[str]) -> None:
    (options,) = parse("join", __doc__, arguments, join=JoinOptions)
    joined = api.join(**options)
    record = joined.record()
    show(f"Run: {joined.root}, with the networks {', '.join(record.networks)}")
    show(f"Score it: fsldist evaluate {shlex.quote(str(joined.root))}" + ("" if record.data else " --data DATA"))


if __name__ == "__main__":
    run(main)
