"""List runs, show some in full, or delete them. This is `fsldist runs`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tyro.conf import Positional

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.cli.printing import TableFormat, format_of, print_run
from fsldist.common.messages import say, show
from fsldist.common.storage import Location
from fsldist.common.tables import Table, as_csv
from fsldist.settings.recipe import shots_text

HEADER = ["name", "state", "trains", "data", "steps", "best val", "test", "MB", "changed"]


@dataclass(frozen=True)
class Options:
    runs: Positional[Sequence[str]] = ()
    """Names or folders of the runs to show in full. None: list all."""
    folder: str | None = None
    """The folder or URI that holds the runs. None: $FSLDIST_HOME/runs."""
    delete: bool = False
    """Delete the named runs for good."""


def _cells(row: dict[str, Any]) -> list[str]:
    changed = f"{datetime.fromisoformat(row['changed']).astimezone():%Y-%m-%d %H:%M}" if row["changed"] else ""
    size = f"{row['bytes'] / 1e6:,.0f}"
    if row["state"] == "damaged":
        return [row["name"], "damaged", "", "", "", "", "", size, changed]
    trains = row["head"] if row["method"] == "episodic" else row["method"]
    steps = f"{row['step']:,}" + (f" of {row['steps']:,}" if row["steps"] and row["step"] < row["steps"] else "")
    val = "" if row["val"] is None else f"{row['val']:.2f}"
    test = ", ".join(f"{accuracy:.2f} ({shots_text(shots)})" for shots, accuracy in row["test"].items())
    return [row["name"], row["state"], trains, row["data"], steps, val, test, size, changed]


def _show_in_full(row: dict[str, Any], place: object) -> None:
    if row["state"] == "damaged":
        show(row["error"])
        return
    found = api.open_run(str(place))
    changed = {name: value for name, value in vars(found.recipe).items() if value != getattr(type(found.recipe), name)}
    lines = [[name, str(value)] for name, value in changed.items()]
    print(
        "\n" + Table(f"Settings of {row['name']} that differ from the defaults", ["field", "value"], lines).terminal()
    )
    if lines := [[f"{each['step']:,}", f"{each['accuracy']:.2f}"] for each in found.validation]:
        print("\n" + Table("Validation", ["step", "accuracy"], lines).terminal() + "\n")
    print_run(found)


def main(arguments: Sequence[str]) -> None:
    options, printing = parse("runs", __doc__, arguments, runs=Options, printing=TableFormat)
    named, folder, form = options["runs"], options["folder"], format_of(printing)
    if options["delete"]:
        api.delete_runs(*named, folder=folder)
        return
    rows = api.list_runs(*named, folder=folder)
    if form in ("json", "csv"):
        print(json.dumps(rows, indent=2) if form == "json" else as_csv(rows))
    elif not rows:
        say("There are no runs yet. `fsldist pretrain` makes one.")
    else:
        notes = ["The command that began an unfinished run continues it."] * any(
            r["state"] == "unfinished" for r in rows
        )
        print(getattr(Table("Runs", HEADER, list(map(_cells, rows)), notes), form)())
    if form == "terminal":
        for name, row in zip(named, rows, strict=False):
            _show_in_full(row, Location.of(folder) / name if folder else name)


if __name__ == "__main__":
    run(main)
