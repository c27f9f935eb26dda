from dataclasses import replace

import numpy as np
import pytest

from fsldist.common.errors import UserError
from fsldist.runs.results import Result, load_results
from fsldist.search.ranking import ranked, recipe_file, table
from fsldist.search.search import Entry, Outcome
from fsldist.settings.shipped import SHIPPED
from fsldist.training.recipes import load_recipe


def test_leaders_are_compared_on_paired_episodes_and_stopped_trials_rank_last(pretrained):
    conditions, generator = load_results(pretrained, "validation")[0].conditions, np.random.default_rng(0)
    shared, noise = generator.uniform(0.2, 0.8, 200), generator.normal(0, 0.05, 200)
    # Trial 2 is behind by less than either's own interval, but on every episode. Trial 1 is level.
    scores = [shared, shared + noise - noise.mean() - 0.001, shared - 0.005 + noise / 100, shared + 0.1]
    order = ranked(Outcome(Entry(n, {"k": n}), Result(conditions, s), finished=n < 3) for n, s in enumerate(scores))
    assert [outcome.entry.number for outcome in order] == [0, 1, 2, 3]
    assert "Trial 0 cannot be told apart from 1 on these episodes" in table(order)
    assert "stopped early" in table(order).splitlines()[5]


def test_a_search_with_no_finished_trial_says_why():
    with pytest.raises(UserError, match="lr = 9: not finite"):
        ranked([Outcome(Entry(0, {"lr": 9}, True, "not finite"), None, False)])


@pytest.mark.parametrize("recipe", [recipe for recipes in SHIPPED.values() for recipe in recipes.values()])
def test_a_written_recipe_reads_back_the_same(recipe, tmp_path):
    recipe = replace(recipe, lr=0.123)
    (tmp_path / "best.toml").write_bytes(recipe_file(recipe))
    assert load_recipe(recipe.command, str(tmp_path / "best.toml")) == recipe
