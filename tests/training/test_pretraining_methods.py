"""BDC and the pretraining methods against float64, alone and with the local/global pair."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from fsldist.methods import BaselinePlusPlus, Distill, Fusion, ManifoldMixup, Setup, TurnedClasses
from fsldist.models.bdc import BDC
from fsldist.settings.recipe import PretrainRecipe
from fsldist.training.recipes import architectures_of
from tests import reference

ONE = PretrainRecipe(backbone="conv4", width=0.1, networks=("local",), rotations=False)
PAIR = PretrainRecipe(backbone="conv4", width=0.1, pooling="bdc", bdc_channels=4)
LABELS = [2, 0, 3]
either = pytest.mark.parametrize("recipe", [ONE, PAIR], ids=["one", "pair with bdc"])


def built(kind, recipe, **keywords):
    torch.manual_seed(0)
    setup = Setup(recipe, architectures_of(recipe, 16), 4, 16, teacher=architectures_of(PAIR, 16))
    method = kind(setup, **keywords).double().train()
    return method, method.views(torch.randn(3, 3, 16, 16).double())


def mean_cross_entropy(logits, labels):
    return np.mean(list(map(reference.cross_entropy, logits.tolist(), itertools.cycle(labels))))


@settings(max_examples=10)
@given(st.integers(2, 6), st.integers(1, 3), st.floats(-1, 1), st.integers(0, 99))
def test_bdc_matches_float64(channels, side, learnt, seed):
    torch.manual_seed(seed)
    bdc, maps = BDC(5, channels), torch.randn(3, 5, side, side + 1)
    bdc.log_factor.data.fill_(learnt)
    found = bdc(maps, torch.float32)[:, 0]
    for x, feature in zip(bdc.double().reduction(maps.double()).relu().flatten(2).detach().numpy(), found, strict=True):
        t = math.log(1 / (2 * x.shape[1])) + learnt
        distances = np.array([[math.sqrt(math.exp(t) * ((a - b) ** 2).sum() + 1e-5) for a in x] for b in x])
        centring = np.eye(channels) - 1 / channels
        expected = (centring @ distances @ centring)[np.triu_indices(channels)]
        assert feature.tolist() == pytest.approx(expected, abs=2e-4)


def test_bdc_has_a_gradient_where_channels_are_alike():
    bdc, maps = BDC(5, 4).eval(), torch.zeros(2, 5, 3, 3, requires_grad=True)
    bdc(maps, torch.float32).square().sum().backward()
    assert maps.grad.isfinite().all()


def test_the_cosine_classifier_matches_float64():
    method, views = built(BaselinePlusPlus, ONE, scale=3)
    classifier = method.heads["local"].classifier
    classifier.lengths.data += torch.rand(4)
    cosines = F.cosine_similarity(method.features(views)[:, None], classifier.directions, dim=2)
    loss, _ = method(views, torch.tensor(LABELS), 0.0)
    assert loss.item() == pytest.approx(mean_cross_entropy(3 * classifier.lengths * cosines, LABELS))


@pytest.mark.parametrize(("turned", "turns"), [(0, [0] * 7), (0.5, [0, 0, 0, 0, 1, 2, 3]), (1, [0, 1, 1, 2, 2, 3, 3])])
def test_turned_classes_match_float64_and_leave_out_the_quick_resnets_narrow_features(turned, turns):
    method, _ = built(TurnedClasses, replace(ONE, backbone="quick-resnet", width=0.125), turned=turned, scale=3)
    images, labels = torch.randn(7, 3, 16, 16).double(), [2, 0, 3, 1, 1, 0, 2]
    views = np.stack([np.rot90(image, turn, (1, 2)) for image, turn in zip(images.numpy(), turns, strict=True)])
    wide = method.features(torch.from_numpy(views))[:, 24:]
    cosines = F.cosine_similarity(wide[:, None], method.heads["local"].classifier.directions, dim=2)
    assert cosines.shape == (7, 16)
    loss, _ = method(method.views(images), torch.tensor(labels), 0.0)
    assert loss.item() == pytest.approx(mean_cross_entropy(3 * cosines, 4 * np.array(labels) + turns))


@either
def test_distillation_matches_float64_and_leaves_the_teacher_alone(recipe):
    method, views = built(Distill, recipe, weight=0.3, temperature=3)
    teacher = method.teacher
    before = {name: tensor.clone() for name, tensor in teacher.state_dict().items()}
    loss, logged = method(views, torch.tensor(LABELS), 0.0)
    loss.backward()
    torch.testing.assert_close(teacher.state_dict(), before, atol=0, rtol=0)
    assert all(weight.grad is None for weight in teacher.parameters())

    each = [teacher.classifiers[n](teacher.backbones[n].image_features(views[:3], False)[:, 0]) for n in PAIR.networks]
    taught = np.tile((each[0] + each[1]).numpy() / 2, (method.views_per_image, 1))
    without, _ = built(Fusion, recipe)  # The same seed gives the student the same weights.
    expected, plain = without(views, torch.tensor(LABELS), 0.0)
    for name in recipe.networks:
        logits = method.heads[name].classifier(method.features(views, 0.0, name))
        term = 0.7 * mean_cross_entropy(logits, LABELS) + 0.3 * reference.mutual_kl(logits.detach().numpy(), taught, 3)
        assert logged[f"{name}/class_loss"].item() == pytest.approx(term)
        expected += term - plain[f"{name}/class_loss"]
    assert loss.item() == pytest.approx(expected.item())


@either
@pytest.mark.parametrize("block", [1, 3, 4])
def test_manifold_mixup_matches_float64(recipe, block, monkeypatch):
    method, views = built(ManifoldMixup, recipe)
    monkeypatch.setattr(method, "draw", lambda: (torch.tensor(block), torch.tensor(0.3, dtype=torch.float64)))
    _, logged = method(views, torch.tensor(LABELS), 0.0)

    partners = [3 * turn + (image - 1) % 3 for turn in range(method.views_per_image) for image in range(3)]
    for name, backbone in method.networks.items():
        backbone.blocks[block - 1].register_forward_pre_hook(lambda _, maps: 0.7 * maps[0] + 0.3 * maps[0][partners])
        logits, *of_views = method.heads[name](method.features(views, 0.0, name))
        expected = 0.7 * mean_cross_entropy(logits, LABELS) + 0.3 * mean_cross_entropy(logits, [3, 2, 0])
        assert logged[f"{name}/class_loss"].item() == pytest.approx(expected)
        if of_views:
            expected = mean_cross_entropy(of_views[0], np.arange(4).repeat(3))
            assert logged[f"{name}/rotation_loss"].item() == pytest.approx(expected)


def test_manifold_mixup_draws_as_it_says():
    method, _ = built(ManifoldMixup, ONE, blocks=(2, 4))
    blocks, shares = np.array([method.draw() for _ in range(1000)]).T
    assert set(blocks) == {2, 4}
    assert stats.binomtest(int((blocks == 2).sum()), 1000).pvalue > 0.001
    assert stats.kstest(shares, stats.beta(2, 2).cdf).pvalue > 0.001
