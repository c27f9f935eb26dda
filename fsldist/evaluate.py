"""Score a run's chosen checkpoint on few-shot episodes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.cli.printing import print_results
from fsldist.settings.options import EvaluateOptions


@dataclass(frozen=True)
class Printing:
    json: bool = False
    """Print one JSON list and nothing else."""


def main(arguments: Sequence[str]) -> None:
    options, printing = parse("evaluate", __doc__, arguments, evaluate=EvaluateOptions, printing=Printing)
    rows = api.evaluate(**options)
    if printing["json"]:
        print(json.dumps(rows, indent=2))
    else:
        print_results(rows)


if __name__ == "__main__":
    run(main)
