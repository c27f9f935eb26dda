"""Search the settings of a recipe on val, and write the best recipe. Test data is never touched."""

import shlex
from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.common.messages import show
from fsldist.settings.options import TuneOptions


def main(arguments: Sequence[str]) -> None:
    (options,) = parse("tune", __doc__, arguments, tune=TuneOptions)
    ranking = api.tune(**options)
    show(ranking.table)
    if not options["run"]:
        show(f"Train the best: {ranking.next_command}")
        show(f"Curves and HParams: tensorboard --logdir {shlex.quote(str(ranking.folder / 'trials'))}")
        return
    show(f"Test the best: {ranking.next_command}")
    if ranking.recipe:
        show(f"The run's recipe with it: {ranking.recipe}")


if __name__ == "__main__":
    run(main)
