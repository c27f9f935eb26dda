"""Per-episode results: one Parquet file for each checkpoint, head and kind of episode."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fsldist.common.hashing import fingerprint
from fsldist.runs.run import Run

VALIDATION = "validation"
"""The results that choose a run's checkpoint, kept apart from whatever else is later scored on val."""


@dataclass(frozen=True)
class Conditions:
    """Everything that a result depends on, beside its run."""

    head: str
    ways: int
    shots: int
    queries: int
    episodes: int
    transductive: bool
    fingerprint: str
    """Covers the images, the test transform and how episodes are drawn, but not how many."""
    data: str
    split: str
    networks: list[str]
    step: int
    settings: dict[str, Any]

    def file_name(self, kind: str | None = None) -> str:
        readable = f"{kind or self.split}-step{self.step}-{self.head}-{self.ways}way-{self.shots}shot"
        return f"{readable}-{fingerprint(asdict(self))[:8]}.parquet"


@dataclass(frozen=True, eq=False)
class Result:
    conditions: Conditions
    accuracies: NDArray[np.float64]
    """[episodes]: the share of each episode's queries that were right."""


def save_result(run: Run, result: Result, kind: str | None = None) -> None:
    columns = {"episode": np.arange(len(result.accuracies)), "accuracy": result.accuracies}
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata={"fsldist": json.dumps(asdict(result.conditions))}), buffer)
    (run.results / result.conditions.file_name(kind)).write(buffer.getvalue().to_pybytes())


def load_results(run: Run, kind: str) -> list[Result]:
    """Those of a split, or VALIDATION, in the order of their steps."""
    results = []
    for name in run.results.names():
        if name.startswith(f"{kind}-") and name.endswith(".parquet"):
            table = pq.ParquetFile(pa.BufferReader((run.results / name).read())).read()
            conditions = Conditions(**json.loads(table.schema.metadata[b"fsldist"]))
            results.append(Result(conditions, table["accuracy"].to_numpy()))
    return sorted(results, key=lambda result: result.conditions.step)
