import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fsldist.data.sampling import BatchSampler, EpisodeSampler
from tests.helpers import counted_split


@given(st.lists(st.integers(6, 30), min_size=4, max_size=9), st.integers(2, 4), st.integers(1, 3), st.integers(0, 99))
def test_an_episode_has_distinct_images_of_distinct_classes_under_its_labels(counts, ways, shots, seed):
    split = counted_split(counts)
    sampler = EpisodeSampler(split, ways, shots, 3, seed)
    for rows in sampler.rows(range(5)):
        assert len(set(rows)) == ways * (shots + 3)
        assert len(set(split.labels[rows])) == len(set(zip(split.labels[rows], sampler.labels, strict=True))) == ways


def test_episodes_are_uniform_over_classes_and_images_though_images_are_sorted_by_class():
    split = counted_split([10, 40, 25, 10, 60, 15, 30, 10])
    rows = EpisodeSampler(split, 3, 1, 2, 0).rows(range(20_000))
    for column in (0, 2, -1):
        expected = len(rows) / len(split.classes) / split.counts[split.labels]
        assert stats.chisquare(np.bincount(rows[:, column]), expected).pvalue > 0.001
    in_one_class = split.labels[rows[:, 0]] == 4
    gaps = (rows[in_one_class, 3] - rows[in_one_class, 0]) % 60
    assert stats.chisquare(np.bincount(gaps)[1:]).pvalue > 0.001


def test_an_episode_depends_on_its_number_alone_and_shots_extend_it():
    split = counted_split([30] * 8)
    one, five = (EpisodeSampler(split, 5, shots, 4, 0) for shots in (1, 5))
    assert (one.rows([17]) == one.rows(range(600))[17]).all()
    assert (one.rows([17])[0, 5:] == five.rows([17])[0, 25:]).all()
    assert (one.rows([17])[0, :5] == five.rows([17])[0, :25:5]).all()


@given(st.integers(1, 40), st.integers(2, 50))
def test_batches_show_every_image_once_an_epoch(images, batch_size):
    sampler = BatchSampler(counted_split([images, 7]), batch_size, 0)
    total = images + 7
    stream = np.concatenate([sampler.group(index)[0] for index in range(3 * total // batch_size + 1)])
    epochs = stream[: 3 * total].reshape(3, total)
    assert (np.sort(epochs) == np.arange(total)).all()
    assert epochs[0].tolist() != epochs[1].tolist()
