"""The checks of the commands that score an existing run."""

from fsldist.common.errors import UserError, listing
from fsldist.data.locate import locate
from fsldist.data.manifest import Split
from fsldist.data.names import seen_classes
from fsldist.runs.run import Record


def scored_split(record: Record, data: str | None, name: str, allow_seen_classes: bool = False) -> Split:
    """A split of the given data, or of the run's own."""
    dataset = locate(data or record.data)
    if not data and dataset.fingerprint != record.data_fingerprint:
        raise UserError(
            f"{dataset.root} has changed since the run was trained. To score on it anyway, name it with --data."
        )
    split = dataset.split(name)
    seen = seen_classes(split.marked_classes, record.training_classes)
    is_own_held_out = dataset.fingerprint == record.data_fingerprint and name != "train"
    if seen and not (allow_seen_classes or is_own_held_out):
        raise UserError(
            f"The run was trained on {len(seen)} of the {len(split.classes)} classes of this split:"
            f"{listing(map(repr, seen))}\n`fsldist evaluate --allow-seen-classes` scores them anyway."
        )
    return split
