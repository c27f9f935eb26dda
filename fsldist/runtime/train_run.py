"""A training command from start to end: plan, train, validate, test."""

from collections.abc import Callable

import torch

from fsldist.common.hardware import default_device, device_name
from fsldist.common.messages import say
from fsldist.common.storage import exclusive
from fsldist.evaluation.model import Model
from fsldist.evaluation.pool import Pool
from fsldist.evaluation.validation import validate
from fsldist.runs.checkpoints import Checkpoint, is_finished, steps_done
from fsldist.runs.results import Result, stored_result
from fsldist.runs.run import Run
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.evaluate_run import results_of
from fsldist.runtime.launch import launch_training
from fsldist.runtime.nodes import ready_node
from fsldist.runtime.resources import Plan, Request, Share, plan_training
from fsldist.training.experiment import Experiment
from fsldist.training.loop import Job
from fsldist.training.monitor import monitoring
from fsldist.training.recipes import stored_recipe


def train_run(
    experiment: Experiment, run: Run, request: Request, checkpoint_seconds: float, eager: bool
) -> list[Result]:
    """Starts or continues a run, and returns its test results."""
    with exclusive(run.root), Cluster() as cluster:
        record = experiment.record_in(run)
        done = steps_done(run)
        say(f"Run: {run.root}")
        if is_finished(run):
            say("Its training is finished.")
            return _test(experiment, run, cluster, Pool())

        groups_per_step = (stored_recipe(record) if record else experiment.recipe).groups_per_step
        if request.workers == 0 and not request.actors:
            plan = Plan(Share(0), Share(0))
        else:
            plan = cluster.planned(lambda nodes: plan_training(nodes, request, groups_per_step))
        recipe = stored_recipe(experiment.start(run, max(1, plan.workers.count)))
        where = (
            f"in {plan}" if plan.workers.count and not cluster.is_private else f"in {plan}, on {_local_device(plan)}"
        )
        say(f"Training on {experiment.data.description.title} from step {done:,} to {recipe.steps:,}, {where}.")
        if experiment.recipe.groups_per_step is None and recipe.groups_per_step != 1:
            say(
                f"A step has {recipe.groups_per_step} groups, one for each worker that the run began with, so the "
                f"learning rate is {recipe.lr:g}, after a warm-up. The paper's step is --groups-per-step 1."
            )
        # Before the process group starts, whose members would time out while one of them decodes.
        cluster.on_every_node(ready_node, run.root, experiment.decodings())
        pool = cluster.claim(plan.workers, plan.actors)
        job = Job(run, experiment.data.split("train"), checkpoint_seconds, eager)
        train_and_validate(experiment, job, cluster, plan.workers, pool)
        return _test(experiment, run, cluster, pool)


def _local_device(plan: Plan) -> str:
    on_cpu_workers = plan.workers.count and not plan.workers.gpus
    return device_name(torch.device("cpu") if on_cpu_workers else default_device())


def train_and_validate(
    experiment: Experiment,
    job: Job,
    cluster: Cluster,
    workers: Share,
    pool: Pool,
    on_result: Callable[[Result], None] | None = None,
) -> None:
    """With `on_result`, training waits for each validation and for that call."""
    recipe, val = stored_recipe(job.run.record()), experiment.val_sampler()
    assert recipe.steps

    def score(step: int) -> Result:
        assert val
        return validate(job.run, step, experiment.trial(val), recipe.val_episodes, pool)

    with monitoring(job.run, recipe.steps, score, pool.is_remote and not on_result, on_result) as emit:
        launch_training(job, cluster, workers, emit)


def _test(experiment: Experiment, run: Run, cluster: Cluster, pool: Pool) -> list[Result]:
    """Scores the chosen checkpoint on test, unless that was done before."""
    trials, episodes = list(map(experiment.trial, experiment.test_samplers())), experiment.recipe.test_episodes
    if not trials:
        return []
    model, split = Model.of(run.record(), Checkpoint.load(run.chosen())), trials[0].sampler.split
    is_tested = all(stored_result(run, trial.conditions(model, episodes)) for trial in trials)
    if not (is_tested or any((split.root / shard.path).exists() for shard in split.shards)):
        say(f"The test shards are not in {split.root}, so the run is not tested.")
        return []
    return results_of(run, model, trials, episodes, cluster, pool, reuse=True)
