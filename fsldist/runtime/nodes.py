"""What each node does before it is given work."""

from collections.abc import Iterable

from fsldist.common.errors import UserError
from fsldist.data.cache import Transform, decoded
from fsldist.data.manifest import MANIFEST, Split
from fsldist.runs.run import Run


def ready_node(run: Run | None, needed: Iterable[tuple[Split, Transform]]) -> None:
    """Checks that this node sees the run and the data, and decodes the data."""
    remedy = "Put it on storage that every node mounts at the same path, or give a URI."
    if run and not run.record_file.exists():
        raise UserError(f"The run {run.root} cannot be seen. {remedy}")
    for split, transform in needed:
        if not (split.root / MANIFEST).exists():
            raise UserError(f"The data {split.root} cannot be seen. {remedy}")
        decoded(split, transform)
