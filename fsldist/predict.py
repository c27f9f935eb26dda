"""Classify images with a classifier from `fit`."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro
from annotated_types import Gt, Lt, MinLen

from fsldist.cli.parsing import parse, run
from fsldist.common.errors import UserError
from fsldist.common.messages import say, show
from fsldist.common.storage import output_file, replacing
from fsldist.common.tables import csv_line
from fsldist.common.text import printable
from fsldist.inference.file_kind import require_classifier

if TYPE_CHECKING:
    from fsldist.inference.classifier import Prediction
    from fsldist.inference.labels import Label

FIELDS = ("path", "label", "probability", "unknown", "likeliest")
UNKNOWN = "(unknown)"


@dataclass(frozen=True)
class Options:
    """Classify images. One that cannot be read is reported, and the command fails after doing the rest."""

    classifier: tyro.conf.Positional[Path]
    """A file from `fsldist fit`."""
    images: tyro.conf.Positional[Annotated[tuple[Path, ...], MinLen(1)]]
    """Files, and folders to search."""
    unknown: Annotated[float, Gt(0), Lt(1)] | None = None
    """Answer "unknown" for images unlike every class, wrongly for about this share of known ones, such as 0.05."""
    regions: Path | None = None
    """A folder in which to draw, for each image, the regions that decided."""
    format: Literal["terminal", "json", "csv"] = "terminal"
    json: bool = False
    """The same as --format json."""


def _print(predictions: Iterator["Prediction"], form: str, classes: list["Label"]) -> None:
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
    options = parse(Options, "predict", arguments)
    require_classifier(options.classifier)
    folder = options.regions and output_file(options.regions)
    for given in options.images:
        if folder and folder.is_relative_to(given.resolve()):
            raise UserError(f"--regions lies in {given}, so its drawings would be classified too. Put it elsewhere.")

    from fsldist import Classifier

    classifier, failures = Classifier.load(options.classifier), []
    predictions = classifier.stream(options.images, options.unknown)
    if not classifier.contents.held_out.is_calibrated:
        say("These probabilities are not calibrated: the classifier has too few photos.")

    def readable() -> Iterator["Prediction"]:
        for number, prediction in enumerate(predictions, start=1):
            if prediction.error:
                failures.append(number)
                say(printable(f"Cannot read {prediction.path}: {prediction.error}"))
                continue
            if folder:
                with replacing(folder / f"{number}-{Path(str(prediction.path)).stem[:50]}.png") as file:
                    classifier.regions(prediction.path).save(file, "PNG")
            yield prediction

    _print(readable(), "json" if options.json else options.format, classifier.classes)
    if failures:
        raise UserError(f"{len(failures):,} of the inputs could not be read.")


if __name__ == "__main__":
    run(main)
