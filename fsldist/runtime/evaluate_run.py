"""Scoring models, in this process or on actors."""

from collections.abc import Iterable, Sequence

from fsldist.common.errors import UserError
from fsldist.common.hardware import default_device, device_name
from fsldist.common.messages import say
from fsldist.common.storage import Location
from fsldist.data.cache import decoded
from fsldist.data.manifest import MANIFEST, Split
from fsldist.data.transforms import Transform
from fsldist.evaluation.episodes import Task
from fsldist.evaluation.model import Model
from fsldist.evaluation.pool import Pool
from fsldist.evaluation.provenance import Scoring
from fsldist.evaluation.scoring import conditions_of, evaluate
from fsldist.runs.checkpoints import is_finished
from fsldist.runs.results import Result, save_result, stored_result
from fsldist.runs.run import Run
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.resources import Allocation, plan_evaluation


def ready_node(output: Location | None, needed: Iterable[tuple[Split, Transform]]) -> None:
    """Checks that this node sees the output folder and the data, and decodes the data."""
    remedy = "Put it on storage that every node mounts at the same path, or give a URI."
    if output and not output.names():
        raise UserError(f"The output folder {output} cannot be seen. {remedy}")
    for split, transform in needed:
        if not (split.root / MANIFEST).exists():
            raise UserError(f"The data {split.root} cannot be seen. {remedy}")
        decoded(split, transform)


def evaluate_runs(scorings: Sequence[Scoring], actors: int | None, reuse: bool = False) -> list[list[Result]]:
    """With `reuse`, a result that a run has stored is not computed again."""
    with Cluster() as cluster:
        # Actors on a private Ray would have only the cores and the GPU that this process has already.
        in_process = actors == 0 or (actors is None and cluster.is_private)
        share = Allocation(0) if in_process else cluster.planned(lambda nodes: plan_evaluation(nodes, actors))
        where = f"this process, on {device_name(default_device())}" if in_process else share.describe("actor")
        say(f"Scoring in {where}.")
        pool, results = cluster.claim(Allocation(0), share), []
        for scoring in scorings:
            run, model = scoring.provenance.run, scoring.provenance.model(scoring.networks)
            if run and not is_finished(run):
                say(f"{run.root} has not finished. Its best checkpoint so far is of step {model.step:,}.")
            for task in scoring.tasks:
                task.check(model)
            results.append(results_of(run, model, scoring.tasks, scoring.episodes, cluster, pool, reuse))
        return results


def results_of(
    run: Run | None, model: Model, tasks: Sequence[Task], episodes: int, cluster: Cluster, pool: Pool, reuse: bool
) -> list[Result]:
    """Stores those that it computes in the run."""
    conditions = conditions_of(model, tasks, episodes, pool)
    stored = [stored_result(run, each) if run and reuse else None for each in conditions]
    fresh = []
    if missing := [task for task, result in zip(tasks, stored, strict=True) if not result]:
        if model.networks:
            cluster.on_every_node(ready_node, None, [(missing[0].sampler.split, model.transform)])
        fresh = evaluate(model, missing, episodes, pool)
    try:
        for result in fresh:
            if run:
                save_result(run, result)
    except OSError as error:  # Someone else's run can still be scored.
        say(f"The per-episode results are not stored: {error}")
    return [result or fresh.pop(0) for result in stored]
