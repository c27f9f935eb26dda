"""Paired rows as tables, in each format."""

import json
from collections.abc import Callable, Sequence

from fsldist.common.tables import Format, Table, as_csv, with_interval
from fsldist.comparison.paired import Row

_COLUMNS: dict[str, tuple[str, Callable[[Row], str]]] = {
    "accuracy": ("{shots}-shot", lambda row: with_interval(row["accuracy"], row["ci95"])),
    "seed_sd": ("sd of seeds", lambda row: f"{row['seed_sd']:.2f} (of {row['seeds']})"),
    "difference": ("difference", lambda row: with_interval(row["difference"], row["difference_ci95"], "+")),
    "difference_seed_ci95": ("over seeds", lambda row: f"± {row['difference_seed_ci95']:.2f}"),
    "reported": ("the paper's", lambda row: f"{row['reported']:.2f}"),
}
_COSTS = {"parameters": ("parameters", "{:,}"), "milliseconds_an_image": ("ms an image", "{:.3g}")}


def tables(rows: Sequence[Row], title: str = "") -> list[Table]:
    """One for each data set, with a line for each name and columns for each number of shots."""
    data_sets = dict.fromkeys(row["data"] for row in rows)
    return [_table([row for row in rows if row["data"] == data], title) for data in data_sets]


def _table(rows: Sequence[Row], title: str) -> Table:
    cells = {(row["name"], row["shots"]): row for row in rows}
    lines = {row["name"]: row for row in rows}
    columns = [
        (shots, key)
        for shots in dict.fromkeys(row["shots"] for row in rows)
        for key in _COLUMNS
        if any(row.get(key) is not None and row["shots"] == shots for row in rows)
    ]
    costs = [key for key in _COSTS if key in rows[0]]
    baselines = list(dict.fromkeys(row["against"] for row in rows if row["against"]))
    shows_against = len(baselines) > 1

    def line(name: str, first: Row) -> list[str]:
        labels = [label for label in ("transductive", "pretrained") if first[label]]
        found = [(cells.get((name, shots), {}), key) for shots, key in columns]
        return [
            name + (f" ({', '.join(labels)})" if labels else ""),
            *([first["against"] or ""] if shows_against else []),
            *("" if row.get(key) is None else _COLUMNS[key][1](row) for row, key in found),
            *(_COSTS[key][1].format(first[key]) for key in costs),
        ]

    header = ["", *(["against"] if shows_against else []), *(_COLUMNS[key][0].format(shots=s) for s, key in columns)]
    first = rows[0]
    what = "{data}, {split} split, {ways}-way, {queries} queries a class, {episodes:,} episodes".format_map(first)
    body = [line(name, row) for name, row in lines.items()]
    return Table(
        f"{title}: {what}" if title else what,
        header + [_COSTS[key][0] for key in costs],
        body,
        _notes(rows, {key for _, key in columns}, baselines),
    )


def _notes(rows: Sequence[Row], shown: set[str], baselines: list[str]) -> list[str]:
    against = f", against {baselines[0]}" if len(baselines) == 1 else ""
    notes = {
        "Percent, with 95% intervals over episodes.": True,
        f"Differences are paired by episode{against}.": "difference" in shown,
        '"Over seeds" is the 95% interval of a difference over training seeds.': "difference_seed_ci95" in shown,
        "They do not cover the training seed.": "difference" in shown and "difference_seed_ci95" not in shown,
        "The paper's figures are for its own recipe and budget.": "reported" in shown,
        "Some features were made in bf16, and others in fp32.": len({row.get("precision") for row in rows}) > 1,
        "A pretrained backbone may have seen these classes.": any(row["pretrained"] for row in rows),
    }
    return [" ".join(note for note, applies in notes.items() if applies)]


def render(rows: Sequence[Row], form: Format) -> str:
    if form in ("json", "csv"):
        return json.dumps(rows, indent=2) if form == "json" else as_csv(rows)
    return "\n\n".join(getattr(table, form)() for table in tables(rows, rows[0].get("study", "")))
