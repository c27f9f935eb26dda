"""The closed-form and transductive heads against float64 loops from their equations, and against EasyFSL."""

import pytest
import torch
import torch.nn.functional as F
from easyfsl import methods
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model

from fsldist.common.errors import UserError
from fsldist.heads import BDCSPN, LDA, PTMAP, AlphaTIM, LaplacianShot, Ridge, SoftKMeans
from tests.reference import class_means


def distances(images, centres):
    return (images[:, None] - centres).square().sum(dim=2)


def ridge(support, labels, query):
    fitted = linear_model.Ridge(0.3, fit_intercept=False).fit(support, F.one_hot(torch.tensor(labels)).double())
    return torch.from_numpy(fitted.predict(query))


def lda(support, labels, query):
    means, (count, channels) = class_means(support, labels), support.shape
    covariance = (support - means[labels]).T.cov()
    if count == len(means):
        return -channels / 2 * distances(query, means)
    precision = channels * ((count - 1) * covariance + covariance.trace() * torch.eye(channels).double()).inverse()
    return torch.stack([-0.5 * ((query - mean) @ precision * (query - mean)).sum(dim=1) for mean in means], dim=1)


def weighted_means(support, labels, query, shares):
    shares = torch.cat([F.one_hot(torch.tensor(labels)), shares])
    return torch.stack([(each[:, None] * torch.cat([support, query])).sum(dim=0) / each.sum() for each in shares.T])


def soft_kmeans(support, labels, query):
    means = class_means(support, labels)
    for _ in range(30):
        means = weighted_means(support, labels, query, (-5 * distances(query, means)).softmax(dim=1))
    return -5 * distances(query, means)


def rectified(support, labels, query):
    means, shifted = class_means(support, labels), query + support.mean(dim=0) - query.mean(dim=0)
    guesses = [int(F.cosine_similarity(image, means).argmax()) for image in shifted]
    prototypes = []
    for label, mean in enumerate(means):
        images = torch.cat([support, shifted])[[each == label for each in labels + guesses]]
        prototypes.append(F.cosine_similarity(images, mean).softmax(dim=0) @ images)
    return torch.stack(prototypes)


def bd_cspn(support, labels, query):
    return F.cosine_similarity(query[:, None], rectified(support, labels, query), dim=2)


def laplacian_shot(support, labels, query):
    logits = alone = -distances(query, rectified(support, labels, query))
    neighbours = distances(query, query).argsort(dim=1)[:, 1:3]
    for _ in range(20):
        logits = alone + 0.7 * logits.softmax(dim=1)[neighbours].sum(dim=1)
    return logits


def pt_map(support, labels, query):
    def transported(means):
        plan = (-2 * distances(query, means)).exp()
        for _ in range(200):
            plan = plan / plan.sum(dim=0)
            plan = plan / plan.sum(dim=1, keepdim=True)
        return plan

    powered = [F.normalize(x.sign() * (x.abs() + 1e-6).sqrt()) for x in (support, query)]
    support, query = (F.normalize(x - x.mean(dim=0)) for x in powered)
    means = class_means(support, labels)
    for _ in range(3):
        means = 0.8 * means + 0.2 * weighted_means(support, labels, query, transported(means))
    return transported(means).log()


def alpha_tim(support, labels, query):
    prototypes = class_means(support, labels).requires_grad_()
    optimiser = torch.optim.Adam([prototypes], 0.01)

    def entropy(p):
        return (1 - p.pow(3).sum(dim=-1)) / 2

    for _ in range(8):
        fit = F.cross_entropy(-7.5 * distances(support, prototypes), torch.tensor(labels))
        p = (-7.5 * distances(query, prototypes)).softmax(dim=1)
        optimiser.zero_grad()
        (fit - entropy(p.mean(dim=0)) + entropy(p).mean()).backward()
        optimiser.step()
    return -7.5 * distances(query, prototypes).detach()


CASES = {
    ridge: Ridge(0.3),
    lda: LDA(),
    soft_kmeans: SoftKMeans(),
    bd_cspn: BDCSPN(),
    laplacian_shot: LaplacianShot(),
    pt_map: PTMAP(steps=3, scale=2, iterations=200),
    alpha_tim: AlphaTIM(3, steps=8, lr=0.01),
}


def episodes(counts, channels, queries, seed):
    """Two of them, with classes that overlap. `queries` is for each class."""
    generator = torch.Generator().manual_seed(seed)
    ordered, truth = torch.repeat_interleave(torch.tensor(counts)), torch.arange(len(counts)).repeat(2, queries)
    labels = torch.stack([ordered[torch.randperm(len(ordered), generator=generator)] for _ in range(2)])
    centres = 0.5 * torch.randn(len(counts), 1, channels, generator=generator)
    support, query = (centres[y] + torch.randn(*y.shape, 1, channels, generator=generator) for y in (labels, truth))
    return support, labels, query


@pytest.mark.parametrize("loop", CASES)
@given(st.lists(st.integers(1, 4), min_size=2, max_size=4), st.sampled_from([4, 24]), st.integers(0, 1000))
def test_a_head_matches_its_equations_in_float64(loop, counts, channels, seed):
    support, labels, query = episodes(counts, channels, 3, seed)
    support, query = support.double(), query.double()
    prepared = (lambda x: x) if loop is pt_map else F.normalize
    for logits, s, y, q in zip(CASES[loop](support, labels, query), support, labels, query, strict=True):
        expected = loop(prepared(s[:, 0]), y.tolist(), prepared(q[:, 0]))
        torch.testing.assert_close(logits.log_softmax(dim=1), expected.log_softmax(dim=1), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("shots", [1, 5])
@pytest.mark.parametrize("name", ["bd-cspn", "laplacian-shot", "pt-map"])
def test_the_shipped_settings_agree_with_easyfsl(name, shots):
    support, labels, query = episodes([shots] * 5, 64, 15, 0)
    ours, theirs = {
        "bd-cspn": (BDCSPN(), methods.BDCSPN(feature_normalization=2, use_softmax=True)),
        "laplacian-shot": (LaplacianShot(), methods.LaplacianShot(feature_normalization=2)),
        "pt-map": (PTMAP(), methods.PTMAP(fine_tuning_steps=20)),
    }[name]
    if name == "pt-map":  # EasyFSL leaves out the paper's unit length and centring.
        theirs.compute_features = lambda images: ours.transformed(images[None])[0]
    for logits, images, of_images, queries in zip(ours(support, labels, query), support, labels, query, strict=True):
        theirs.process_support_set(images[:, 0], of_images)
        torch.testing.assert_close(logits.softmax(dim=1), theirs(queries[:, 0]), atol=5e-3, rtol=0)


@pytest.mark.parametrize(("shots", "alpha"), [(1, 2), (3, 5), (5, 7)])
def test_alpha_follows_the_shots(shots, alpha):
    episode = episodes([shots] * 3, 8, 4, 0)
    assert torch.equal(AlphaTIM(steps=3)(*episode), AlphaTIM(alpha, steps=3)(*episode))
    with pytest.raises(UserError, match="over 1"):
        AlphaTIM(1)
