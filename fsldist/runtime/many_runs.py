"""Training the trials of a search, or the runs of a study, under Ray Tune."""

from fsldist.common.messages import say
from fsldist.runs.checkpoints import is_finished
from fsldist.runs.run import Run
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.evaluate_run import ready_node
from fsldist.runtime.resources import plan_runs
from fsldist.runtime.train_run import train_run
from fsldist.search.search import Outcome, Search
from fsldist.settings.options import Execution
from fsldist.training.experiment import Experiment


def search_run(search: Search, execution: Execution) -> list[Outcome]:
    """Starts or continues a search, whose folder the caller holds."""
    count = search.space.count()
    left = count - sum(entry.ended for number, entry in search.entries().items() if number < count)
    say(f"Search: {search.root}")
    if left:
        groups = [search.recipe(values).groups_per_step for values in search.space.extremes()]
        with Cluster() as cluster:
            plan = cluster.planned(lambda nodes: plan_runs(nodes, execution, groups, left))
            say(f"{left} trial(s) to train, {plan.runs} at once, each in {plan} for all of them.")
            cluster.on_every_node(ready_node, search.root, search.base.decodings())
            cluster.start()
            from fsldist.runtime.tuning import run_trials

            run_trials(search, cluster, plan, execution)
    return [search.outcome(entry) for entry in search.entries().values() if entry.ended]


def train_runs(runs: dict[Run, Experiment], execution: Execution) -> None:
    """With no workers, one after another in this process."""
    left = {run: experiment for run, experiment in runs.items() if not is_finished(run)}
    say(f"{len(left)} of the study's {len(runs)} run(s) to train.")
    if execution.workers == 0 or not left:
        for run, experiment in left.items():
            train_run(experiment, run, execution)
        return
    recipes = [run.record().as_recipe() if run.record_if_started() else each.recipe for run, each in left.items()]
    groups = [recipe.groups_per_step for recipe in recipes]
    with Cluster() as cluster:
        plan = cluster.planned(lambda nodes: plan_runs(nodes, execution, groups, len(left)))
        say(f"{plan.runs} at once, each in {plan} for all of them.")
        for run, experiment in left.items():
            experiment.begin(run, plan.workers.count)
            cluster.on_every_node(ready_node, run.root, experiment.decodings())
        cluster.start()
        from fsldist.runtime.tuning import run_grid

        run_grid(left, cluster, plan, execution)
