"""Results on standard output."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fsldist.common.messages import show
from fsldist.common.tables import Format, with_interval


@dataclass(frozen=True)
class TableFormat:
    format: Format = "terminal"
    json: bool = False
    """The same as --format json."""


def format_of(printing: dict[str, Any]) -> Any:
    return "json" if printing["json"] else printing["format"]


def print_results(rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        first = rows[0]
        networks = f", {' + '.join(first['networks'])} at step {first['step']:,}" if first["networks"] else ""
        show(f"{first['data']}, {first['split']} split{networks}:")
    for row in rows:
        remarks = [row["head"], *(label for label in ("transductive", "pretrained") if row[label])]
        of_features = (name for name in ("centre", "crops", "support_copies") if name in row["settings"])
        remarks += [f"{name} = {row['settings'][name]}" for name in of_features]
        remarks += [f"{row['queries']} queries a class", f"{row['episodes']:,} episodes"]
        accuracy = with_interval(row["accuracy"], row["ci95"])
        show(f"  {row['ways']}-way {row['shots']}-shot  {accuracy}%  ({', '.join(remarks)})")


def print_run(run: Any) -> None:
    print_results(run.test)
    show(f"Run: {run.root}")
    show(f"Curves: tensorboard --logdir {shlex.quote(str(run.tensorboard))}")
