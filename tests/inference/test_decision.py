import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from fsldist.common.errors import UserError
from fsldist.heads import Prototypes, SimpleShot
from fsldist.inference import regions
from fsldist.inference.decision import Conditioned, calibrated_scale, hold_out
from fsldist.inference.review import Review
from fsldist.inference.support import Member, Support
from tests import reference

CPU = torch.device("cpu")
CENTRES = torch.randn(40, 1, 32, generator=torch.Generator().manual_seed(0))


def features(labels, noise, seed):
    return CENTRES[labels] + noise * torch.randn(len(labels), 1, 32, generator=torch.Generator().manual_seed(seed))


def support_of(labels, found):
    return Support.of(
        (Member(f"{y:02}", f"{n:04}", f"photo {n}"), x) for n, (y, x) in enumerate(zip(labels, found, strict=True))
    )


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
        held_out = hold_out(Prototypes(), support_of(labels, found), CPU)
    assert dict(zip(held_out.rows.tolist(), held_out.answers.tolist(), strict=True)) == expected


@given(st.sampled_from([0.01, 1, 100]), st.sampled_from([1, 2, 30]), st.integers(0, 1000))
def test_the_scale_minimises_the_smoothed_cross_entropy(spread, lead, seed):
    labels = np.arange(40) % 4
    logits = spread * (np.random.default_rng(seed).normal(size=(40, 4)) + lead * np.eye(4)[labels])
    rivals = np.where(np.eye(4)[labels], -np.inf, logits).argmax(axis=1)

    def loss(log_scale):
        rows = zip(np.exp(log_scale) * logits / spread, labels, rivals, strict=True)
        return sum(41 * reference.cross_entropy(x, own) + reference.cross_entropy(x, rival) for x, own, rival in rows)

    best = np.exp(minimize_scalar(loss, bounds=(-6, 2), method="bounded").x) / spread
    assert calibrated_scale(torch.tensor(logits), torch.tensor(labels)) == pytest.approx(best, rel=0.01)


def test_new_photos_get_calibrated_probabilities_and_the_stated_rate_of_rejections():
    labels, new_labels = torch.arange(20).repeat_interleave(20), torch.arange(20).repeat(200)
    support, head = support_of(labels.tolist(), features(labels, 2, 1)), SimpleShot()
    held_out, whole = hold_out(head, support, CPU), Conditioned.on(head, support.features, support.labels)
    new = features(new_labels, 2, 2)
    confidence, answers = (held_out.scale * whole.logits(new)).softmax(dim=1).max(dim=1)
    assert confidence.mean().item() == pytest.approx((answers == new_labels).float().mean().item(), abs=0.04)
    threshold = held_out.threshold(0.1)
    assert (whole.familiarity(new) < threshold).float().mean().item() == pytest.approx(0.1, abs=0.03)
    assert (whole.familiarity(features(20 + new_labels, 2, 3)) < threshold).float().mean() > 0.3
    with pytest.raises(UserError, match="needs 999 photos"):
        held_out.threshold(0.001)


def test_a_mislabelled_photo_and_its_confusion_are_named():
    truth = torch.arange(4).repeat_interleave(6)
    labels = [2, *truth[1:].tolist()]
    support = support_of(labels, features(truth, 0.5, 0))
    review = Review.of(support, hold_out(SimpleShot(), support, CPU))
    assert [(name, other) for name, other, _ in review.suspects] == [("photo 0", "00")]
    assert (review.confused, review.accuracy) == ([("02", "00", 1)], pytest.approx(100 * 23 / 24))


def test_the_region_that_decides_is_the_one_found():
    image = torch.zeros(3, 32, 32)
    image[0, 4:8, 20:24] = 1

    def logits(images):
        return torch.stack([(images[:, 0] > 0.9).sum(dim=(1, 2)).float(), torch.ones(len(images))], dim=1)

    assert divmod(int(regions.importance(image, logits).argmax()), regions.CELLS) == (1, 5)
