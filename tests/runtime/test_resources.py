import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsldist.common.errors import UserError
from fsldist.runtime.resources import Allocation, Node, NoRoom, Plan, plan_evaluation, plan_training
from fsldist.settings.options import Execution

TWO_CORES, ONE_GPU, EIGHT_GPUS = [Node(2, 0)], [Node(8, 1)], [Node(4, 0), Node(32, 4), Node(32, 4)]


@pytest.mark.parametrize(
    ("nodes", "execution", "groups", "most_runs", "plan"),
    [
        (TWO_CORES, Execution(), 2, 1, Plan(Allocation(2, cpus=1), Allocation(1))),
        (TWO_CORES, Execution(), None, 1, Plan(Allocation(1, cpus=2), Allocation(1))),
        (TWO_CORES, Execution(workers=1), 2, 6, Plan(Allocation(1, cpus=1), Allocation(1), runs=2)),
        (TWO_CORES, Execution(workers=2), 2, 6, Plan(Allocation(2, cpus=1), Allocation(1), runs=1)),
        (ONE_GPU, Execution(), None, 1, Plan(Allocation(1, gpus=0.9), Allocation(1, gpus=0.1))),
        (
            ONE_GPU,
            Execution(workers=1, gpus_per_worker=0.25),
            None,
            24,
            Plan(Allocation(1, gpus=0.225), Allocation(1, gpus=0.1), runs=4),
        ),
        (ONE_GPU, Execution(workers=2, gpus_per_worker=0), 2, 1, Plan(Allocation(2, cpus=3), Allocation(1, cpus=1))),
        (EIGHT_GPUS, Execution(), None, 1, Plan(Allocation(8, gpus=0.9), Allocation(1, gpus=0.1))),
        (EIGHT_GPUS, Execution(), 2, 1, Plan(Allocation(2, gpus=1), Allocation(1, gpus=1))),
        (EIGHT_GPUS, Execution(workers=1), None, 24, Plan(Allocation(1, gpus=0.9), Allocation(2, gpus=0.05), runs=8)),
        (EIGHT_GPUS, Execution(workers=3), None, 24, Plan(Allocation(3, gpus=1), Allocation(1, gpus=1), runs=2)),
    ],
)
def test_plans(nodes, execution, groups, most_runs, plan):
    assert plan_training(nodes, execution, groups, most_runs) == plan


def test_what_cannot_fit_fails_and_says_what_would():
    with pytest.raises(NoRoom, match=r"room for 2 of 3 workers.*--workers 2"):
        plan_training(TWO_CORES, Execution(workers=3), None)
    with pytest.raises(NoRoom, match=r"room for 0 of 1 worker \(1 GPU\)"):
        plan_training(TWO_CORES, Execution(gpus_per_worker=1), None)
    with pytest.raises(NoRoom, match="--actors 2"):
        plan_evaluation(TWO_CORES, 3)
    with pytest.raises(UserError, match="--groups-per-step 3"):
        plan_training(EIGHT_GPUS, Execution(workers=3), 2)
    with pytest.raises(UserError, match="cannot share a GPU"):
        plan_training(ONE_GPU, Execution(workers=2, gpus_per_worker=0.5), None)


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=4),
    st.integers(1, 8),
    st.integers(0, 4),
    st.integers(1, 9),
    st.data(),
)
def test_cpu_workers_fit_wherever_the_actors_land(sizes, workers, actors, most_runs, data):
    workers = min(workers, sum(sizes))
    plan = plan_training([Node(size, 0) for size in sizes], Execution(workers=workers, actors=actors), None, most_runs)
    for _ in range(actors * plan.actors.cpus):
        sizes[data.draw(st.sampled_from([n for n, free in enumerate(sizes) if free]))] -= 1
    assert sum(free // plan.workers.cpus for free in sizes) >= workers * plan.runs
