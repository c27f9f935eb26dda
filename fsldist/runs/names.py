"""Runs by name: the folders under `$FSLDIST_HOME/runs`."""

import re

from fsldist.common.errors import UserError
from fsldist.common.storage import Location, home
from fsldist.runs.run import Run

_NAME = re.compile(r"\w[\w .,+=@-]{0,59}(?<![ .])")


def runs_folder() -> Location:
    return home() / "runs"


def run_named(name: str) -> Run:
    if not _NAME.fullmatch(name):
        raise UserError(
            f"{name!r} cannot name a run. Use up to 60 letters, digits, spaces and _ . , + = @ -, starting with a "
            "letter or digit. For a path, use --out."
        )
    return Run(runs_folder() / name)


def find_run(place: str) -> Run:
    """place: a folder, a URI or a name. A run in the working folder goes before a named one."""
    here = Run(Location.of(place))
    if _NAME.fullmatch(place) and not here.record_file.exists() and run_named(place).record_file.exists():
        return run_named(place)
    return here
