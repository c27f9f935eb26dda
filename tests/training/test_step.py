"""A step is the recipe's, whatever the number of workers."""

import copy
import functools
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st

from fsldist.models.backbone import channels_last
from fsldist.settings.recipe import MetatrainRecipe, PretrainRecipe
from fsldist.training.feed import Feed
from fsldist.training.loop import build_method
from fsldist.training.muon import Muon, orthogonalised
from fsldist.training.recipes import architectures_of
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
    sampler, objective = build_method(recipe, architectures_of(recipe, 32), split)
    channels_last(objective, world.device)
    feed = Feed(split, 32, sampler, recipe, world)
    return objective, Stepper(objective, feed, recipe, world), feed


def one_step(recipe, split, world):
    objective, stepper, feed = start(recipe, split, world)
    stepper.accumulate(next(feed.from_step(1)))
    assert objective.training
    assert all(gradient.any() for name, gradient in stepper.gradients.items() if name.endswith("first.conv.weight"))
    return {"gradients": stepper.gradients, "statistics": stepper.next_statistics, "logged": stepper.logged}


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


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
@pytest.mark.parametrize("groups", [1, 2])
def test_steps_equal_a_plain_loop_over_the_mean_of_the_groups(glyphs, optimizer, groups):
    recipe = replace(RECIPES[2], optimizer=optimizer, groups_per_step=groups, dropout=0, dropblock=0, head="dn4")
    objective, stepper, feed = start(recipe, glyphs.split("train"), World(CPU))
    plain = copy.deepcopy(objective)
    options = {"momentum": 0.9} if optimizer == "sgd" else {}
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[optimizer]
    lr = 2**-10  # Exact in fp32, since Adam magnifies the least rounding once it changes a nearest descriptor.
    plain_optimizer = kind(plain.parameters(), lr, weight_decay=recipe.weight_decay, fused=True, **options)
    for step in feed.from_step(0):
        stepper.step(step, lr)
        plain_optimizer.zero_grad()
        losses = [plain(stepper.pixels(g.images, g.augmentation), g.labels, g.progress)[0] for g in step]
        torch.stack(losses).mean().backward()
        plain_optimizer.step()
    torch.testing.assert_close(list(objective.parameters()), list(plain.parameters()), rtol=0, atol=5e-5)


@pytest.mark.parametrize("workers", [2, 3, 7])
def test_workers_share_a_steps_episodes_with_none_twice_and_none_lost(glyphs, workers):
    def episodes(rank, size):
        feed = start(RECIPES[2], glyphs.split("train"), World(CPU, rank, size))[2]
        return [
            (g.images.numpy().tobytes(), g.augmentation.numpy().tobytes()) for step in feed.from_step(0) for g in step
        ]

    everything = episodes(0, 1)
    assert len(set(everything)) == 21
    assert sorted(episode for rank in range(workers) for episode in episodes(rank, workers)) == sorted(everything)


def test_muon_moves_each_hidden_matrix_along_its_orthogonalised_gradient(glyphs):
    recipe = replace(RECIPES[2], optimizer="muon", groups_per_step=1, weight_decay=0)
    objective, stepper, feed = start(recipe, glyphs.split("train"), World(CPU))
    weight = objective.backbones["backbone"].blocks[1].layer.conv.weight
    before = weight.detach().clone()
    stepper.step(next(feed.from_step(0)), 0.01)
    left, _, right = torch.linalg.svd(
        stepper.gradients["backbones.backbone.blocks.1.layer.conv.weight"].flatten(1).double(), full_matrices=False
    )
    moved = (before - weight.detach()).flatten(1).double()
    assert torch.cosine_similarity(moved.flatten(), (left @ right).flatten(), dim=0) > 0.95
    assert moved.square().mean().sqrt() == pytest.approx(0.2 * 0.01, rel=0.25)


@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9), st.integers(0, 1000))
def test_orthogonalising_applies_the_quintic_to_each_matrixs_singular_values(count, rows, columns, seed):
    matrices = torch.randn(count, rows, columns, generator=torch.Generator().manual_seed(seed)).double()
    for matrix, found in zip(matrices, orthogonalised(matrices), strict=True):
        left, values, right = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        torch.testing.assert_close(found, left * values @ right)


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_batched_muon_follows_torchs_own(shape):
    torch.manual_seed(0)
    start = [torch.randn(shape) for _ in range(3)]
    ours, theirs, gradients = ([weight.clone() for weight in start] for _ in range(3))
    muon, plain = (
        Muon(ours, gradients, 0.9, 0.1),
        torch.optim.Muon(theirs, 0.02, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(4):
        for size, (weight, gradient) in enumerate(zip(theirs, gradients, strict=True)):
            weight.grad = gradient.normal_(std=10**size).clone()
        muon.step(torch.tensor(0.02))
        plain.step()
    moved, expected = (torch.stack(weights) - torch.stack(start) for weights in (ours, theirs))
    assert (moved - expected).norm() < 0.02 * expected.norm()  # Both iterate in bf16.


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "muon"])
def test_weights_that_are_frozen_or_that_no_loss_uses_stay_as_they_are(glyphs, optimizer):
    recipe = replace(RECIPES[2], optimizer=optimizer, groups_per_step=1, weight_decay=0.1)
    sampler, objective = build_method(recipe, architectures_of(recipe, 32), glyphs.split("train"))
    backbone = objective.backbones["backbone"]
    backbone.spare = torch.nn.Linear(8, 8)
    backbone.blocks[0].requires_grad_(False)
    channels_last(objective, CPU)
    before = copy.deepcopy(dict(backbone.named_parameters()))
    feed = Feed(glyphs.split("train"), 32, sampler, recipe, World(CPU))
    Stepper(objective, feed, recipe, World(CPU)).step(next(feed.from_step(0)), 0.01)
    still = {name for name, weight in backbone.named_parameters() if torch.equal(weight, before[name])}
    assert still == {name for name in before if name.startswith(("spare.", "blocks.0."))}


def test_a_step_compiles_as_one_graph_and_once_for_all_loss_weights(glyphs):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    for lambda_kl, id_temperature in ((0.5, 0.1), (0.25, 0.2)):
        recipe = replace(RECIPES[0], backbone="conv4", lambda_kl=lambda_kl, id_temperature=id_temperature)
        _, stepper, _ = start(recipe, glyphs.split("train"), World(CPU))
        compiled = torch.compile(stepper.losses, backend=backend, fullgraph=True, dynamic=False)
        losses = []
        for function in (stepper.losses, compiled):
            stepper.load(stepper.first_group)
            losses.append(function(*stepper.inputs)["train/loss"])
        torch.testing.assert_close(*losses)
    assert len(graphs) == 1
