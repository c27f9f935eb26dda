"""A run's length in minutes, and input sizes that change as it goes on."""

import itertools

import pytest

from fsldist import api
from fsldist.common.errors import UserError
from fsldist.methods import Fusion
from fsldist.runs.checkpoints import is_finished
from fsldist.training import timing
from fsldist.training.recipes import changed_recipe, load_recipe
from fsldist.training.step import Stepper
from tests.helpers import assert_same_weights, tiny_run
from tests.trained import stop_in_the_fifth_step

SMALL = {"recipe": "demo", "width": 0.05, "batch_size": 4, "networks": "local", "workers": 0, "precision": "fp32"}
SMALL |= {"validations": 2, "val_episodes": 2, "test_episodes": 2}


@pytest.fixture
def clock(monkeypatch):
    """A step takes a second for every 16 pixels of its side, times `slowness`."""
    state, step = {"now": 0.0, "slowness": 1}, Stepper.step

    def timed_step(stepper, groups, lr):
        state["now"] += len(stepper.pixels.ticks) / 16 * state["slowness"]
        step(stepper, groups, lr)

    monkeypatch.setattr(Stepper, "step", timed_step)
    monkeypatch.setattr(timing, "time", type("Clock", (), {"perf_counter": lambda: state["now"]}))
    return state


def test_minutes_become_steps_once_and_the_run_is_that_of_those_steps(clock, glyphs, tmp_path):
    def stop(step, _):
        if step >= 4:
            raise ZeroDivisionError

    options = SMALL | {"data": glyphs.root.path, "sizes": [16, 32]}
    with pytest.raises(ZeroDivisionError):
        api.pretrain(minutes=0.2, out=tmp_path / "timed", callback=stop, **options)
    assert api.open_run(tmp_path / "timed").recipe.steps == 12 / 1.5
    clock["slowness"] = 2
    timed = api.pretrain(minutes=0.2, out=tmp_path / "timed", **options)
    assert_same_weights(timed, api.pretrain(steps=8, out=tmp_path / "counted", **options))

    slower = api.pretrain(minutes=0.2, seed=1, out=tmp_path / "slower", **options)
    assert slower.recipe.steps == 4
    assert [row["seeds"] for row in api.compare([timed, slower], heads=["logistic", "lda"], shots=1)] == [2, 2]


def test_a_run_that_stops_while_it_is_timed_is_timed_again(clock, glyphs, pretrained, tmp_path):
    options = {"data": glyphs.root.path, "recipe": "demo", "init": pretrained, "minutes": 0.1, "out": tmp_path}
    options |= {"queries": 1, "validations": 0, "test_episodes": 0, "workers": 0}
    clock["slowness"] = None
    with pytest.raises(TypeError):
        api.metatrain(**options)
    assert not is_finished(api.open_run(tmp_path))
    clock["slowness"] = 1
    assert api.metatrain(**options).recipe.steps == 3


def test_a_length_that_is_given_replaces_the_recipes():
    timed = changed_recipe(load_recipe("pretrain", "cpu"), {"minutes": 5}, "test")
    assert changed_recipe(timed, {"epochs": 3}, "test", strict=True).minutes is None
    assert changed_recipe(timed, {"lr": 1}, "test").minutes == 5
    for other in ("steps", "epochs"):
        with pytest.raises(UserError, match="sets the length"):
            changed_recipe(timed, {"minutes": 5, other: 3}, "test", strict=True)


def test_sizes_follow_each_other_across_a_resume(glyphs, tmp_path, monkeypatch):
    options = ("--sizes", 16, 24, 64, "--networks", "local")
    stop_in_the_fifth_step("pretrain", glyphs, tmp_path / "broken", *options)
    broken, seen, forward = tiny_run("pretrain", glyphs, tmp_path / "broken", *options), [], Fusion.forward
    monkeypatch.setattr(Fusion, "forward", lambda self, x, *rest: seen.append(x.shape[3]) or forward(self, x, *rest))
    assert_same_weights(broken, tiny_run("pretrain", glyphs, tmp_path / "whole", *options))
    assert [(size, len(list(each))) for size, each in itertools.groupby(seen[1:])] == [(16, 4), (24, 4), (32, 4)]
    with pytest.raises(UserError, match="--sizes cannot vary"):
        tiny_run("pretrain", glyphs, tmp_path / "flat", "--sizes", 16, "--pooling", "flatten")
