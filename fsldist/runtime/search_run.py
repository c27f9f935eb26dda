"""A search from start to end: plan, train its trials, and collect their outcomes."""

from fsldist.common.messages import say
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.nodes import ready_node
from fsldist.runtime.resources import Request, plan_runs
from fsldist.search.search import Outcome, Search


def search_run(search: Search, request: Request, checkpoint_seconds: float, eager: bool) -> list[Outcome]:
    """Starts or continues a search, whose folder the caller holds."""
    count = search.space.count()
    left = count - sum(entry.ended for number, entry in search.entries().items() if number < count)
    say(f"Search: {search.root}")
    if left:
        groups = [search.recipe(values).groups_per_step for values in search.space.extremes()]
        with Cluster() as cluster:
            plan = cluster.planned(lambda nodes: plan_runs(nodes, request, groups, left))
            say(f"{left} trial(s) to train, {plan.runs} at once, each in {plan} for all of them.")
            cluster.on_every_node(ready_node, search.root, search.base.decodings())
            cluster.start()
            from fsldist.runtime.tuning import run_trials

            run_trials(search, cluster, plan, checkpoint_seconds, eager)
    return [search.outcome(entry) for entry in search.entries().values() if entry.ended]
