"""What each node does before it is given work."""

from collections.abc import Iterable

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.data.cache import decoded
from fsldist.data.manifest import MANIFEST, Split
from fsldist.data.transforms import Transform


def ready_node(output: Location | None, needed: Iterable[tuple[Split, Transform]]) -> None:
    """Checks that this node sees the output folder and the data, and decodes the data."""
    remedy = "Put it on storage that every node mounts at the same path, or give a URI."
    if output and not output.names():
        raise UserError(f"The output folder {output} cannot be seen. {remedy}")
    for split, transform in needed:
        if not (split.root / MANIFEST).exists():
            raise UserError(f"The data {split.root} cannot be seen. {remedy}")
        decoded(split, transform)


def require_working_gpus() -> None:
    """Ray counts the GPUs that the driver lists, whether or not torch can use them."""
    from fsldist.common.hardware import gpu_problem

    if problem := gpu_problem():
        raise UserError(f"Its GPUs cannot be used. {problem} Until then, --gpus-per-worker 0 trains on the CPUs.")
