"""Train the runs of one of the papers' tables, each once, and print that table. The same command resumes."""

from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.cli.printing import TableFormat, format_of
from fsldist.common.messages import show
from fsldist.settings.options import StudyOptions


def main(arguments: Sequence[str]) -> None:
    options, printing = parse("study", __doc__, arguments, study=StudyOptions, printing=TableFormat)
    show(api.table(api.study(**options), format_of(printing)))


if __name__ == "__main__":
    run(main)
