"""Results on standard output."""

import json
from collections.abc import Sequence

from fsldist.evaluation.statistics import summary
from fsldist.runs.results import Result


def print_results(results: Sequence[Result], as_json: bool = False) -> None:
    rows = [summary(result) for result in results]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    if rows:
        first = rows[0]
        print(f"{first['data']}, {first['split']} split, {' + '.join(first['networks'])} at step {first['step']:,}:")
    for row in rows:
        interval = "" if row["ci95"] is None else f" ± {row['ci95']:.2f}"
        head = row["head"] + ", transductive" * row["transductive"]
        kind = f"{row['ways']}-way {row['shots']}-shot"
        print(f"  {kind}  {row['accuracy']:.2f}{interval}%  ({head}, {row['episodes']:,} episodes)")
