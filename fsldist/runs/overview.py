"""How far each run in a folder has come, and deleting runs."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from fsldist.common.errors import UserError
from fsldist.common.storage import LOCK, Location, exclusive, is_held, without_keys
from fsldist.runs.checkpoints import is_finished, steps_done
from fsldist.runs.results import FINAL, VALIDATION, load_results
from fsldist.runs.run import Run


def runs_in(folder: Location) -> list[Run]:
    return [run for name in folder.names() if (run := Run(folder / name)).is_one()]


def overview(run: Run) -> dict[str, Any]:
    """No weights are read. Accuracies are in percent."""
    files = run.root.files()
    changed = max((file.mtime for file in files.values() if file.mtime), default=None)
    row = {
        "name": run.root.path.rpartition("/")[2],
        "folder": without_keys(str(run.root)),
        "bytes": sum(file.size for file in files.values()),
        "changed": changed and changed.isoformat(timespec="seconds"),
    }
    try:
        record, validations = run.record(), load_results(run, VALIDATION)
        return row | {
            "state": "finished" if is_finished(run) else "running" if is_held(run.root) else "unfinished",
            "command": record.command,
            "method": record.as_recipe().method,
            "head": record.as_recipe().head,
            "data": record.data_name,
            "step": steps_done(run),
            "steps": record.recipe["steps"],
            "val": max((100 * float(result.accuracies.mean()) for result in validations), default=None),
            "test": {
                result.conditions.shots: 100 * float(result.accuracies.mean()) for result in load_results(run, FINAL)
            },
        }
    except UserError as error:  # One damaged run must not hide the others.
        return row | {"state": "damaged", "error": str(error)}


def delete(run: Run) -> list[str]:
    """Removes what fsldist wrote, the record last. Returns the names of anything else in the folder, which stays."""
    with exclusive(run.root):
        for part in (run.root / "checkpoints", run.results, run.tensorboard, run.record_file):
            part.remove()
    if not (others := run.root.names()) and run.root.is_local:
        (run.root / LOCK).remove()
        with suppress(OSError):  # It is a link, or holds hidden files.
            Path(run.root.path).rmdir()
    return others
