"""A step is the recipe's, whatever the number of workers."""

import copy
import functools
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist

from fsldist.models.backbone import channels_last
from fsldist.training.config import MetatrainRecipe, PretrainRecipe
from fsldist.training.feed import Feed
from fsldist.training.methods import build_method
from fsldist.training.step import Stepper
from fsldist.training.world import World

CPU = torch.device("cpu")
COMMON = {"steps": 3, "precision": "fp32", "dropout": 0.1, "dropblock": 0.2}
RECIPES = [
    PretrainRecipe(width=0.05, batch_size=4, groups_per_step=2, **COMMON),
    PretrainRecipe(width=0.05, batch_size=4, groups_per_step=3, **COMMON),
    MetatrainRecipe(backbone="conv4", width=0.2, queries=2, temperature=0.1, groups_per_step=7, **COMMON),
]


def start(recipe, split, world):
    sampler, objective = build_method(recipe, recipe.architectures(32), split)
    channels_last(objective, world.device)
    return objective, Stepper(objective, 32, recipe, world, eager=True), Feed(split, 32, sampler, recipe, world)


def one_step(recipe, split, world):
    objective, stepper, feed = start(recipe, split, world)
    groups = next(feed.steps(1))
    stepper.warm_up(groups[0])
    logged = stepper.accumulate(groups)
    assert objective.training
    gradients = {name: parameter.grad.clone() for name, parameter in objective.named_parameters()}
    return {"gradients": gradients, "statistics": stepper.running_statistics, "logged": logged}


def as_one_of_two(rank, split, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.save([one_step(recipe, split, World(CPU, rank, 2, True)) for recipe in RECIPES], folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_two_workers_give_the_gradients_and_running_statistics_of_one(glyphs, tmp_path, monkeypatch, request):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    # One thread on both sides: other rounding can turn a near tie in a max-pool, and with it a gradient.
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    split = glyphs.split("train")
    torch.multiprocessing.spawn(as_one_of_two, (split, tmp_path), nprocs=2)
    alone = [one_step(recipe, split, World(CPU)) for recipe in RECIPES]
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), alone, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("groups", [1, 2])
def test_steps_equal_a_plain_loop_over_the_mean_of_the_groups(glyphs, optimizer, groups):
    recipe = replace(RECIPES[2], optimizer=optimizer, groups_per_step=groups, dropout=0, dropblock=0, head="dn4")
    objective, stepper, feed = start(recipe, glyphs.split("train"), World(CPU))
    plain = copy.deepcopy(objective)
    options = {"momentum": 0.9} if optimizer == "sgd" else {}
    kind = torch.optim.SGD if optimizer == "sgd" else torch.optim.Adam
    plain_optimizer = kind(plain.parameters(), 1e-3, weight_decay=recipe.weight_decay, **options)
    stepper.warm_up(next(feed.steps(0))[0])
    for step in feed.steps(0):
        stepper.step(step, 1e-3)
        plain_optimizer.zero_grad()
        losses = [plain(stepper.pixels(g.images, g.augmentation), g.labels, g.progress)[0] for g in step]
        torch.stack(losses).mean().backward()
        plain_optimizer.step()
    torch.testing.assert_close(list(objective.parameters()), list(plain.parameters()), rtol=0, atol=5e-5)


@pytest.mark.parametrize("workers", [2, 3, 7])
def test_workers_share_a_steps_episodes_with_none_twice_and_none_lost(glyphs, workers):
    def episodes(rank, size):
        feed = start(RECIPES[2], glyphs.split("train"), World(CPU, rank, size))[2]
        return [(g.images.numpy().tobytes(), g.augmentation.numpy().tobytes()) for step in feed.steps(0) for g in step]

    everything = episodes(0, 1)
    assert len(set(everything)) == 21
    assert sorted(episode for rank in range(workers) for episode in episodes(rank, workers)) == sorted(everything)


def test_muon_moves_each_hidden_matrix_along_its_orthogonalised_gradient(glyphs):
    recipe = replace(RECIPES[2], optimizer="muon", groups_per_step=1, weight_decay=0)
    objective, stepper, feed = start(recipe, glyphs.split("train"), World(CPU))
    weight = objective.backbones["backbone"].blocks[1].layer.conv.weight
    before = weight.detach().clone()
    stepper.step(next(feed.steps(0)), 0.01)
    left, _, right = torch.linalg.svd(weight.grad.flatten(1).double(), full_matrices=False)
    moved = (before - weight.detach()).flatten(1).double()
    assert torch.cosine_similarity(moved.flatten(), (left @ right).flatten(), dim=0) > 0.95
    assert moved.square().mean().sqrt() == pytest.approx(0.2 * 0.01, rel=0.25)
