"""List the methods and heads, ours and your own, with their settings and papers."""

import json
from collections.abc import Sequence
from typing import Any

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.cli.printing import TableFormat, format_of
from fsldist.common.messages import show
from fsldist.common.tables import Table, as_csv
from fsldist.settings.options import CatalogueOptions

TITLES = {
    "method": "Methods, for --method",
    "head": "Heads, for --head",
    "pooling": "Poolings with weights, for --pooling",
}


def _settings(row: dict[str, Any]) -> str:
    return " ".join(f"{name}={json.dumps(value, separators=(',', ':'))}" for name, value in row["settings"].items())


def _in_full(row: dict[str, Any]) -> str:
    lines = [f"{row['name']}, a {row['kind']}: {row['use']}", row["summary"], row["description"]]
    lines += [f"Settings: {_settings(row)}"] if row["settings"] else []
    lines += [f"Paper: {row['paper']} {row['link']}".strip()] if row["paper"] else []
    return "\n\n".join(filter(None, lines))


def _table(kind: str, rows: Sequence[dict[str, Any]], is_brief: bool) -> Table:
    if is_brief:  # A terminal is narrow.
        lines = [[row["name"], row["use"], row["paper"], _settings(row)] for row in rows]
        return Table(TITLES[kind], ["name", "use", "paper", "settings"], lines)
    lines = [[row["name"], row["summary"], row["use"], _settings(row), f"{row['paper']} {row['link']}"] for row in rows]
    return Table(TITLES[kind], ["name", "", "use", "settings", "paper"], lines)


def main(arguments: Sequence[str]) -> None:
    options, printing = parse("catalogue", __doc__, arguments, catalogue=CatalogueOptions, printing=TableFormat)
    rows, form = api.catalogue(**options), format_of(printing)
    if form == "json":
        print(json.dumps(rows, indent=2))
    elif form == "csv":
        print(as_csv([row | {"settings": _settings(row)} for row in rows]))
    elif form == "terminal" and options["name"]:
        show("\n\n".join(map(_in_full, rows)))
    else:
        by_kind = {kind: [row for row in rows if row["kind"] == kind] for kind in TITLES}
        tables = [_table(kind, its_rows, form == "terminal") for kind, its_rows in by_kind.items() if its_rows]
        print("\n\n".join(getattr(table, form)() for table in tables))


if __name__ == "__main__":
    run(main)
