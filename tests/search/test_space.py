import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsldist.common.errors import UserError
from fsldist.search.space import Range, Space, load_space


def test_the_shipped_spaces_are_the_papers():
    k, lambdas = load_space("k"), load_space("lambdas")
    assert [k.propose(number) for number in range(k.count())] == [{"k": value} for value in (1, 3, 5, 7)]
    assert lambdas.axes() == {"lambda_rot": Range(0, 1), "lambda_id": Range(0, 0.1), "lambda_kl": Range(0, 1)}


def test_a_grid_has_each_combination_once():
    space = Space({"a": [1, 2, 3], "b": [["local"], ["global"]]})
    assert len({str(space.propose(number)) for number in range(space.count())}) == space.count() == 6


@given(st.floats(1, 50), st.floats(1, 1000), st.booleans(), st.booleans(), st.floats(0, 1))
def test_a_draw_lies_in_its_range(low, width, log, whole, share):
    low, high = (round(low), round(low) + round(width)) if whole else (low, low + width)
    value = Range(low, high, log, whole).at(share)
    assert low <= value <= high
    assert isinstance(value, int) == whole


def test_optuna_closes_in_on_the_best_values_and_repeats_itself():
    def search(kind):
        space, scored = Space({"x": {"min": 0, "max": 1}, "y": [["a"], ["b"]]}, search=kind), []
        for number in range(40):
            values = space.propose(number, scored)
            scored.append((values, -abs(values["x"] - 0.8) - (values["y"] == ["a"])))
        return [score for _, score in scored]

    guided = search("optuna")
    assert np.mean(guided[20:]) > np.mean(search("random")[20:]) + 0.3
    assert guided == search("optuna")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[space]\nlr = { min = 0, max = 1 }", "A grid needs a list"),
        ('search = "random"\n[space]\nlr = { min = 0, max = 1, log = true }', "with log, above 0"),
        ('search = "random"\n[space]\nlr = { min = 0, maxi = 1 }', "Did you mean 'max'"),
        ("[space]\nlr = 0.1", "lr needs a list"),
        ("trails = 3\n[space]\nlr = [1]", "Did you mean 'trials'"),
        ("trials = 3", "space: Field required"),
    ],
)
def test_a_mistake_in_a_space_is_named(tmp_path, text, message):
    (tmp_path / "space.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_space(str(tmp_path / "space.toml"))
