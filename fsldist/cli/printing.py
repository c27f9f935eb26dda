"""Results on standard output."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fsldist.common.messages import show
from fsldist.common.tables import Format, Table, with_interval
from fsldist.settings.recipe import episode_name, protocol_text, shots_text


@dataclass(frozen=True)
class TableFormat:
    format: Format = "terminal"
    json: bool = False
    """The same as --format json."""


def format_of(printing: dict[str, Any]) -> Any:
    return "json" if printing["json"] else printing["format"]


def print_results(rows: Sequence[dict[str, Any]]) -> None:
    """Of one model and head: a line for each number of shots or, with several test sets, for each of those."""
    if not rows:
        return
    first, test_sets = rows[0], list(dict.fromkeys(row["data"] for row in rows))
    networks = f", {' + '.join(first['networks'])} at step {first['step']:,}" if first["networks"] else ""
    remarks = [first["head"], *(label for label in ("transductive", "pretrained") if first[label])]
    of_features = (name for name in ("centre", "crops", "support_copies") if name in first["settings"])
    remarks += [f"{name} = {first['settings'][name]}" for name in of_features]
    protocol = protocol_text(first["protocol"], first["ways"], first["queries"])
    how = ", ".join([*remarks, protocol, f"{first['episodes']:,} episodes"])
    if len(test_sets) > 1:
        header = ["data", *dict.fromkeys(shots_text(row["shots"]) for row in rows)]
        lines = [[data, *(_scores(row) for row in rows if row["data"] == data)] for data in test_sets]
        print(Table(f"{first['split']} split{networks} ({how})", header, lines).terminal())
        return
    show(f"{first['data']}, {first['split']} split{networks}:")
    for row in rows:
        show(f"  {episode_name(row['protocol'], row['ways'], row['shots'])}  {_scores(row)}  ({how})")


def _scores(row: dict[str, Any]) -> str:
    auroc = f", AUROC {with_interval(row['auroc'], row['auroc_ci95'])}%" if "auroc" in row else ""
    return f"{with_interval(row['accuracy'], row['ci95'])}%{auroc}"


def print_run(run: Any) -> None:
    print_results(run.test)
    show(f"Run: {run.root}")
    show(f"Curves: tensorboard --logdir {shlex.quote(str(run.tensorboard))}")
