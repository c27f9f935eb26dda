import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.stats import binomtest, t

from fsldist.common.errors import UserError
from fsldist.heads import Prototypes, SimpleShot
from fsldist.inference import regions
from fsldist.inference.calibration import calibrated_scale
from fsldist.inference.decision import hold_out
from fsldist.inference.fitted_head import FittedHead
from fsldist.inference.folds import Folds
from fsldist.inference.review import Review
from fsldist.inference.support import Member, Support
from fsldist.inference.trials import Trials
from tests import reference

CPU = torch.device("cpu")
CENTRES = torch.randn(40, 1, 32, generator=torch.Generator().manual_seed(0))


def features(labels, noise, seed):
    return CENTRES[labels] + noise * torch.randn(len(labels), 1, 32, generator=torch.Generator().manual_seed(seed))


def support_of(labels, found):
    return Support.of(
        (Member(f"{y:02}", f"{n:04}", f"photo {n}"), x) for n, (y, x) in enumerate(zip(labels, found, strict=True))
    )


def held_out_singly(head, support):
    return hold_out(head, Trials(support, torch.arange(len(support.members)), CPU))


@given(st.lists(st.integers(1, 5), min_size=2, max_size=5), st.integers(0, 1000))
def test_held_out_answers_equal_a_loop_that_leaves_out_one_photo_of_each_class(counts, seed):
    labels = np.repeat(range(len(counts)), counts).tolist()
    found, places = features(labels, 3, seed), [n for count in counts for n in range(count)]
    expected = {}
    for row, label in enumerate(labels):
        if counts[label] > 1:
            rest = [n for n in range(len(labels)) if places[n] != places[row] or counts[labels[n]] == 1]
            logits = reference.prototype_logits(found[rest].double(), [labels[n] for n in rest], found[[row]].double())
            expected[row] = int(logits.argmax())
    with torch.no_grad():
        held_out = held_out_singly(Prototypes(), support_of(labels, found))
    rows, answers = (each[~held_out.stands_in].tolist() for each in (held_out.rows, held_out.answers))
    assert dict(zip(rows, answers, strict=True)) == expected


@given(st.sampled_from([0.01, 1, 100]), st.sampled_from([1, 2, 30]), st.integers(0, 1000))
def test_the_scale_minimises_the_smoothed_cross_entropy(spread, lead, seed):
    labels = np.arange(40) % 4
    logits = spread * (np.random.default_rng(seed).normal(size=(40, 4)) + lead * np.eye(4)[labels])
    rivals = np.where(np.eye(4)[labels], -np.inf, logits).argmax(axis=1)
    weights = (1 + labels) / (1 + labels).sum()

    def loss(log_scale):
        rows = zip(np.exp(log_scale) * logits / spread, labels, rivals, strict=True)
        each = [31 * reference.cross_entropy(x, own) + reference.cross_entropy(x, rival) for x, own, rival in rows]
        return weights @ np.array(each)

    best = np.exp(minimize_scalar(loss, bounds=(-6, 2), method="bounded").x) / spread
    assert calibrated_scale(*map(torch.tensor, (logits, labels, weights)), 30) == pytest.approx(best, rel=0.01)


def test_new_photos_get_calibrated_probabilities_and_the_stated_rate_of_rejections():
    labels, new_labels = torch.arange(20).repeat_interleave(20), torch.arange(20).repeat(200)
    support, head = support_of(labels.tolist(), features(labels, 2, 1)), SimpleShot()
    held_out, whole = held_out_singly(head, support), FittedHead.on(head, support.features, support.labels)
    new = features(new_labels, 2, 2)
    confidence, answers = (held_out.scale * whole.logits(new)).softmax(dim=1).max(dim=1)
    assert confidence.mean().item() == pytest.approx((answers == new_labels).float().mean().item(), abs=0.04)
    threshold = held_out.threshold(0.1)
    assert (whole.familiarity(new) < threshold).float().mean().item() == pytest.approx(0.1, abs=0.03)
    assert (whole.familiarity(features(20 + new_labels, 2, 3)) < threshold).float().mean() > 0.3
    with pytest.raises(UserError, match="needs 999 photos"):
        held_out.threshold(0.001)


@pytest.mark.parametrize("counts", [[1, 3, 20] * 4, [1, 1, 30] * 4, [2, 25] * 6])
def test_on_uneven_classes_the_accuracy_and_the_rate_are_those_of_a_balanced_test(counts):
    labels, new_labels = np.repeat(range(12), counts).tolist(), torch.arange(12).repeat(100)
    figures, head = [], SimpleShot()
    for seed in range(10):
        support, new = support_of(labels, features(labels, 1.5, seed)), features(new_labels, 1.5, 100 + seed)
        held_out, whole = held_out_singly(head, support), FittedHead.on(head, support.features, support.labels)
        true = (whole.logits(new).argmax(dim=1) == new_labels).float().mean()
        rejected = (whole.familiarity(new) < held_out.threshold(0.05)).float().mean()
        figures.append([Review.of(support, held_out).accuracy, 100 * true, 100 * rejected])
    printed, true, rejected = np.mean(figures, axis=0)
    assert true - 15 < printed < true + 3 < 95
    assert 1 < rejected < 7


@given(st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=4), min_size=2, max_size=5))
def test_a_scene_is_never_on_both_sides_and_classes_and_their_scenes_count_alike(scene_sizes):
    sizes = [size for of_class in scene_sizes for size in of_class]
    labels = torch.tensor([label for label, of_class in enumerate(scene_sizes) for _ in range(sum(of_class))])
    scenes = torch.tensor(np.repeat(np.cumsum(sizes) - sizes, sizes))
    for fold in Folds.of(labels, scenes):
        assert not set(scenes[fold.tried].tolist()) & set(scenes[~fold.left_out].tolist())
        assert len(labels[~fold.left_out].unique()) == len(scene_sizes)
    held_out = hold_out(SimpleShot(), Trials(support_of(labels.tolist(), features(labels, 3, 0)), scenes, CPU))
    for scene in scenes.unique():
        count = len(scene_sizes[labels[scene]])
        weight = held_out.weights[(scenes[held_out.rows] == scene) & ~held_out.stands_in].sum()
        assert weight == pytest.approx(1 / count / len(scene_sizes) if count > 1 else 0)
    assert held_out.weights.sum() == pytest.approx(1 if max(map(len, scene_sizes)) > 1 else 0)


@given(st.integers(5, 60), st.sampled_from([0.1, 0.2, 0.25, 0.5]))
def test_with_equal_classes_the_threshold_is_the_conformal_one(count, rate):
    labels = [0, 1] * count
    held_out = held_out_singly(SimpleShot(), support_of(labels, features(labels, 2, count)))
    assert held_out.threshold(rate) == sorted(held_out.familiarity)[int(rate * (2 * count + 1)) - 1]


@pytest.mark.parametrize("counts", [[1, 1], [1, 20], [1, 1, 1, 1, 9, 9]])
def test_no_accuracy_is_given_where_too_few_classes_can_be_tried(counts):
    labels = np.repeat(range(len(counts)), counts).tolist()
    support = support_of(labels, features(labels, 1, 0))
    review = Review.of(support, held_out_singly(SimpleShot(), support))
    assert review.accuracy is None
    assert "The accuracy is not known" in str(review)


def test_with_few_scenes_the_threshold_is_students_prediction_bound():
    labels, scenes = [0] * 10 + [1] * 10, torch.arange(20) // 2 * 2
    held_out = hold_out(SimpleShot(), Trials(support_of(labels, features(labels, 1, 0)[scenes]), scenes, CPU))
    values = held_out.familiarity[::2].double().numpy()
    expected = values.mean() + t.ppf(0.025, 9) * values.std(ddof=1) * (1 + 1 / 10) ** 0.5
    assert held_out.threshold(0.05) == pytest.approx(expected, abs=1e-6)


def test_the_interval_is_the_exact_binomial_one():
    labels = [0, 1] * 15
    support = support_of(labels, features(labels, 5, 0))
    review = Review.of(support, held_out_singly(SimpleShot(), support))
    expected = binomtest(round(review.accuracy * 0.3), 30).proportion_ci()
    assert review.interval == pytest.approx((100 * expected.low, 100 * expected.high))


def test_a_mislabelled_photo_and_its_confusion_are_named():
    truth = torch.arange(4).repeat_interleave(6)
    labels = [2, *truth[1:].tolist()]
    support = support_of(labels, features(truth, 0.5, 0))
    review = Review.of(support, held_out_singly(SimpleShot(), support))
    assert [(name, other) for name, other, _ in review.suspects] == [("photo 0", "00")]
    assert (review.confused, review.accuracy) == ([("02", "00", 1)], pytest.approx(100 * (3 + 6 / 7) / 4))


def test_the_region_that_decides_is_the_one_found():
    image = torch.zeros(3, 32, 32)
    image[0, 4:8, 20:24] = 1

    def logits(images):
        return torch.stack([(images[:, 0] > 0.9).sum(dim=(1, 2)).float(), torch.ones(len(images))], dim=1)

    assert divmod(int(regions.importance(image, logits).argmax()), regions.CELLS) == (1, 5)
