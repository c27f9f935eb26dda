"""Scoring a run's chosen checkpoint, in this process or on actors."""

from collections.abc import Sequence

from fsldist.common.messages import say
from fsldist.data.cache import evaluation_transform
from fsldist.data.sampling import EpisodeSampler
from fsldist.evaluation.embedding import Model
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.scoring import Trial, evaluate
from fsldist.runs.checkpoints import Checkpoint, steps_done
from fsldist.runs.results import Result, save_result
from fsldist.runs.run import Run
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.nodes import ready_node
from fsldist.runtime.resources import Share, plan_evaluation


def evaluate_run(
    run: Run,
    networks: list[str],
    heads: Sequence[HeadChoice],
    samplers: Sequence[EpisodeSampler],
    episodes: int,
    actors: int | None,
) -> list[Result]:
    record = run.record()
    model = Model.of(record, Checkpoint.load(run.chosen()), networks)
    if steps_done(run) < record.recipe["steps"] or run.pending_steps():
        say(f"This run has not finished. Its best checkpoint so far is of step {model.step:,}.")
    trials = [Trial(head, sampler) for head in heads for sampler in samplers]
    for trial in trials:
        trial.head.check(trial.sampler.shots, model.feature_shape(local=True)[0])
    with Cluster() as cluster:
        # Actors on a private Ray would have only the cores and the GPU that this process has already.
        in_process = actors == 0 or (actors is None and cluster.is_private)
        share = Share(0) if in_process else cluster.planned(lambda nodes: plan_evaluation(nodes, actors))
        cluster.on_every_node(ready_node, None, [(samplers[0].split, evaluation_transform(model.size))])
        results = evaluate(model, trials, episodes, cluster.pool(share))
    try:
        for result in results:
            save_result(run, result)
    except OSError as error:  # Someone else's run can still be scored.
        say(f"The per-episode results are not stored: {error}")
    return results
