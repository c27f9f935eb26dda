"""Results on standard output."""

import json
from collections.abc import Sequence

from fsldist.common.messages import show
from fsldist.evaluation.head_choice import FEATURE_SETTINGS
from fsldist.evaluation.statistics import summary, with_interval
from fsldist.runs.results import Result


def print_results(results: Sequence[Result], as_json: bool = False) -> None:
    rows = [summary(result) for result in results]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    if rows:
        first = rows[0]
        show(f"{first['data']}, {first['split']} split, {' + '.join(first['networks'])} at step {first['step']:,}:")
    for row in rows:
        head = row["head"] + ", transductive" * row["transductive"] + ", pretrained" * row["pretrained"]
        head += "".join(f", {name} = {row['settings'][name]}" for name in FEATURE_SETTINGS if name in row["settings"])
        kind = f"{row['ways']}-way {row['shots']}-shot"
        show(f"  {kind}  {with_interval(row['accuracy'], row['ci95'])}%  ({head}, {row['episodes']:,} episodes)")
