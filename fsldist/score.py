"""Score a classifier on labelled photos that it was not fitted on."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.cli.printing import TableFormat, format_of
from fsldist.common.messages import show
from fsldist.settings.classifier_options import ScoreOptions

ROWS_IN_A_TERMINAL = 20


def main(arguments: Sequence[str]) -> None:
    options, printing = parse("score", __doc__, arguments, score=ScoreOptions, printing=TableFormat)
    score, form = api.score(**options), format_of(printing)
    if form == "json":
        fields = asdict(score, dict_factory=lambda items: {name: value for name, value in items if name != "picture"})
        print(json.dumps(fields, indent=2))
        return
    from fsldist.inference.score_tables import score_tables  # Late, so that `--help` needs no torch.

    tables = score_tables(score, ROWS_IN_A_TERMINAL if form == "terminal" else None)
    show("\n\n".join(getattr(table, form)() for table in tables.values()))


if __name__ == "__main__":
    run(main)
