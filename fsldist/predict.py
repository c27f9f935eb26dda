"""Classify images. One that cannot be read is reported, and the command fails after doing the rest."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.cli.printing import format_of
from fsldist.common.errors import UserError
from fsldist.common.messages import say, show
from fsldist.common.tables import csv_line
from fsldist.common.text import printable
from fsldist.settings.options import PredictOptions

FIELDS = ("path", "label", "probability", "unknown", "likeliest")
UNKNOWN = "(unknown)"


@dataclass(frozen=True)
class Printing:
    format: Literal["terminal", "json", "csv"] = "terminal"
    json: bool = False
    """The same as --format json."""


def _print(predictions: Iterator[Any], form: str, classes: list[Any]) -> None:
    """Each as it comes."""
    records = ({name: getattr(prediction, name) for name in FIELDS} for prediction in predictions)
    if form == "json":
        print("[", end="")
        for number, record in enumerate(records):
            print("," if number else "", "\n ", json.dumps(record), end="")
        print("\n]")
    elif form == "csv":
        write = show if sys.stdout.isatty() else print  # A program needs each path exactly as it is.
        write(csv_line(FIELDS))
        for record in records:
            write(csv_line(record.values()))
    else:
        width = min(40, max(len(printable(str(name))) for name in [*classes, UNKNOWN]))
        print(f"{'label':{width}}  probability  path")
        for record in records:
            label, probability = (
                (UNKNOWN, "") if record["unknown"] else (record["label"], f"{record['probability']:.1%}")
            )
            print(f"{printable(str(label)):{width}}  {probability:>11}  {printable(record['path'])}")


def main(arguments: Sequence[str]) -> None:
    options, printing = parse("predict", __doc__, arguments, predict=PredictOptions, printing=Printing)
    predictions, failures = api.predict(**options), []

    def readable() -> Iterator[Any]:
        for prediction in predictions:
            if prediction.error:
                failures.append(prediction.path)
                say(printable(f"Cannot read {prediction.path}: {prediction.error}"))
            else:
                yield prediction

    _print(readable(), format_of(printing), predictions.classes)
    if failures:
        raise UserError(f"{len(failures):,} of the inputs could not be read.")


if __name__ == "__main__":
    run(main)
