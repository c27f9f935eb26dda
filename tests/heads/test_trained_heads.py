"""The heads that learn, and fine-tuning, against float64 loops from their equations, and against EasyFSL."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from easyfsl import methods, modules
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from torch import nn

from fsldist.heads import ANIL, FEAT, MAML, R2D2, BaselinePlusPlus, DeepEMD, Finetune, Matching, MetaBaseline, Relation
from fsldist.heads.base import members_of
from fsldist.heads.finetune import augmented
from fsldist.models.architecture import Architecture
from tests.reference import class_means

CHANNELS = 6


def cosines(images, others):
    return F.cosine_similarity(images[:, None], others, dim=2)


def distances(images, centres):
    return (images[:, None] - centres).square().sum(dim=2)


def matching(head, support, labels, query):
    attention = (10 * head.scale.log_factor.exp() * cosines(query[:, 0], support[:, 0])).softmax(dim=1)
    return torch.stack(
        [attention[:, torch.tensor(labels) == way].sum(dim=1) for way in range(max(labels) + 1)], 1
    ).log()


def meta_baseline(head, support, labels, query):
    return 10 * head.scale.log_factor.exp() * cosines(query[:, 0], means_of(support, labels)[:, 0])


def r2d2(head, support, labels, query):
    x, y = support[:, 0], F.one_hot(torch.tensor(labels)).double()
    inverse = (x @ x.T + 50 * head.ridge.log_factor.exp() * torch.eye(len(x)).double()).inverse()
    return 10 * head.scale.log_factor.exp() * query[:, 0] @ x.T @ inverse @ y


def last_layer(head, ways):
    rows = [torch.cat([head.weights[way], head.bias[way]]) for way in range(min(ways, len(head.weights)))]
    return torch.stack(rows + [torch.zeros_like(rows[0])] * (ways - len(rows)))


def anil(head, support, labels, query):
    theta = last_layer(head, max(labels) + 1)
    for _ in range(5 if head.training else 10):
        loss = F.cross_entropy(support[:, 0] @ theta[:, :-1].T + theta[:, -1], torch.tensor(labels))
        theta = theta - head.lr * torch.autograd.grad(loss, theta, create_graph=not head.first_order)[0]
    return query[:, 0] @ theta[:, :-1].T + theta[:, -1]


def attended(head, x):
    q, k, v = (x @ weight.T for weight in head.query_key_value.weight.chunk(3))
    summed = x + (q @ k.T / CHANNELS**0.5).softmax(dim=1) @ v @ head.out.weight.T + head.out.bias
    centred = summed - summed.mean(dim=1, keepdim=True)
    return centred / (centred.square().mean(dim=1, keepdim=True) + 1e-5).sqrt() * head.norm.weight + head.norm.bias


def feat(head, support, labels, query):
    return -distances(query[:, 0], attended(head, means_of(support, labels)[:, 0])) / 64


def means_of(support, labels):
    return torch.stack([support[torch.tensor(labels) == way].mean(dim=0) for way in range(max(labels) + 1)])


def as_map(image):
    side = round(len(image) ** 0.5)
    return image.T.reshape(-1, side, side)


def relation_module(head, padding):
    """As the paper draws it, on a class's map and a query's, one after the other."""
    layers = []
    for conv, norm in ((head.first, head.first_norm), (head.second, head.second_norm)):
        plain = nn.Conv2d(conv.in_channels, conv.out_channels, 3, padding=padding, bias=False)
        plain.weight = conv.weight
        layers += [plain, norm, nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, head.scorer)


def relation(head, support, labels, query):
    pairs = [torch.cat([as_map(mean), as_map(image)]) for image in query for mean in means_of(support, labels)]
    return relation_module(head, padding=int(query.shape[1] < 100))(torch.stack(pairs)).view(len(query), -1)


def transport_problem(u, v):
    supply, demand = ((a @ b.mean(dim=0)).clamp_min(0).detach() + 1e-3 for a, b in ((u, v), (v, u)))
    similar = cosines(u - u.mean(dim=1, keepdim=True), v - v.mean(dim=1, keepdim=True))
    return similar, supply / supply.sum(), demand / demand.sum()


def deepemd(head, support, labels, query):
    def score(u, v):
        u, v = (F.adaptive_avg_pool2d(as_map(x), head.grid).flatten(1).T for x in (u, v))
        similar, supply, demand = transport_problem(u, v)
        flow = (-(1 - similar.detach()) / 0.05).exp() * demand
        for _ in range(20):
            flow = flow * (supply / flow.sum(dim=1))[:, None]
            flow = flow * (demand / flow.sum(dim=0))
        return 12.5 * (similar * flow).sum()

    return torch.stack([torch.stack([score(u, v) for v in means_of(support, labels)]) for u in query])


def tuned(head, support, labels, query):
    x = F.normalize(support[:, 0].detach())
    weights = class_means(x, labels).requires_grad_()
    optimiser = torch.optim.Adam([weights], head.lr)
    for _ in range(head.steps):
        optimiser.zero_grad()
        F.cross_entropy(head.scale * cosines(x, weights), torch.tensor(labels)).backward()
        optimiser.step()
    return head.scale * cosines(query[:, 0], weights.detach())


CASES = {
    "matching": (Matching, matching, 1),
    "meta-baseline": (MetaBaseline, meta_baseline, 1),
    "r2d2": (R2D2, r2d2, 1),
    "anil": (lambda: ANIL(CHANNELS, lr=0.3, classes=3), anil, 1),
    "anil, first order": (lambda: ANIL(CHANNELS, lr=0.3, first_order=True).train(), anil, 1),
    "feat": (lambda: FEAT(CHANNELS), feat, 1),
    "relation": (lambda: Relation(CHANNELS, width=4), relation, 121),
    "relation, small maps": (lambda: Relation(CHANNELS, width=4), relation, 25),
    "deepemd": (lambda: DeepEMD(grid=3), deepemd, 16),
    "finetune": (lambda: Finetune(steps=10, lr=0.01), tuned, 1),
    "baseline++": (lambda: BaselinePlusPlus(steps=10), tuned, 1),
}


def as_if_trained(head, positions):
    head = head.double().eval()
    head(*(x.double() if x.is_floating_point() else x for x in episodes([0, 1], positions, 0)))  # For lazy layers.
    with torch.no_grad():
        for tensor in head.state_dict().values():
            if tensor.is_floating_point():
                tensor += 0.2 * torch.rand_like(tensor)
    return head


def episodes(labels, positions, seed, queries=4):
    torch.manual_seed(seed)
    support, query = (torch.randn(2, count, positions, CHANNELS).double() + 0.3 for count in (len(labels), queries))
    return support.requires_grad_(), torch.tensor([labels, labels]), query.requires_grad_()


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=5)
@given(st.lists(st.integers(1, 3), min_size=2, max_size=4), st.booleans(), st.integers(0, 999))
def test_logits_and_gradients_match_float64(name, shots, training, seed):
    make, plain, positions = CASES[name]
    head = as_if_trained(make(), positions).train(training and name != "feat")
    labels = np.random.default_rng(seed).permutation(np.repeat(range(len(shots)), shots)).tolist()
    support, all_labels, query = episodes(labels, positions, seed)
    if head.training:  # BatchNorm then spans all that it is given, and a group is one episode.
        support, all_labels, query = support[:1], all_labels[:1], query[:1]
    found = head(support, all_labels, query)
    expected = torch.stack([plain(head, s, labels, q) for s, q in zip(support, query, strict=True)])
    torch.testing.assert_close(found, expected)
    if head.trainable:
        inputs, pull = [support, query, *head.parameters()], torch.randn_like(found)
        gradients = (torch.autograd.grad(each, inputs, pull, materialize_grads=True) for each in (found, expected))
        torch.testing.assert_close(*gradients)


def test_the_losses_of_feat_and_relation_match_float64():
    head, labels, truth = as_if_trained(FEAT(CHANNELS, class_temperature=4), 1), [1, 0, 2, 0], [2, 1, 0, 0]
    support, _, query = (x[:1] for x in episodes(labels, 1, 0))
    images, classes = torch.cat([support, query], dim=1)[0, :, 0], torch.tensor(labels + truth)
    centres = torch.stack([attended(head, images[classes == way]).mean(dim=0) for way in range(3)])
    found = head.extra_loss(support, members_of(classes[None, :4], 3), query, members_of(classes[None, 4:], 3))
    torch.testing.assert_close(found, 0.1 * F.cross_entropy(-distances(images, centres) / 4, classes))

    logits = torch.randn(4, 3).double()
    errors = [(1 / (1 + np.exp(-float(logits[q, way]))) - (way == truth[q])) ** 2 for q in range(4) for way in range(3)]
    assert Relation(1).query_loss(logits, torch.tensor(truth)).item() == pytest.approx(np.mean(errors))


def test_sinkhorn_comes_near_the_exact_transport():
    support, labels, query = (x[:1].detach() for x in episodes([0, 1], 9, 0))
    exact = []
    for u, v in ((u, v) for u in query[0] for v in support[0]):
        similar, supply, demand = transport_problem(u, v)
        sums = np.vstack([np.kron(np.eye(9), np.ones(9)), np.kron(np.ones(9), np.eye(9))])
        exact.append(-linprog(-similar.flatten().numpy(), A_eq=sums, b_eq=torch.cat([supply, demand]).numpy()).fun)
    found = DeepEMD(scale=1, blur=0.025, iterations=500)(support, labels, query)
    assert found.flatten().tolist() == pytest.approx(exact, abs=0.01)


def test_tiles_change_nothing(monkeypatch):
    for module, head in (("relation", Relation(CHANNELS, width=4)), ("deepemd", DeepEMD())):
        head, episode = as_if_trained(head, 25), episodes([0, 1, 2], 25, 0)
        whole = head(*episode)
        monkeypatch.setattr(f"fsldist.heads.{module}.TILE_ELEMENTS", 1)
        torch.testing.assert_close(head(*episode), whole)


def network():
    torch.manual_seed(0)
    return Architecture("conv4", width=0.1, pooled_blocks=2, pooling="flatten").build().double()


def conv4(weights, images, statistics_of=None):
    """statistics_of: how many of the first images BatchNorm measures. None: all."""
    for block in range(4):
        conv, gain, shift = weights[3 * block : 3 * block + 3]
        images = F.conv2d(images, conv, padding=1)
        mean = images[:statistics_of].mean(dim=(0, 2, 3), keepdim=True)
        variance = (images[:statistics_of] - mean).square().mean(dim=(0, 2, 3), keepdim=True)
        images = F.leaky_relu(
            (images - mean) / (variance + 1e-5).sqrt() * gain[:, None, None] + shift[:, None, None], 0.2
        )
        images = F.max_pool2d(images, 2) if block < 2 else images
    return images.flatten(1)


@pytest.mark.parametrize("mode", ["second order", "first order", "test", "inductive"])
def test_maml_matches_float64(mode):
    backbone, labels, is_training = network(), torch.tensor([2, 0, 1, 0]), mode.endswith("order")
    head = MAML(6 * 64, mode != "inductive", steps=2, test_steps=3, first_order=mode == "first order").double()
    nn.init.normal_(head.weights, std=0.1)
    support, query = torch.randn(4, 3, 32, 32).double(), torch.randn(5, 3, 32, 32).double()

    def logits(theta, images, statistics_of=None):
        return conv4(theta[1:], images, statistics_of) @ theta[0][:, :-1].T + theta[0][:, -1]

    theta = [last_layer(head, 3), *backbone.parameters()]
    for _ in range(2 if is_training else 3):
        loss = F.cross_entropy(logits(theta, support), labels)
        gradients = torch.autograd.grad(loss, theta, create_graph=mode == "second order")
        theta = [weight - 0.01 * gradient for weight, gradient in zip(theta, gradients, strict=True)]
    expected = logits(theta, torch.cat([support, query]), 4)[4:] if mode == "inductive" else logits(theta, query)

    (found,) = head.train(is_training).on_images(
        backbone.train(is_training), support[None], labels[None], query[None], 3
    )
    # Torch keeps a variance with the factor n / (n - 1).
    torch.testing.assert_close(found, expected.float(), atol=0.02 if mode == "inductive" else 1e-6, rtol=1e-5)
    if is_training:
        inputs, pull = [*head.parameters(), *backbone.parameters()], torch.randn(5, 3)
        gradients = (torch.autograd.grad(each, inputs, pull) for each in (found, expected.float()))
        torch.testing.assert_close(*gradients)


def test_fine_tuning_the_backbone_matches_float64():
    backbone, labels = network().eval(), [2, 0, 1, 0]
    support, query = torch.randn(4, 3, 16, 16).double() / 2, torch.randn(5, 3, 16, 16).double()
    plain = copy.deepcopy(backbone)

    def logits(images):
        return 10 * cosines(plain(images).flatten(1), means_of(plain(support).flatten(1), labels))

    before, optimiser = logits(query), torch.optim.Adam(plain.parameters(), 1e-4)
    for step in range(3):
        assert not torch.allclose(augmented(support, step), augmented(support, step + 1), atol=0.1)
        optimiser.zero_grad()
        F.cross_entropy(logits(augmented(support, step)), torch.tensor(labels)).backward()
        optimiser.step()
    with torch.no_grad():
        (found,) = Finetune(True, steps=3).on_images(backbone, support[None], torch.tensor([labels]), query[None], 3)
    torch.testing.assert_close(found, logits(query).float())
    assert not torch.allclose(found, before.float(), atol=0.01)


def easyfsl_logits(model, support, labels, query):
    model.eval().process_support_set(support, labels)
    return model(query)


def test_easyfsl_agrees_at_our_settings():
    labels = torch.arange(5).repeat(3)
    support, _, query = (x[0].detach().float() for x in episodes(labels.tolist(), 1, 0, queries=30))

    def ours(head):
        return head.float()(support[None], labels[None], query[None])[0]

    theirs = methods.Finetune(feature_normalization=2, fine_tuning_steps=50, fine_tuning_lr=1e-3, temperature=10)
    found = 10 * easyfsl_logits(theirs, support[:, 0], labels, query[:, 0])
    torch.testing.assert_close(ours(Finetune()), found, atol=1e-3, rtol=0)

    # Without its LSTMs. It has a query's length where we have the scale.
    theirs = methods.MatchingNetworks(feature_dimension=CHANNELS)
    theirs.encode_support_features = theirs.encode_query_features = lambda features: features
    found = easyfsl_logits(theirs, support[:, 0], labels, 10 * F.normalize(query[:, 0]))
    torch.testing.assert_close(ours(Matching()).exp(), found.exp(), atol=1e-5, rtol=0)

    head, attention = as_if_trained(FEAT(CHANNELS), 1).float(), modules.MultiHeadAttention(1, *[CHANNELS] * 3)
    for layer, weight in zip(("w_qs", "w_ks", "w_vs"), head.query_key_value.weight.chunk(3), strict=True):
        getattr(attention, layer).weight.data = weight
    attention.fc, attention.layer_norm = head.out, head.norm
    found = easyfsl_logits(methods.FEAT(attention_module=attention), support[:, 0], labels, query[:, 0])
    torch.testing.assert_close(ours(head), -found.square() / 64)

    support, _, query = (x[0].detach().float() for x in episodes(labels.tolist(), 121, 0))
    head = as_if_trained(Relation(CHANNELS), 121).float()
    theirs = methods.RelationNetworks(feature_dimension=CHANNELS, relation_module=relation_module(head, padding=0))
    maps = [torch.stack(list(map(as_map, images))) for images in (support, query)]
    torch.testing.assert_close(ours(head), easyfsl_logits(theirs, maps[0], labels, maps[1]))
