from dataclasses import replace

import pytest

from fsldist.common.errors import UserError
from fsldist.training.recipes import load_recipe


def test_the_fusion_papers_schedule():
    recipe = load_recipe("pretrain", "paper").resolved(workers=1, training_images=38_400)
    assert (recipe.steps, recipe.groups_per_step) == (160 * 1200, 1)
    steps = [0, 70 * 1200 - 1, 70 * 1200, 100 * 1200, 130 * 1200]
    assert [recipe.lr_at(step) for step in steps] == pytest.approx([0.025, 0.025, 0.0025, 0.00025, 0.000025])


def test_the_watf_schedule_counts_episodes_whatever_the_step():
    paper = load_recipe("metatrain", "paper")
    for groups in (1, 4):
        recipe = replace(paper, groups_per_step=groups).resolved(1, 100)
        assert recipe.steps * groups == 300_000
        assert [recipe.lr_at(episode // groups) for episode in (99_999, 100_000, 200_000)] == [1e-3, 5e-4, 2.5e-4]


def test_an_open_step_takes_the_workers_and_scales_the_rate_after_a_warm_up():
    recipe = load_recipe("pretrain", "paper").resolved(workers=8, training_images=38_400)
    assert (recipe.groups_per_step, recipe.steps, recipe.lr) == (8, 24_000, 0.2)
    assert recipe.lr_at(0) < 0.001 < 0.2 == recipe.lr_at(1000)


def test_steps_scales_the_schedule():
    recipe = replace(load_recipe("pretrain", "paper"), steps=16).resolved(1, 38_400)
    assert [recipe.lr_at(step) for step in (6, 7)] == pytest.approx([0.025, 0.0025])
    assert recipe.validation_steps() == set(range(17))


def test_a_file_changes_its_base(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes('\ufeffbase = "cpu"\r\nlambda_kl = 1\r\nnetworks = ["local"]\r\ngroups_per_step = "none"'.encode())
    expected = replace(load_recipe("pretrain", "cpu"), lambda_kl=1, networks=("local",), groups_per_step=None)
    assert load_recipe("pretrain", str(path)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lamda_kl = 1", "Did you mean 'lambda_kl'"),
        ("lr = -1", "lr = -1.*greater than 0"),
        ("lr = nan", "lr = nan"),
        ('optimizer = "lion"', "'adamw' or 'muon'"),
        ('base = "cpus"', "Did you mean 'cpu'"),
        ("lr = ", "not valid TOML"),
        ("steps = 5\nepochs = 2", "epochs would have no effect"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_recipe("pretrain", str(tmp_path / "mine.toml"))
