"""Scoring runs' chosen checkpoints, in this process or on actors."""

from collections.abc import Sequence

from fsldist.common.hardware import default_device, device_name
from fsldist.common.messages import say
from fsldist.evaluation.model import Model
from fsldist.evaluation.pool import Pool
from fsldist.evaluation.scoring import evaluate
from fsldist.evaluation.trial import Trial
from fsldist.runs.checkpoints import is_finished
from fsldist.runs.results import Result, save_result, stored_result
from fsldist.runs.run import Run
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.nodes import ready_node
from fsldist.runtime.resources import Share, plan_evaluation
from fsldist.training.trained import Scoring


def evaluate_runs(scorings: Sequence[Scoring], actors: int | None, reuse: bool = False) -> list[list[Result]]:
    """With `reuse`, a result that a run has stored is not computed again."""
    with Cluster() as cluster:
        # Actors on a private Ray would have only the cores and the GPU that this process has already.
        in_process = actors == 0 or (actors is None and cluster.is_private)
        share = Share(0) if in_process else cluster.planned(lambda nodes: plan_evaluation(nodes, actors))
        where = f"this process, on {device_name(default_device())}" if in_process else share.describe("actor")
        say(f"Scoring in {where}.")
        pool, results = cluster.claim(Share(0), share), []
        for scoring in scorings:
            run, model = scoring.trained.run, scoring.trained.model(scoring.networks)
            if run and not is_finished(run):
                say(f"{run.root} has not finished. Its best checkpoint so far is of step {model.step:,}.")
            for trial in scoring.trials:
                trial.head.check(trial.sampler.shots, model.feature_shape(local=True)[0])
            results.append(results_of(run, model, scoring.trials, scoring.episodes, cluster, pool, reuse))
        return results


def results_of(
    run: Run | None, model: Model, trials: Sequence[Trial], episodes: int, cluster: Cluster, pool: Pool, reuse: bool
) -> list[Result]:
    """Stores those that it computes in the run."""
    stored = [stored_result(run, trial.conditions(model, episodes)) if run and reuse else None for trial in trials]
    fresh = []
    if missing := [trial for trial, result in zip(trials, stored, strict=True) if not result]:
        cluster.on_every_node(ready_node, None, [(missing[0].sampler.split, model.transform)])
        fresh = evaluate(model, missing, episodes, pool)
    try:
        for result in fresh:
            if run:
                save_result(run, result)
    except OSError as error:  # Someone else's run can still be scored.
        say(f"The per-episode results are not stored: {error}")
    return [result or fresh.pop(0) for result in stored]
