import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fsldist.common.randomness import _mix, distinct, uniform


def test_the_hash_is_splitmix64():
    assert _mix(np.array([0], np.uint64))[0] == 0xE220A8397B1DCDAF


def test_draws_are_uniform_and_unrelated_across_seeds_streams_and_indices():
    draws = uniform(0, "a", range(4000), 3)
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.01
    others = [
        draws[:, 1],
        np.roll(draws[:, 0], 1),
        uniform(1, "a", range(4000), 1)[:, 0],
        uniform(0, "b", range(4000), 1)[:, 0],
    ]
    assert np.abs(np.corrcoef([draws[:, 0], *others])[0, 1:]).max() < 0.05


@given(st.integers(0, 2**64 - 1), st.integers(1, 30), st.integers(0, 30))
def test_distinct_equals_taking_from_a_shrinking_list(seed, count, spare):
    draws = uniform(seed, "test", 0, count)
    left = list(range(count + spare))
    assert distinct(draws, count + spare).tolist() == [left.pop(int(draw * len(left))) for draw in draws]
