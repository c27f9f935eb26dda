"""Paired rows as tables, in each format."""

import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

from fsldist.common.tables import Format, Table, as_csv, with_interval
from fsldist.comparison.paired import Row
from fsldist.settings.recipe import protocol_text, shots_text

_COLUMNS: dict[str, tuple[str, Callable[[Row], str]]] = {
    "accuracy": ("", lambda row: with_interval(row["accuracy"], row["ci95"])),
    "seed_sd": ("sd of seeds", lambda row: f"{row['seed_sd']:.2f} (of {row['seeds']})"),
    "difference": ("difference", lambda row: with_interval(row["difference"], row["difference_ci95"], "+")),
    "difference_seed_ci95": ("over seeds", lambda row: f"± {row['difference_seed_ci95']:.2f}"),
    "auroc": ("AUROC", lambda row: with_interval(row["auroc"], row["auroc_ci95"])),
    "auroc_difference": (
        "difference",
        lambda row: with_interval(row["auroc_difference"], row["auroc_difference_ci95"], "+"),
    ),
    "reported": ("the paper's", lambda row: f"{row['reported']:.2f}"),
}
_COSTS = {"parameters": ("parameters", "{:,}"), "milliseconds_an_image": ("ms an image", "{:.3g}")}


def joined_rows(by_test_set: Sequence[Sequence[Row]]) -> list[Row]:
    """Test sets that have one name are numbered, in the order in which they were given."""
    names = [rows[0]["data"] for rows in by_test_set]
    return [
        row | {"data": f"{name} ({number})" if names.count(name) > 1 else row["data"]}
        for number, (name, rows) in enumerate(zip(names, by_test_set, strict=True), start=1)
        for row in rows
    ]


def tables(rows: Sequence[Row], title: str = "") -> list[Table]:
    """With a line for each test set and name, and columns for each number of shots.

    A study has one for each data set that it trains on.
    """
    trained_on = dict.fromkeys(row.get("trained_on") for row in rows)
    return [_table([row for row in rows if row.get("trained_on") == data], title) for data in trained_on]


def _table(rows: Sequence[Row], title: str) -> Table:
    cells = {(row["data"], row["name"], row["shots"]): row for row in rows}
    lines = {(row["data"], row["name"]): row for row in rows}
    columns = [
        (shots, key)
        for shots in dict.fromkeys(row["shots"] for row in rows)
        for key in _COLUMNS
        if any(row.get(key) is not None and row["shots"] == shots for row in rows)
    ]
    costs = [key for key in _COSTS if key in rows[0]]
    baselines = list(dict.fromkeys(row["against"] for row in rows if row["against"]))
    shows_against, shows_data = len(baselines) > 1, len({row["data"] for row in rows}) > 1

    def line(first: Row) -> list[str]:
        labels = [label for label in ("transductive", "pretrained") if first[label]]
        found = [(cells.get((first["data"], first["name"], shots), {}), key) for shots, key in columns]
        return [
            *([first["data"]] if shows_data else []),
            first["name"] + (f" ({', '.join(labels)})" if labels else ""),
            *([first["against"] or ""] if shows_against else []),
            *("" if row.get(key) is None else _COLUMNS[key][1](row) for row, key in found),
            *(_COSTS[key][1].format(first[key]) for key in costs),
        ]

    header = [
        *(["data"] if shows_data else []),
        "",
        *(["against"] if shows_against else []),
        *(_COLUMNS[key][0] or shots_text(shots) for shots, key in columns),
        *(_COSTS[key][0] for key in costs),
    ]
    first = rows[0]
    protocol = protocol_text(first["protocol"], first["ways"], first["queries"])
    what = f"{first['split']} split, {protocol}, {first['episodes']:,} episodes"
    what = what if shows_data else f"{first['data']}, {what}"
    notes = _notes(rows, {key for _, key in columns}, baselines)
    best = _best(list(lines), cells, columns, first_column=1 + shows_data + shows_against)
    return Table(f"{title}: {what}" if title else what, header, list(map(line, lines.values())), notes, best)


def _best(
    lines: list[tuple[str, str]], cells: dict[Any, Row], columns: list[tuple[int, str]], first_column: int
) -> set[tuple[int, int]]:
    """The places of each test set's highest accuracy and AUROC, as they are printed. One line alone has no best."""
    places = set()
    for test_set, (column, (shots, key)) in itertools.product(
        {data for data, _ in lines}, enumerate(columns, first_column)
    ):
        figures = {n: cells.get((*line, shots), {}).get(key) for n, line in enumerate(lines) if line[0] == test_set}
        printed = {n: round(figure, 2) for n, figure in figures.items() if figure is not None}
        if key in ("accuracy", "auroc") and len(printed) > 1:
            places |= {(n, column) for n, figure in printed.items() if figure == max(printed.values())}
    return places


def _notes(rows: Sequence[Row], shown: set[str], baselines: list[str]) -> list[str]:
    against = f", against {baselines[0]}" if len(baselines) == 1 else ""
    notes = {
        "Percent, with 95% intervals over episodes.": True,
        f"Differences are paired by episode{against}.": "difference" in shown,
        '"Over seeds" is the 95% interval of a difference over training seeds.': "difference_seed_ci95" in shown,
        "They do not cover the training seed.": "difference" in shown and "difference_seed_ci95" not in shown,
        "Accuracy is of known queries. AUROC tells them from unknown ones by the top probability.": "auroc" in shown,
        "The paper's figures are for its own recipe and budget.": "reported" in shown,
        "Some features were made in bf16, and others in fp32.": len({row.get("precision") for row in rows}) > 1,
        "A pretrained backbone may have seen these classes.": any(row["pretrained"] for row in rows),
    }
    return [" ".join(note for note, applies in notes.items() if applies)]


def render(rows: Sequence[Row], form: Format) -> str:
    if form in ("json", "csv"):
        return json.dumps(rows, indent=2) if form == "json" else as_csv(rows)
    return "\n\n".join(getattr(table, form)() for table in tables(rows, rows[0].get("study", "")))
