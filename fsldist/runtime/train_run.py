"""A training command from start to end: plan, train, validate, test."""

from collections.abc import Callable
from dataclasses import replace

import torch

from fsldist.common.errors import UserError
from fsldist.common.hardware import default_device, device_name
from fsldist.common.messages import say
from fsldist.common.notices import Notice, notify
from fsldist.common.storage import exclusive
from fsldist.evaluation.model import Model
from fsldist.evaluation.pool import Pool
from fsldist.evaluation.scoring import validate
from fsldist.runs.checkpoints import Checkpoint, is_finished, steps_done
from fsldist.runs.results import FINAL, Result, load_results, save_result
from fsldist.runs.run import Run
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.evaluate_run import ready_node, results_of
from fsldist.runtime.resources import Allocation, Node, NoRoom, Plan, plan_training
from fsldist.settings.options import Callback, Execution
from fsldist.training.events import Emit, Event, Timed
from fsldist.training.experiment import Experiment
from fsldist.training.loop import Job, train
from fsldist.training.monitor import monitoring
from fsldist.training.world import World

ATTEMPTS_WITHOUT_PROGRESS = 3


def train_run(experiment: Experiment, run: Run, execution: Execution, callback: Callback | None = None) -> list[Result]:
    """Starts or continues a run, and returns its test results."""
    with exclusive(run.root), Cluster() as cluster:
        record = experiment.record_in(run)
        done = steps_done(run)
        say(f"Run: {run.root}")
        if is_finished(run):
            say("Its training is finished.")
            return _test(experiment, run, cluster, Pool())

        groups_per_step = (record.as_recipe() if record else experiment.recipe).groups_per_step
        if execution.workers == 0 and not execution.actors:
            plan = Plan(Allocation(0), Allocation(0))
        else:
            plan = cluster.planned(lambda nodes: plan_training(nodes, execution, groups_per_step))
        recipe = experiment.begin(run, max(1, plan.workers.count)).as_recipe()
        where = (
            f"in {plan}" if plan.workers.count and not cluster.is_private else f"in {plan}, on {_local_device(plan)}"
        )
        length = f"from step {done:,} to {recipe.steps:,}" if recipe.steps else f"for {recipe.minutes:g} minutes"
        say(f"Training on {experiment.data.description.title} {length}, {where}.")
        if experiment.recipe.groups_per_step is None and recipe.groups_per_step != 1:
            say(
                f"A step has {recipe.groups_per_step} groups, one for each worker that the run began with, so the "
                f"learning rate is {recipe.lr:g}, after a warm-up. The paper's step is --groups-per-step 1."
            )
        # Before the process group starts, whose members would time out while one of them decodes.
        cluster.on_every_node(ready_node, run.root, experiment.decodings())
        pool = cluster.claim(plan.workers, plan.actors)
        job = Job.of(experiment, run, execution)
        train_and_validate(experiment, job, cluster, plan.workers, pool, callback=callback)
        return _test(experiment, run, cluster, pool)


def _local_device(plan: Plan) -> str:
    on_cpu_workers = plan.workers.count and not plan.workers.gpus
    return device_name(torch.device("cpu") if on_cpu_workers else default_device())


def train_and_validate(
    experiment: Experiment,
    job: Job,
    cluster: Cluster,
    workers: Allocation,
    pool: Pool,
    on_result: Callable[[Result], None] | None = None,
    callback: Callback | None = None,
) -> None:
    """With `on_result`, training waits for each validation and for that call."""
    if not job.run.record().recipe["steps"]:
        _fix_length(job, cluster, workers)
    recipe, val = job.run.record().as_recipe(), experiment.val_task()
    assert recipe.steps

    def score(step: int) -> Result:
        assert val
        return validate(job.run, step, val, recipe.val_episodes, pool)

    with monitoring(job.run, recipe.steps, score, pool.is_remote and not on_result, on_result, callback) as emit:
        launch_training(job, cluster, workers, emit)


def _fix_length(job: Job, cluster: Cluster, workers: Allocation) -> None:
    events: list[Event] = []
    launch_training(job, cluster, workers, events.append)
    steps = next(event.steps for event in events if isinstance(event, Timed))
    job.run.fix_length(steps)
    say(f"That time holds {steps:,} steps here. `--steps {steps}` trains the same run anywhere.")


def launch_training(job: Job, cluster: Cluster, workers: Allocation, emit: Emit) -> None:
    """Runs the loop to its end: in this process, or on workers that are started again when they are lost."""
    if not workers.count:
        train(job, World(default_device()), emit)
        return
    cluster.start()
    from fsldist.runtime.rendezvous import FileRendezvous
    from fsldist.runtime.workers import WorkersLost, train_on_workers

    def as_many_as_fit(nodes: list[Node]) -> Allocation:
        if not workers.room(nodes):
            raise NoRoom(replace(workers, count=1), "worker", nodes)
        return replace(workers, count=min(workers.count, workers.room(nodes)))

    backend = FileRendezvous(folder=str(cluster.scratch)) if cluster.scratch else None
    share, failed_at = workers, []
    while True:
        cluster.wait_for_room(share, Allocation(0))
        try:
            return train_on_workers(job, share, emit, backend)
        except WorkersLost as error:
            failed_at.append(steps_done(job.run))
            if failed_at.count(failed_at[-1]) == ATTEMPTS_WITHOUT_PROGRESS:
                raise UserError(
                    f"The workers keep failing after step {failed_at[-1]:,}. The last time:\n{error}"
                ) from None
        if share.gpus and not job.eager and failed_at.count(failed_at[-1]) == ATTEMPTS_WITHOUT_PROGRESS - 1:
            # A kernel that crashes takes its process's CUDA with it, so the worker could not fall back by itself.
            job = replace(job, eager=True)
            notify(Notice("eager", "The workers failed twice at one step. The last try is with --eager."))
        cluster.on_every_node(ready_node, job.run.root, [])
        share = cluster.planned(as_many_as_fit)
        say(f"A worker was lost. Going on from step {failed_at[-1]:,} with {share.describe('worker')}.")


def _test(experiment: Experiment, run: Run, cluster: Cluster, pool: Pool) -> list[Result]:
    """Scores the chosen checkpoint on test, unless that was done before."""
    tasks, tested = experiment.test_tasks(), load_results(run, FINAL)
    if len(tested) == len({task.sampler.shots for task in tasks}):
        return tested
    model, split = Model.of(run.record(), Checkpoint.load(run.chosen())), tasks[0].sampler.split
    if not any((split.root / shard.path).exists() for shard in split.shards):
        say(f"The test shards are not in {split.root}, so the run is not tested.")
        return []
    results = results_of(run, model, tasks, experiment.recipe.test_episodes, cluster, pool, reuse=True)
    for result in results:
        save_result(run, result, FINAL)
    return results
