"""Each protocol against its definition, drawn a second time with NumPy's own generator."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fsldist.common.errors import UserError
from fsldist.data.protocols import SAMPLERS, sampler_of
from fsldist.evaluation.episodes import draw
from fsldist.settings.recipe import Protocol
from tests.helpers import counted_split


def sampler(name, counts, ways=5, shots=1, queries=15, seed=0):
    return sampler_of(counted_split(counts), Protocol(ways, shots, queries, seed, name))


def one_by_one(sampler, count):
    return [episode for batch in draw(sampler, range(count)) for episode in zip(*batch, strict=True)]


def are_alike(first, second):
    return stats.ks_2samp(first, second).pvalue > 0.001


@pytest.mark.parametrize("name", SAMPLERS)
@given(st.lists(st.integers(6, 30), min_size=8, max_size=12), st.integers(2, 4), st.integers(1, 3), st.integers(0, 99))
def test_an_episode_has_distinct_images_under_their_labels_and_depends_on_its_number_alone(
    name, counts, ways, shots, seed
):
    drawing = sampler(name, counts, ways, shots, 3, seed)
    labels = drawing.split.labels
    for number, (support, support_labels, query, query_labels, classes) in enumerate(one_by_one(drawing, 4)):
        assert len({*support, *query}) == len(support) + len(query)
        assert len(support) <= drawing.most_support and len(query) <= drawing.most_queries
        assert len(set(classes)) == len(classes) == len(set(support_labels))
        assert (classes[support_labels] == labels[support]).all()
        known = query_labels >= 0
        assert (classes[query_labels[known]] == labels[query[known]]).all()
        assert not np.isin(labels[query[~known]], classes).any()
        alone = drawing.episodes([number])
        assert (alone.support[0].tolist(), alone.query[0].tolist()) == (support.tolist(), query.tolist())


def test_protocols_pair_only_with_themselves_and_keep_to_the_classes_that_are_left():
    assert len({sampler(name, [30] * 10, queries=1).fingerprint(32) for name in SAMPLERS}) == len(SAMPLERS)
    split = counted_split([30] * 12)
    split = type(split)(**vars(split) | {"left_out": frozenset({"class 0", "class 7"})})
    for name in SAMPLERS:
        for support, _, query, _, _ in one_by_one(sampler_of(split, Protocol(5, 1, 3, 0, name)), 20):
            assert not {0, 7} & set(split.labels[[*support, *query]])


def test_imbalanced_queries_are_dirichlet_and_the_support_is_the_fixed_protocols():
    drawn, fixed = (sampler(name, [100] * 20, shots=2).episodes(range(4000)) for name in ("imbalanced", "fixed"))
    assert (drawn.support == fixed.support).all()
    counts = (drawn.query_labels[..., None] == np.arange(5)).sum(axis=1)
    assert (counts.sum(axis=1) == 75).all() and counts.min() == 0
    expected = 75 * np.random.default_rng(0).dirichlet([2] * 5, 4000)
    for statistic in (lambda x: x[:, 0], lambda x: x[:, 4], lambda x: x.max(axis=1)):
        assert are_alike(statistic(counts), statistic(expected).round())
    assert not are_alike(counts[:, 0], (75 * np.random.default_rng(0).dirichlet([1.5] * 5, 4000))[:, 0].round())
    assert stats.chisquare(np.bincount(drawn.query[:, -1] % 100)).pvalue > 0.001


def test_what_a_small_class_cannot_give_comes_from_the_others():
    free, capped = (sampler("imbalanced", [each] * 5).episodes(range(300)).query_labels for each in (100, 21))
    free, capped = ((labels[..., None] == np.arange(5)).sum(axis=1) for labels in (free, capped))
    assert (capped.sum(axis=1) == 75).all() and capped.max() == 20
    assert (capped >= np.minimum(free, 20)).all()


def meta_dataset(random, counts):
    ways = random.integers(5, min(50, len(counts)) + 1)
    n = random.choice(counts, ways, replace=False)
    q, beta = min(10, min(n // 2)), random.random()
    size = min(500, sum(int(beta * min(100, each - q) + 1) for each in n))
    shares = n * np.exp(random.uniform(np.log(0.5), np.log(2), ways))
    return (
        ways,
        q,
        [min(int(r * (size - ways)) + 1, each - q) for r, each in zip(shares / shares.sum(), n, strict=True)],
    )


@pytest.mark.parametrize("counts", [[6, 9, 14, 20, 25, 30, 40, 60, 300], list(range(15, 200, 3))], ids=["few", "many"])
def test_variable_episodes_are_meta_datasets(counts):
    random = np.random.default_rng(0)
    expected = [meta_dataset(random, np.array(counts)) for _ in range(800)]
    found = [
        (len(classes), len(query) // len(classes), np.bincount(labels))
        for _, labels, query, _, classes in one_by_one(sampler("variable", counts), 800)
    ]
    assert {ways for ways, _, _ in found} == set(range(5, min(50, len(counts)) + 1))
    for statistic in (lambda e: e[0], lambda e: e[1], lambda e: sum(e[2]), lambda e: e[2][0], lambda e: max(e[2])):
        assert are_alike(list(map(statistic, found)), list(map(statistic, expected)))


def test_all_way_episodes_use_every_image_and_draw_their_support_uniformly():
    drawn = sampler("all-way", [10, 4, 7], shots=2).episodes(range(3000))
    assert (np.sort(np.hstack([drawn.support, drawn.query])) == np.arange(21)).all()
    assert stats.chisquare(np.bincount(drawn.support[:, 1])).pvalue > 0.001


def test_open_set_episodes_add_unknown_classes_to_the_fixed_ones():
    drawn, fixed = (sampler(name, [20] * 13).episodes(range(3000)) for name in ("open-set", "fixed"))
    assert (drawn.support == fixed.support).all() and (drawn.query[:, :75] == fixed.query).all()
    assert (drawn.query_labels[:, 75:] == -1).all()
    unknown = drawn.query[:, 75:] // 20
    assert all(len(set(each)) == 5 for each in unknown)
    assert stats.chisquare(np.bincount(unknown[:, 0])).pvalue > 0.001


@pytest.mark.parametrize(
    ("name", "counts", "message"),
    [
        ("open-set", [20] * 9, "5 known classes and 5 unknown"),
        ("variable", [20] * 4, "5 classes or more"),
        ("variable", [20] * 5 + [1], "two images or more"),
        ("all-way", [20, 1], "'class 1' has 1"),
    ],
)
def test_a_split_that_is_too_small_is_named(name, counts, message):
    with pytest.raises(UserError, match=message):
        sampler(name, counts)
