import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsldist.common.errors import UserError
from fsldist.runtime.resources import Node, Plan, Share, plan_evaluation, plan_training


def test_two_cores_hold_two_workers_and_an_actor():
    assert plan_training([Node(2, 0)], None, None, 2) == Plan(Share(2, cpus=1), Share(1))


def test_training_takes_every_gpu_and_leaves_room_to_validate():
    assert plan_training([Node(32, 4)] * 2, None, None, None) == Plan(Share(8, gpus=0.9), Share(1, gpus=0.1))


def test_a_fixed_step_caps_the_default_workers_and_refuses_more():
    assert plan_training([Node(32, 4)], None, None, 2) == Plan(Share(2, gpus=1), Share(1, gpus=1))
    with pytest.raises(UserError, match="--groups-per-step 3"):
        plan_training([Node(32, 4)], 3, None, 2)


def test_what_cannot_fit_fails_at_once_and_says_what_would():
    with pytest.raises(UserError, match="--workers 2"):
        plan_training([Node(2, 0)], 3, None, None)
    with pytest.raises(UserError, match="--actors 2"):
        plan_evaluation([Node(2, 0)], 3)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.integers(1, 8), st.integers(0, 4), st.data())
def test_cpu_workers_fit_wherever_the_actors_land(sizes, workers, actors, data):
    workers = min(workers, sum(sizes))
    plan = plan_training([Node(size, 0) for size in sizes], workers, actors, None)
    for _ in range(actors * plan.actors.cpus):
        sizes[data.draw(st.sampled_from([n for n, free in enumerate(sizes) if free]))] -= 1
    assert sum(free // plan.workers.cpus for free in sizes) >= workers
