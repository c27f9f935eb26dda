"""Write one HTML page with the results, figures and settings of runs, or with a classifier's score on --photos."""

from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.common.messages import show
from fsldist.settings.options import ReportOptions


def main(arguments: Sequence[str]) -> None:
    (options,) = parse("report", __doc__, arguments, report=ReportOptions)
    page = api.report(**options)
    show(f"Report: {page}\nIts figures and tables: {page.with_suffix('')}-files")


if __name__ == "__main__":
    run(main)
