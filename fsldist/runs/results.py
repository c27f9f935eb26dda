"""Per-episode results: one Parquet file for each checkpoint, head and kind of episode."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fsldist.common.errors import UserError
from fsldist.common.hashing import fingerprint
from fsldist.common.storage import Location
from fsldist.runs.run import Run

VALIDATION = "validation"
"""The results that choose a run's checkpoint, kept apart from whatever else is later scored on val."""
FINAL = "final"
"""A copy of the results of the test that ended a run's training."""


@dataclass(frozen=True)
class Conditions:
    """Everything that a result depends on, beside its run."""

    head: str
    ways: int | None
    shots: int | None
    queries: int | None
    """Each of the three is None where the protocol has no one number for it."""
    episodes: int
    transductive: bool
    fingerprint: str
    """Covers the images, the test transform and how episodes are drawn, but not how many."""
    data: str
    split: str
    networks: list[str]
    step: int
    settings: dict[str, Any]
    pretrained: bool = False
    """Whether the backbone was trained elsewhere, and so may have seen these classes."""
    precision: str | None = None
    """Of the networks: fp32 or bf16. Older results lack it."""
    backbone_code: str | None = None
    """A hash of the user's backbone, as it was when this was scored."""
    protocol: str = "fixed"

    def file_name(self, kind: str | None = None) -> str:
        shape = f"{self.ways}way-{self.shots}shot" if self.shots else self.protocol
        readable = f"{kind or self.split}-step{self.step}-{self.head}-{shape}"
        named = {key: value for key, value in asdict(self).items() if key != "pretrained"}  # The run decides that.
        del named["protocol"]  # The fingerprint covers it.
        return f"{readable}-{fingerprint(named)[:8]}.parquet"


@dataclass(frozen=True, eq=False)
class Result:
    conditions: Conditions
    accuracies: NDArray[np.float64]
    """[episodes]: the share of each episode's queries that were right."""
    losses: NDArray[np.float64] | None = None
    """[episodes]: the mean cross-entropy of those queries. Older results have none."""
    aurocs: NDArray[np.float64] | None = None
    """[episodes]: how well known queries were told from unknown ones, where there are such."""


def save_result(run: Run, result: Result, kind: str | None = None) -> None:
    columns = {"episode": np.arange(len(result.accuracies)), "accuracy": result.accuracies}
    columns |= {name: each for name, each in (("loss", result.losses), ("auroc", result.aurocs)) if each is not None}
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata={"fsldist": json.dumps(asdict(result.conditions))}), buffer)
    (run.results / result.conditions.file_name(kind)).write(buffer.getvalue().to_pybytes())


def _load(file: Location) -> Result:
    try:
        table = pq.ParquetFile(pa.BufferReader(file.read())).read()
        conditions = Conditions(**json.loads(table.schema.metadata[b"fsldist"]))
    except (pa.ArrowException, KeyError, TypeError) as error:
        raise UserError(f"The result {file} is damaged. Delete it to have it scored again: {error}") from None
    names = [name for name in ("accuracy", "loss", "auroc") if name in table.column_names]
    return Result(conditions, *(table[name].to_numpy() for name in names))


def stored_result(run: Run, conditions: Conditions) -> Result | None:
    file = run.results / conditions.file_name()
    return _load(file) if file.exists() else None


def load_results(run: Run, kind: str) -> list[Result]:
    """Those of a split, VALIDATION or FINAL, in the order of their steps and shots."""
    names = [name for name in run.results.names() if name.startswith(f"{kind}-") and name.endswith(".parquet")]
    results = (_load(run.results / name) for name in names)
    return sorted(results, key=lambda result: (result.conditions.step, result.conditions.shots or 0))
