"""Finding and deleting runs."""

import os
from typing import Any

from fsldist.common.errors import UserError, few
from fsldist.common.messages import say
from fsldist.common.storage import Location, is_held
from fsldist.runs.names import find_run, runs_folder
from fsldist.runs.overview import delete, overview, runs_in
from fsldist.runs.run import Run
from fsldist.settings.options import Place


def list_runs(*runs: Place, folder: Place | None = None) -> list[dict[str, Any]]:
    """A row for each of these runs or, with none, for each in the folder, the latest last.

    folder: by default `$FSLDIST_HOME/runs`.
    """
    if runs:
        return [overview(run) for run in _found(runs, folder)]
    place = Location.of(os.fspath(folder)) if folder else runs_folder()
    if folder and not place.exists():
        raise UserError(f"{place} does not exist.")
    return sorted(map(overview, runs_in(place)), key=lambda row: row["changed"] or "")


def delete_runs(*runs: Place, folder: Place | None = None) -> None:
    """Deletes these runs for good. If one is no run or is being trained, none is deleted."""
    if not runs:
        raise UserError("Name the runs to delete.")
    found = _found(runs, folder)
    if busy := [str(run.root) for run in found if is_held(run.root)]:
        raise UserError(f"Another command is working on {few(busy)}. Wait for it, or stop it.")
    for run in dict.fromkeys(found):
        others = delete(run)
        say(f"Deleted {run.root}" + (f". Its folder stays, as it also holds {few(others)}." if others else ""))


def _found(places: tuple[Place, ...], folder: Place | None) -> list[Run]:
    texts = [os.fspath(place) for place in places]
    runs = [Run(Location.of(os.fspath(folder)) / text) if folder else find_run(text) for text in texts]
    for text, run in zip(texts, runs, strict=True):
        if not run.is_one():
            raise UserError(f"{text} is no run, and no run has that name. `fsldist runs` lists them.")
    return runs
