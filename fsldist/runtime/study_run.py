"""Training the runs of a study: one after another in this process, or as a grid under Ray Tune."""

from dataclasses import dataclass

from fsldist.common.messages import say
from fsldist.runs.checkpoints import is_finished
from fsldist.runs.run import Run
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.nodes import ready_node
from fsldist.runtime.resources import Request, plan_runs
from fsldist.runtime.train_run import train_run
from fsldist.search.search import Entry
from fsldist.training.experiment import Experiment


@dataclass(frozen=True)
class _Numbered:
    runs: list[tuple[Run, Experiment]]

    def trial(self, entry: Entry) -> tuple[Run, Experiment]:
        return self.runs[entry.number]


def train_runs(runs: dict[Run, Experiment], request: Request, checkpoint_seconds: float, eager: bool) -> None:
    left = [(run, experiment) for run, experiment in runs.items() if not is_finished(run)]
    say(f"{len(left)} of the study's {len(runs)} run(s) to train.")
    if request.workers == 0 or not left:
        for run, experiment in left:
            train_run(experiment, run, request, checkpoint_seconds, eager)
        return
    recipes = [run.record().recipe if run.record_if_started() else vars(each.recipe) for run, each in left]
    groups = [recipe["groups_per_step"] for recipe in recipes]
    with Cluster() as cluster:
        plan = cluster.planned(lambda nodes: plan_runs(nodes, request, groups, len(left)))
        say(f"{plan.runs} at once, each in {plan} for all of them.")
        for run, experiment in left:
            experiment.start(run, plan.workers.count)
            cluster.on_every_node(ready_node, run.root, experiment.decodings())
        cluster.start()
        from fsldist.runtime.trial import Setup
        from fsldist.runtime.tuning import run_grid

        pool = cluster.claim(plan.workers, plan.actors)
        setup = Setup(_Numbered(left), plan.workers, pool, cluster.scratch, checkpoint_seconds, eager)
        run_grid(setup, [run for run, _ in left], plan.runs)
