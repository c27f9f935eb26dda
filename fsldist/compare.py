"""Compare runs or heads on the very same episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

from fsldist.cli.comparing import ComparisonOptions
from fsldist.cli.parsing import parse, run
from fsldist.common.errors import UserError
from fsldist.common.messages import show
from fsldist.common.tables import Format


@dataclass(frozen=True)
class Options(ComparisonOptions):
    """Compare runs or heads on the very same episodes, each against the first. None stands for the runs' own."""

    format: Format = "terminal"
    json: bool = False
    """The same as --format json."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Options, "compare", arguments)
    if len(options.runs) * len(options.networks) * max(1, len(options.heads)) < 2:
        raise UserError("Give two runs or more, or several --heads or --networks.")
    rows = options.rows(options.contenders(options.experiments()))

    from fsldist.comparison.layout import render

    show(render(rows, "json" if options.json else options.format))


if __name__ == "__main__":
    run(main)
