"""Compare runs or heads on the very same episodes, each against the first."""

from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.cli.printing import TableFormat, format_of
from fsldist.common.messages import show
from fsldist.settings.options import CompareOptions


def main(arguments: Sequence[str]) -> None:
    options, printing = parse("compare", __doc__, arguments, compare=CompareOptions, printing=TableFormat)
    show(api.table(api.compare(**options), format_of(printing)))


if __name__ == "__main__":
    run(main)
