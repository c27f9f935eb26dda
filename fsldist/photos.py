"""List a classifier's photos, with what it makes of each when that is held out. Nothing is embedded."""

import json
from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.cli.printing import TableFormat, format_of
from fsldist.common.messages import show
from fsldist.common.tables import Table, as_csv
from fsldist.settings.classifier_options import PhotosOptions


def main(arguments: Sequence[str]) -> None:
    options, printing = parse("photos", __doc__, arguments, photos=PhotosOptions, printing=TableFormat)
    rows, form = api.photos(**options), format_of(printing)
    if form == "json":
        print(json.dumps(rows, indent=2))
    elif form == "csv":
        show(as_csv(rows))
    else:
        lines = [
            [row["name"], str(row["label"]), "", ""]
            if row["probability"] is None
            else [row["name"], str(row["label"]), str(row["answer"]), f"{row['probability']:.1%}"]
            for row in rows
        ]
        table = Table(f"{len(rows):,} photos", ["photo", "class", "held-out answer", "probability"], lines)
        print(getattr(table, form)())


if __name__ == "__main__":
    run(main)
