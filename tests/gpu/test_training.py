"""The CUDA path's logic, on the pretend GPU: it ends with the CPU's very weights, whichever of its parts fail."""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from fsldist.common.errors import UserError
from fsldist.common.interrupts import Interrupted
from fsldist.common.storage import Location
from fsldist.heads.nearest import choice
from fsldist.runs.checkpoints import steps_done
from fsldist.runs.run import Run
from fsldist.settings.shipped import SHIPPED
from fsldist.training import fast_path, feed
from fsldist.training.experiment import Experiment
from fsldist.training.loop import Job, train
from fsldist.training.optimizer import Optimizer
from fsldist.training.world import World
from tests.gpu.watching import launches_of_each_step
from tests.helpers import assert_same_weights, evaluate

pytestmark = pytest.mark.pretend
MOST_LAUNCHES = 30
SMALL = {"pretrain": {"width": 0.08, "batch_size": 3}, "metatrain": {"width": 0.1, "queries": 2}}
RECIPES = {
    f"{command} {name}": replace(recipe, steps=3, validations=1, precision="fp32", **SMALL[command])
    for command, recipes in SHIPPED.items()
    for name, recipe in recipes.items()
    if name != "demo"  # It is `cpu`, for fewer steps.
}
EPISODIC = RECIPES["metatrain fast"]


def created(recipe, data, folder):
    run = Run(Location.of(folder))
    run.create(Experiment(recipe, data).record(1))
    return run


def trained(run, data, device, stop_after=None, **options):
    asked = iter(range(99))
    job, world = Job(run, data.split("train"), **options), World(torch.device(device))
    with contextlib.suppress(Interrupted):
        train(job, world, lambda _: None, lambda: next(asked) == stop_after)
    return run


@pytest.fixture(scope="module")
def episodic_on_the_cpu(glyphs, tmp_path_factory):
    return trained(created(EPISODIC, glyphs, tmp_path_factory.mktemp("cpu")), glyphs, "cpu")


@pytest.mark.parametrize("name", RECIPES)
def test_a_shipped_recipe_ends_with_the_cpus_weights_in_few_launches(name, glyphs, tmp_path):
    recipe = RECIPES[name]
    with launches_of_each_step() as steps:
        run = trained(created(recipe, glyphs, tmp_path / "gpu"), glyphs, "cuda:0")
    assert_same_weights(run, trained(created(recipe, glyphs, tmp_path / "cpu"), glyphs, "cpu"))
    assert [step["replay"] for step in steps] == [1 + (recipe.groups_per_step or 1)] * 3
    print(name, steps[-1].total(), dict(steps[-1]))
    assert max(step.total() for step in steps) <= MOST_LAUNCHES


def test_so_does_a_run_whose_images_grow_and_one_that_is_timed_first(glyphs, tmp_path):
    recipe = replace(RECIPES["pretrain cpu"], sizes=(16, 24), networks=("local",), steps=4)
    with launches_of_each_step() as steps:
        run = trained(created(recipe, glyphs, tmp_path / "gpu"), glyphs, "cuda:0")
    assert [step["replay"] for step in steps] == [3] * 4
    assert_same_weights(run, trained(created(recipe, glyphs, tmp_path / "cpu"), glyphs, "cpu"))

    events, timed = [], created(replace(recipe, steps=None, minutes=0.01), glyphs, tmp_path / "timed")
    train(Job(timed, glyphs.split("train")), World(torch.device("cuda:0")), events.append)
    assert [type(event).__name__ for event in events] == ["Timed"]


def test_so_does_a_resumed_run_with_dropout_and_images_that_stay_on_the_host(glyphs, tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "DEVICE_MEMORY_SHARE", 0)
    recipe = replace(EPISODIC, head="frn", steps=7, dropblock=0.3, averaging=0.5)
    run = trained(created(recipe, glyphs, tmp_path / "gpu"), glyphs, "cuda:0", stop_after=2)
    assert steps_done(run) == 2
    trained(run, glyphs, "cuda:0", compiling_seconds=0)
    expected = trained(created(recipe, glyphs, tmp_path / "cpu"), glyphs, "cpu")
    assert_same_weights(run, expected)
    assert run.candidate(7).read() == expected.candidate(7).read()


def test_two_ranks_end_with_the_cpus_weights_in_few_launches_and_fall_back_together(glyphs, tmp_path, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    recipes = {"sound": RECIPES["pretrain fast"], "faulty": EPISODIC}
    recipes = {name: replace(recipe, groups_per_step=2) for name, recipe in recipes.items()}
    runs = {name: created(recipe, glyphs, tmp_path / "runs" / name) for name, recipe in recipes.items()}
    program = [sys.executable, "-m", "tests.pretend_gpu", "tests.gpu.rank"]
    environment = os.environ | {"PRETEND_GPUS": "2", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*program, str(n), tmp_path, str(glyphs.root)], env=environment) for n in (0, 1)]
    for rank in ranks:
        request.addfinalizer(rank.kill)
    assert [rank.wait(300) for rank in ranks] == [0, 0]

    for name, run in runs.items():
        assert_same_weights(run, trained(created(recipes[name], glyphs, tmp_path / name), glyphs, "cpu"))
    for rank in (0, 1):
        sound, faulty = map(json.loads((tmp_path / f"{rank}.json").read_text()).get, recipes)
        assert (sound["notices"], sound["launches"]["replay"]) == ([], 2)
        print("two ranks", sum(sound["launches"].values()), sound["launches"])
        assert sum(sound["launches"].values()) <= MOST_LAUNCHES
        assert ["planted" in text for text in faulty["notices"]] == [True]
        assert "replay" not in faulty["launches"]


def no_compiler(*_, **__):
    raise RuntimeError("Failed to find C compiler.")


def compiled_wrongly(losses, **_):
    def wrong(*inputs):
        logged = losses(*inputs)
        loss = logged["train/loss"]
        return logged | {"train/loss": 0.7 * loss + 0.3 * loss.detach()}  # The loss is right, and its gradient not.

    return wrong


def plant(fault, patch):
    from tests.pretend_gpu import tensors

    triton, replay = choice._module("cuda"), tensors.Graph.replay

    def replay_with_a_frozen_input(graph):
        graph.tape.operations[:] = [each for each in graph.tape.operations if "grid_sampler" not in str(each[0])]
        replay(graph)

    def step_with_a_frozen_rate(optimizer):
        frozen = torch.zeros_like(optimizer.lr) if tensors.card.tape else optimizer.lr
        for rule, _ in optimizer.rules:
            rule.step(frozen)

    match fault:
        case "the compiler fails":
            patch.setattr(torch, "compile", lambda *_, **__: no_compiler)
        case "the compiler is wrong":
            patch.setattr(torch, "compile", compiled_wrongly)
        case "the capture fails":
            patch.setattr(torch.cuda, "graph", lambda *_, **__: contextlib.nullcontext(1 / 0))
        case "the replay keeps an input":
            patch.setattr(tensors.Graph, "replay", replay_with_a_frozen_input)
        case "the replay keeps the learning rate":
            patch.setattr(Optimizer, "step", step_with_a_frozen_rate)
        case "there is no C compiler":
            patch.setattr(torch, "compile", lambda *_, **__: no_compiler)
            patch.setattr(triton, "search", no_compiler)
        case "the kernel is wrong":
            patch.setattr(triton, "add_gradients", lambda *_: None)


@pytest.mark.parametrize(
    ("fault", "message", "replays"),
    [
        ("the compiler fails", "without torch.compile.*C compiler", 2),
        ("the compiler is wrong", "without torch.compile.*the gradient of", 2),
        ("the capture fails", "without CUDA graphs.*ZeroDivisionError", 0),
        ("the replay keeps an input", "without CUDA graphs.*away from eager", 1),
        ("the replay keeps the learning rate", "without CUDA graphs.*the update of", 1),
        ("there is no C compiler", "without Triton.*C compiler", 2),
        ("the kernel is wrong", "without Triton.*gradients", 2),
    ],
)
def test_with_a_fault_the_run_has_the_eager_result_and_one_message(
    fault, message, replays, episodic_on_the_cpu, glyphs, tmp_path, monkeypatch, notices
):
    plant(fault, monkeypatch)
    with launches_of_each_step() as steps:
        run = trained(created(EPISODIC, glyphs, tmp_path / "run"), glyphs, "cuda:0", compiling_seconds=0)
    assert len({notice.topic for notice in notices}) == 1, notices
    assert re.search(message, notices[0].text)
    assert steps[-1]["replay"] == replays
    if "Triton" in message:  # Plain torch sums in another order than the CPU's kernel.
        eager = trained(created(EPISODIC, glyphs, tmp_path / "eager"), glyphs, "cuda:0", eager=True)
        assert_same_weights(run, eager)
    else:
        assert_same_weights(run, episodic_on_the_cpu)


@pytest.mark.parametrize(("seconds_a_pass", "compiles"), [(1, False), (200, True)])
def test_a_run_is_compiled_only_if_it_is_long_enough(seconds_a_pass, compiles, glyphs, tmp_path, monkeypatch):
    compiled = []
    monkeypatch.setattr(fast_path, "_seconds_of", lambda _: seconds_a_pass)
    monkeypatch.setattr(torch, "compile", lambda function, **_: compiled.append(function) or function)
    trained(created(EPISODIC, glyphs, tmp_path), glyphs, "cuda:0")
    assert len(compiled) == compiles


def test_with_little_memory_scoring_takes_smaller_batches_and_training_gives_one_message(
    pretrained, glyphs, tmp_path, monkeypatch
):
    from tests.pretend_gpu.tensors import card

    options = ("--head", "dn4", "--shots", 1, "--episodes", 30)
    expected = evaluate(pretrained, *options)
    monkeypatch.setattr(card, "largest_tensor", 400_000)
    assert evaluate(pretrained, *options) == expected
    monkeypatch.setattr(card, "largest_tensor", 40_000)
    with pytest.raises(UserError, match=r"too little memory\. Not even a batch of one fits"):
        evaluate(pretrained, *options)
    with pytest.raises(UserError, match=r"too little memory\. Lower --width"):
        trained(created(EPISODIC, glyphs, tmp_path), glyphs, "cuda:0")
