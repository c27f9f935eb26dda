import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fsldist.methods import Setup
from fsldist.methods.fusion import instance_loss, mutual_loss
from fsldist.settings.recipe import MetatrainRecipe, PretrainRecipe
from fsldist.training.recipes import architectures_of, method_of
from tests import reference


def built(recipe, size, classes=2):
    return method_of(recipe)(Setup(recipe, architectures_of(recipe, size), classes, size))


@given(st.integers(2, 4), st.integers(1, 5), st.floats(0.05, 2), st.integers(0, 1000))
def test_instance_loss_matches_float64(views, images, temperature, seed):
    projections = np.random.default_rng(seed).normal(size=(views, images, 6))
    expected = reference.info_nce(projections.reshape(-1, 6), list(range(images)) * views, temperature)
    assert instance_loss(torch.tensor(projections).float(), temperature) == pytest.approx(expected, abs=2e-5)


@given(st.integers(1, 5), st.integers(2, 9), st.floats(0.5, 5), st.integers(0, 1000))
def test_mutual_loss_matches_float64_and_leaves_the_peer_alone(views, classes, temperature, seed):
    arrays = 3 * np.random.default_rng(seed).normal(size=(2, views, classes))
    own, peer = (torch.tensor(array).float().requires_grad_() for array in arrays)
    loss = mutual_loss(own, peer, temperature)
    assert loss.item() == pytest.approx(reference.mutual_kl(*arrays, temperature), abs=2e-5)
    loss.backward()
    assert peer.grad is None


def test_the_fusion_loss_matches_float64_term_by_term():
    torch.manual_seed(0)
    recipe = PretrainRecipe(width=0.1, lambda_rot=0.7, lambda_id=0.2, lambda_kl=0.4, kl_temperature=2)
    objective = built(recipe, 16, 4)
    images, labels = torch.randn(3, 3, 16, 16), [2, 0, 3]
    loss, logged = objective(objective.views(images), torch.tensor(labels), torch.tensor(0.0))

    objective.double()
    views = [(image, turn) for image in range(3) for turn in range(4)]
    inputs = torch.tensor(np.array([np.rot90(images[image].double().numpy(), turn, (1, 2)) for image, turn in views]))
    outputs = {
        name: [x.detach().numpy() for x in objective.heads[name](objective.backbones[name](inputs).mean(dim=(2, 3)))]
        for name in ("local", "global")
    }
    total = 0
    for name, peer in (("local", "global"), ("global", "local")):
        classes, rotations, projections = outputs[name]
        terms = {
            "class": np.mean(
                [reference.cross_entropy(classes[v], labels[image]) for v, (image, _) in enumerate(views)]
            ),
            "rotation": np.mean([reference.cross_entropy(rotations[v], turn) for v, (_, turn) in enumerate(views)]),
            "instance": reference.info_nce(projections, [image for image, _ in views], 0.1),
            "mutual": reference.mutual_kl(classes, outputs[peer][0], 2),
        }
        assert {term: logged[f"{name}/{term}_loss"].item() for term in terms} == pytest.approx(terms, abs=1e-4)
        total += terms["class"] + 0.7 * terms["rotation"] + 0.2 * terms["instance"] + 0.4 * terms["mutual"]
    assert loss.item() == pytest.approx(total, abs=1e-4)


def test_only_the_global_network_is_non_local_and_none_share_parameters():
    recipe = PretrainRecipe(width=0.1, networks=("local", "global", "local"))
    backbones = built(recipe, 32, 4).backbones
    assert {name: list(b.non_local) for name, b in backbones.items()} == {"local": [], "global": ["3"], "local2": []}
    assert not torch.equal(
        backbones["local"].blocks[0].first.conv.weight, backbones["local2"].blocks[0].first.conv.weight
    )


def test_the_episodic_loss_and_its_statistics_match_float64():
    torch.manual_seed(0)
    recipe = MetatrainRecipe(backbone="conv4", width=0.1, ways=2, shots=2, temperature=0.1)
    objective = built(recipe, 12).double()
    images, labels = torch.randn(7, 3, 12, 12).double(), [0, 0, 1, 1, 0, 1, 1]
    loss, logged = objective(images, torch.tensor(labels), torch.tensor(0.0))

    features = objective.backbones["backbone"](images).detach().permute(0, 2, 3, 1).reshape(7, 9, -1)
    kept = reference.watf_filter(features[:4], labels[:4], features[4:], 3, True)
    logits = reference.nearest_logits(features[:4], labels[:4], features[4:], 3, kept, 0.1).tolist()
    assert loss.item() == pytest.approx(np.mean(list(map(reference.cross_entropy, logits, labels[4:]))))
    assert logged["filter/support_kept_percent"].item() == pytest.approx(100 * kept[0].mean())
    assert logged["filter/query_kept_percent"].item() == pytest.approx(100 * kept[1].mean())
    assert logged["filter/weight_over_mean"].sum() == 7 * 9


@pytest.mark.parametrize("method", ["fusion", "episodic"])
def test_a_pass_is_one_static_graph_with_no_wait_for_the_device(method):
    """What a CUDA graph needs. A branch on a tensor's value, or a shape that depends on one, would break the graph."""
    if method == "fusion":
        recipe = PretrainRecipe(backbone="conv4", width=0.1)
        objective = built(recipe, 16, 2)
    else:
        recipe = MetatrainRecipe(backbone="conv4", width=0.1, ways=2, temperature=0.1)
        objective = built(recipe, 16)
    inputs = torch.randn(4, 3, 16, 16), torch.tensor([0, 1, 0, 1]), torch.tensor(0.5)
    compiled = torch.compile(objective.losses, fullgraph=True, dynamic=False, backend="aot_eager")
    gradients = [
        torch.autograd.grad(losses(*inputs)["train/loss"], list(objective.parameters()))
        for losses in (objective.losses, compiled)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_without_rotations_one_network_has_plain_cross_entropy_and_no_idle_weight():
    recipe = PretrainRecipe(width=0.1, networks=("local",), rotations=False)
    objective, images = (built(recipe, 16, 3).double(), torch.randn(4, 3, 16, 16).double())
    loss, logged = objective(images, torch.tensor([0, 1, 2, 1]), torch.tensor(0.0))
    logits = objective.heads["local"].classifier(objective.backbones["local"](images).mean(dim=(2, 3))).tolist()
    assert loss.item() == pytest.approx(np.mean(list(map(reference.cross_entropy, logits, [0, 1, 2, 1]))))
    assert list(logged) == ["local/class_loss"]
    assert all(gradient.any() for gradient in torch.autograd.grad(loss, list(objective.parameters())))
