"""Classify images. One that cannot be read is reported, and the command fails after doing the rest."""

import itertools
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
from fsldist.settings.classifier_options import PredictOptions

FIELDS = ("path", "label", "probability", "unknown", "likeliest")
UNKNOWN = "(unknown)"


@dataclass(frozen=True)
class Printing:
    format: Literal["terminal", "json", "csv"] = "terminal"
    json: bool = False
    """The same as --format json."""


def _print_json(predictions: Iterator[Any], top: int) -> None:
    print("[", end="")
    for number, prediction in enumerate(predictions):
        record = {name: getattr(prediction, name) for name in FIELDS}
        if top > 1:
            record["top"] = [candidate._asdict() for candidate in prediction.top]
        print("," if number else "", "\n ", json.dumps(record), end="")
    print("\n]")


def _print_csv(predictions: Iterator[Any], top: int) -> None:
    write = show if sys.stdout.isatty() else print  # A program needs each path exactly as it is.
    write(csv_line([*FIELDS, *(f"{name}_{rank}" for rank in range(2, top + 1) for name in ("label", "probability"))]))
    for prediction in predictions:
        write(csv_line([*(getattr(prediction, name) for name in FIELDS), *itertools.chain(*prediction.top[1:])]))


def _print_table(predictions: Iterator[Any], classes: list[Any]) -> None:
    """The runners-up are on the lines below their image's."""
    width = min(40, max(len(printable(str(name))) for name in [*classes, UNKNOWN]))
    print(f"{'label':{width}}  probability  path")
    for prediction in predictions:
        lines = [(str(label), f"{probability:.1%}") for label, probability in prediction.top]
        if prediction.unknown:
            lines = [(UNKNOWN, ""), *(lines if len(lines) > 1 else [])]
        for number, (label, probability) in enumerate(lines):
            path = "" if number else prediction.path
            print(f"{printable(label):{width}}  {probability:>11}  {printable(path)}".rstrip())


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

    form, top = format_of(printing), min(options["top"], len(predictions.classes))
    if form == "json":
        _print_json(readable(), top)
    elif form == "csv":
        _print_csv(readable(), top)
    else:
        _print_table(readable(), predictions.classes)
    if failures:
        raise UserError(f"{len(failures):,} of the inputs could not be read.")


if __name__ == "__main__":
    run(main)
