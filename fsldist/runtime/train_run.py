"""A training command from start to end: plan, train, validate, test."""

from fsldist.common.hardware import default_device
from fsldist.common.messages import say
from fsldist.common.storage import exclusive
from fsldist.data.cache import evaluation_transform, training_transform
from fsldist.evaluation.embedding import Model
from fsldist.evaluation.pool import Pool
from fsldist.evaluation.scoring import Trial, evaluate
from fsldist.evaluation.validation import validate
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.results import Result, load_results, save_result
from fsldist.runs.run import Run
from fsldist.runtime.actors import open_pool
from fsldist.runtime.cluster import Cluster, this_machine
from fsldist.runtime.nodes import ready_node
from fsldist.runtime.resources import Share, plan_training
from fsldist.training.events import Emit
from fsldist.training.experiment import Experiment
from fsldist.training.loop import Job, train
from fsldist.training.monitor import monitoring
from fsldist.training.recipes import stored_recipe
from fsldist.training.world import World


def train_run(
    experiment: Experiment,
    run: Run,
    workers: int | None = None,
    actors: int | None = None,
    checkpoint_seconds: float = 60,
    eager: bool = False,
) -> list[Result]:
    """Starts or continues a run, and returns its test results."""
    with exclusive(run.root), Cluster() as cluster:
        record = run.record_if_started()
        if record:
            experiment.check_same_as(run, record)
        groups_per_step = (stored_recipe(record) if record else experiment.recipe).groups_per_step
        in_process = workers == 0 and not actors
        plan = plan_training([this_machine()] if in_process else cluster.nodes(), workers, actors, groups_per_step)
        if not record:
            record = experiment.record(max(1, plan.workers.count))
            run.create(record)
        if experiment.initial and not run.latest.exists():
            experiment.initial.checkpoint.save(run.latest)
        recipe = stored_recipe(record)
        assert recipe.steps
        done = Checkpoint.load(run.latest).step if run.latest.exists() else 0
        say(f"Run: {run.root}")
        if done == recipe.steps and not run.pending_steps():
            say("Its training is finished.")
            return _test(experiment, run, cluster, Pool())

        say(
            f"Training on {record.data_name} {f'from step {done:,} ' * bool(done)}for {recipe.steps:,} steps in {plan}."
        )
        if experiment.recipe.groups_per_step is None and recipe.groups_per_step != 1:
            say(
                f"A step has {recipe.groups_per_step} groups, one for each worker that the run began with, so the "
                f"learning rate is {recipe.lr:g}, after a warm-up. The paper's step is --groups-per-step 1."
            )
        training, val = experiment.data.split("train"), experiment.val_sampler()
        needed = [(training, training_transform(training, record.size))]
        needed += [(val.split, evaluation_transform(record.size))] if val else []
        # Before the process group starts, whose members would time out while one of them decodes.
        cluster.on_every_node(ready_node, run, needed)

        pool = open_pool(cluster, plan.actors)

        def score(step: int) -> Result:
            assert val
            return validate(run, step, Trial(recipe.head_choice, val), recipe.val_episodes, pool)

        job = Job(run, training, checkpoint_seconds, eager)
        with monitoring(run, recipe.steps, score, in_background=pool.is_remote) as emit:
            launch_training(job, cluster, plan.workers, emit)
        return _test(experiment, run, cluster, pool)


def launch_training(job: Job, cluster: Cluster, workers: Share, emit: Emit) -> None:
    if workers.count:
        cluster.start()  # Before Ray is imported, which is when it reads its settings.
        from fsldist.runtime.workers import train_on_workers

        train_on_workers(job, workers, emit, cluster.scratch)
    else:
        train(job, World(default_device()), emit)


def _test(experiment: Experiment, run: Run, cluster: Cluster, pool: Pool) -> list[Result]:
    """Scores the chosen checkpoint on test, unless that was done before."""
    recipe = experiment.recipe
    trials = [Trial(recipe.head_choice, sampler) for sampler in experiment.test_samplers()]
    if not trials:
        return []
    model = Model.of(run.record(), Checkpoint.load(run.chosen()))
    stored = {result.conditions.file_name: result for result in load_results(run, "test")}
    names = [trial.conditions(model, recipe.test_episodes).file_name for trial in trials]
    if set(names) <= set(stored):
        return [stored[name] for name in names]
    split = trials[0].sampler.split
    if not any((split.root / shard.path).exists() for shard in split.shards):
        say(f"The test shards are not in {split.root}, so the run is not tested.")
        return []
    results = evaluate(model, trials, recipe.test_episodes, pool)
    for result in results:
        save_result(run, result)
    return results
