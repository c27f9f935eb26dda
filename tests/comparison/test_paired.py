from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fsldist.common.errors import UserError
from fsldist.comparison.paired import paired_rows
from fsldist.runs.results import Conditions, Result

CONDITIONS = Conditions("logistic", 5, 1, 15, 0, False, "mark", "data", "test", ["local"], 1, {})


class Entrant(NamedTuple):
    name: str
    results: list[Result]
    against: str | None = None


def rows_of(entrants):
    return paired_rows({each.name: each.results for each in entrants}, {each.name: each.against for each in entrants})


def entrant(name, scores, **more):
    return Entrant(name, [Result(CONDITIONS, row) for row in scores], **more)


def half_width(test):
    interval = test.confidence_interval()
    return 50 * (interval.high - interval.low)


@given(st.integers(2, 4), st.integers(2, 4), st.integers(2, 30), st.integers(0, 1000))
def test_intervals_are_scipys_on_the_common_episodes(seeds, other_seeds, episodes, seed):
    generator = np.random.default_rng(seed)
    first, second = generator.random((seeds, episodes)), generator.random((other_seeds, episodes + 5))
    base, row = rows_of([entrant("a", first), entrant("b", second)])
    second = second[:, :episodes]
    assert (base["difference"], row["against"], row["episodes"], row["seeds"]) == (None, "a", episodes, other_seeds)
    assert row["difference"] == pytest.approx(100 * (second.mean() - first.mean()))
    assert row["difference_ci95"] == pytest.approx(half_width(stats.ttest_rel(second.mean(0), first.mean(0))))
    welch = stats.ttest_ind(second.mean(1), first.mean(1), equal_var=False)
    assert row["difference_seed_ci95"] == pytest.approx(half_width(welch))
    assert row["seed_sd"] == pytest.approx(100 * stats.tstd(second.mean(1)))


def test_pairing_sees_a_difference_that_the_separate_intervals_hide():
    scores = np.random.default_rng(0).random((1, 50))
    _, _, row = rows_of([entrant("a", scores / 2), entrant("b", scores), entrant("c", scores + 0.01, against="b")])
    assert row["difference_ci95"] < 1e-9 < row["difference"] < row["ci95"]
    assert row["seed_sd"] is row["difference_seed_ci95"] is None


def test_other_fingerprints_are_refused():
    other = Entrant("b", [Result(replace(CONDITIONS, fingerprint="other"), np.ones(3))])
    with pytest.raises(UserError, match="not on the same images and episodes"):
        rows_of([entrant("a", np.ones((1, 3))), other])


def test_a_models_own_preprocessing_pairs_with_a_run_but_not_with_a_model_that_lacked_it():
    def result(name, **changes):
        return Entrant(name, [Result(replace(CONDITIONS, **changes), np.array([0.5, 0.7]))])

    with_own = result("new", pretrained=True, fingerprint="mark-view")
    assert rows_of([result("run"), with_own])[1]["difference"] == 0
    with pytest.raises(UserError, match=r"before timm models got their own.*\n  old"):
        rows_of([result("old", pretrained=True), with_own])
