"""The default head: each part against float64 loops, and the choice among them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fsldist.heads.base import unit
from fsldist.inference import decision, trials
from fsldist.inference.blend import details, kernel, means
from fsldist.inference.blend.head import Blend
from fsldist.inference.blending import chosen_blend
from fsldist.inference.by_class import even_sample
from fsldist.inference.extractor import most_distinct
from fsldist.inference.fitted_head import FittedHead
from fsldist.inference.labelling import worth_labelling
from fsldist.inference.support import Member, Support
from fsldist.inference.trials import Trials

COUNTS = st.lists(st.integers(1, 6), min_size=2, max_size=4)
SEEDS = st.integers(0, 1000)


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def problem(counts, seed, channels=8):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    support = noise(seed, len(labels), 4, channels) + noise(seed + 1, len(counts), 1, channels)[labels]
    return unit(support), labels, unit(noise(seed + 2, 5, 4, channels))


def assert_part_is(part, expected, support, labels, query):
    found = part.logits(part.fit(support, labels), query)
    wanted = expected(support.double().numpy(), labels.numpy(), query.double().numpy())
    np.testing.assert_allclose(found, wanted, rtol=2e-3, atol=2e-4)


def plain_means(support, labels, query):
    x, q, classes = support[:, 0], query[:, 0], range(labels.max() + 1)
    residuals = np.array([each - x[labels == label].mean(axis=0) for each, label in zip(x, labels, strict=True)])
    if len(x) > len(classes):
        variance = (residuals**2).sum() / (len(x) - len(classes))
        values, axes = np.linalg.eigh(np.eye(x.shape[1]) + residuals.T @ residuals / variance)
        x, q = (each @ axes @ np.diag(values**-0.5) @ axes.T for each in (x, q))
    x, q = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (x, q))
    groups = [x[labels == label] for label in classes]
    likeness = sum(((each @ each.T).sum() - len(each)) / len(each) for each in groups) / max(len(x) - len(groups), 1)
    likeness = np.clip(likeness, 0.05, 1)
    lengths = [np.sqrt(likeness + (1 - likeness) / len(each)) for each in groups]
    return np.array([q @ g.sum(axis=0) / np.linalg.norm(g.sum(axis=0)) for g in groups]).T * lengths


def plain_kernel(support, labels, query):
    x, counts = support[:, 0], np.bincount(labels)
    gram = np.exp(3 * (x @ x.T - 1)) + np.diag(0.1 * counts[labels] / counts.mean())
    return np.exp(3 * (query[:, 0] @ x.T - 1)) @ np.linalg.inv(gram) @ np.eye(len(counts))[labels]


def plain_details(support, labels, query):
    classes, tried = range(labels.max() + 1), []
    for origin, own in enumerate(labels):
        for detector in support[origin, 1:]:
            others = [n for n in range(len(labels)) if n != origin]
            groups = [[(support[n, 1:] @ detector).max() for n in others if labels[n] == y] for y in classes]
            rest = np.mean([np.mean(groups[y]) for y in classes if y != own])
            centres = [np.mean(group) if group else rest for group in groups]
            squares = sum((value - centres[y]) ** 2 for y in classes for value in groups[y])
            tried.append((own, detector, centres, centres[own] - rest, squares / max(len(others) - len(classes), 1)))
    floor = 0.5 * sorted(each[4] for each in tried)[(len(tried) - 1) // 2] + 1e-6
    strengths = [max(each[3], 0) / np.sqrt(each[4] + floor) for each in tried]
    logits = np.zeros((len(query), len(classes)))
    for label in classes:
        for n in sorted((n for n in range(len(tried)) if tried[n][0] == label), key=lambda n: -strengths[n])[:3]:
            _, detector, centres, _, variance = tried[n]
            deviations = (query[:, 1:] @ detector).max(axis=1)[:, None] - centres
            logits -= (strengths[n] / max(*strengths, 1e-6)) ** 2 * deviations**2 / (2 * (variance + floor))
    return logits


@given(COUNTS, SEEDS, st.sampled_from([4, 40]))
def test_the_means_and_the_kernel_equal_their_equations(counts, seed, channels):
    assert_part_is(means, plain_means, *problem(counts, seed, channels))
    assert_part_is(kernel, plain_kernel, *problem(counts, seed, channels))


@given(COUNTS, SEEDS)
def test_the_detectors_equal_a_loop_over_every_detail(counts, seed):
    assert_part_is(details, plain_details, *problem([*counts, 4], seed))


@given(COUNTS, st.integers(4, 30))
def test_a_sample_takes_from_small_classes_what_they_have_and_the_rest_evenly(counts, most):
    _, labels, _ = problem(counts, 0)
    taken = labels[even_sample(labels, most)].bincount()
    assert taken.sum() == min(most, sum(counts))
    assert all(count == whole or count >= taken.max() - 1 for count, whole in zip(taken, counts, strict=True))


def trials_of(features, labels, tuned_on=()):
    members = [Member(label, f"{n:04}", "", tuned_on=n in tuned_on) for n, label in enumerate(labels.tolist())]
    return Trials(Support(members, features), torch.arange(len(labels)), torch.device("cpu"))


def photos_of(kind, seed):
    labels = torch.arange(2).repeat_interleave(24)
    features, looks = noise(seed, 48, 5, 32), 3 * unit(noise(0, 3, 32))
    if kind == "one look":  # Under light that varies more than the classes do.
        features[:, 0] += 2 * looks[labels] + 4 * noise(seed + 9, 48, 1) * looks[2]
    elif kind == "opposite looks":
        features[:, 0] += 3 * looks[labels] * (-1) ** torch.arange(48)[:, None]
    else:
        features[24:, 3] += 4 * looks[2]
    return unit(features), labels


@pytest.mark.parametrize(("kind", "part"), [("one look", "means"), ("opposite looks", "kernel"), ("a mark", "details")])
def test_the_part_that_suits_the_photos_is_chosen(kind, part):
    blend = chosen_blend(trials_of(*photos_of(kind, 1))).build()
    new, truth = photos_of(kind, 2)
    assert ("details" in blend.weights) == (kind == "a mark")
    assert part in blend.weights
    assert (FittedHead.on(blend, *photos_of(kind, 1)).logits(new).argmax(dim=1) == truth).float().mean() > 0.9


def test_with_too_many_logits_to_hold_the_answers_are_the_same_and_the_scale_is_near(monkeypatch):
    features, labels, _ = problem([10] * 60, 0)
    whole = decision.hold_out(Blend(), trials_of(features, labels))
    monkeypatch.setattr(decision, "MOST_LOGITS_TO_CALIBRATE", 18_000)
    monkeypatch.setattr(trials, "LOGITS_AT_ONCE", 500)
    in_parts = decision.hold_out(Blend(), trials_of(features, labels))
    assert torch.equal(in_parts.answers, whole.answers) and torch.equal(in_parts.weights, whole.weights)
    assert 0 < abs(in_parts.scale / whole.scale - 1) < 0.15


def test_a_photo_that_the_backbone_was_tuned_on_is_never_tried():
    features, labels, _ = problem([6, 6, 6, 2], 0)
    tuned_on = {1, 2, 4, 7, 8, 13, 14, 18, 19}
    held_out = decision.hold_out(Blend(), trials_of(features, labels, tuned_on))
    assert set(held_out.rows.tolist()) == set(range(20)) - tuned_on
    assert held_out.weights[held_out.stands_in].sum() == pytest.approx(1 / 4)  # For the class that has no others.
    assert held_out.effective_count == pytest.approx(9 / (1 / 3 + 1 / 4 + 1 / 4))


def test_the_most_distinct_vectors_are_one_of_each_kind():
    kinds = torch.tensor([0] * 20 + [1, 1, 2, 3, 3, 3])
    vectors = unit(torch.eye(4)[kinds] + 0.01 * noise(0, 26, 4))[None]
    assert sorted(kinds[most_distinct(vectors, 3, vectors.mean(dim=1, keepdim=True))[0]].tolist()) == [1, 2, 3]


def test_the_photos_worth_labelling_are_doubtful_and_unlike_each_other():
    chances, looks = [0.5, 0.51, 0.52, 0.53, 0.6, 0.7, 0.99], [0, 0, 0, 0, 1, 0, 2]
    photos = [(n, torch.tensor([p, 1 - p]), torch.eye(3)[looks[n]]) for n, p in enumerate(chances)]
    assert [worth_labelling(reversed(photos), count) for count in (1, 2, 9)] == [[0], [0, 4], list(range(7))]
