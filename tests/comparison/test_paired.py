from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fsldist.common.errors import UserError
from fsldist.comparison.paired import Entrant, paired_rows
from fsldist.runs.results import Conditions, Result

CONDITIONS = Conditions("logistic", 5, 1, 15, 0, False, "mark", "data", "test", ["local"], 1, {})


def entrant(name, scores, **more):
    return Entrant(name, [Result(CONDITIONS, row) for row in scores], **more)


def half_width(test):
    interval = test.confidence_interval()
    return 50 * (interval.high - interval.low)


@given(st.integers(2, 4), st.integers(2, 4), st.integers(2, 30), st.integers(0, 1000))
def test_intervals_are_scipys_on_the_common_episodes(seeds, other_seeds, episodes, seed):
    generator = np.random.default_rng(seed)
    first, second = generator.random((seeds, episodes)), generator.random((other_seeds, episodes + 5))
    base, row = paired_rows([entrant("a", first), entrant("b", second)])
    second = second[:, :episodes]
    assert (base["difference"], row["against"], row["episodes"], row["seeds"]) == (None, "a", episodes, other_seeds)
    assert row["difference"] == pytest.approx(100 * (second.mean() - first.mean()))
    assert row["difference_ci95"] == pytest.approx(half_width(stats.ttest_rel(second.mean(0), first.mean(0))))
    welch = stats.ttest_ind(second.mean(1), first.mean(1), equal_var=False)
    assert row["difference_seed_ci95"] == pytest.approx(half_width(welch))
    assert row["seed_sd"] == pytest.approx(100 * stats.tstd(second.mean(1)))


def test_pairing_sees_a_difference_that_the_separate_intervals_hide():
    scores = np.random.default_rng(0).random((1, 50))
    _, _, row = paired_rows([entrant("a", scores / 2), entrant("b", scores), entrant("c", scores + 0.01, against="b")])
    assert row["difference_ci95"] < 1e-9 < row["difference"] < row["ci95"]
    assert row["seed_sd"] is row["difference_seed_ci95"] is None


def test_other_fingerprints_are_refused():
    other = Entrant("b", [Result(replace(CONDITIONS, fingerprint="other"), np.ones(3))])
    with pytest.raises(UserError, match="not on the same images and episodes"):
        paired_rows([entrant("a", np.ones((1, 3))), other])
