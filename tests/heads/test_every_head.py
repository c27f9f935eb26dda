"""What holds for every head."""

import pytest
import torch

from fsldist.common.errors import UserError
from fsldist.evaluation.head_choice import HEADS as REGISTRY
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.heads import PTMAP, TIM, LaplacianShot

NAMES = [*REGISTRY.shipped(), "watf,inductive"]
HEADS = {name: HeadChoice().changed(name).build() for name in NAMES}
LABELS = torch.tensor([[2, 0, 1, 4, 3, 0, 0, 4]])


@pytest.fixture(params=HEADS)
def head(request):
    return HEADS[request.param]


def features(members):
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(5, 1, 16, generator=generator)
    return [
        (centres[labels] + 0.5 * torch.randn(len(labels), 9, 16, generator=generator))[None]
        for labels in (LABELS[0], members)
    ]


def test_a_query_is_scored_the_same_alone_unless_the_head_says_otherwise(head):
    support, query = (x.double() for x in features(torch.arange(75) % 5))
    alone = torch.cat([head(support, LABELS, one) for one in query.split(1, dim=1)], dim=1)
    assert torch.allclose(alone, head(support, LABELS, query), atol=1e-5) == (not head.transductive)


def test_permuting_queries_support_or_classes_permutes_the_output_alike(head):
    support, query = (x.double() for x in features(torch.arange(20) % 5))  # TIM's Adam magnifies fp32's rounding.
    queries, images, classes = torch.randperm(20), torch.randperm(8), torch.tensor([3, 0, 4, 1, 2])
    permuted = head(support[:, images], classes[LABELS[:, images]], query[:, queries])
    torch.testing.assert_close(permuted[:, :, classes], head(support, LABELS, query)[:, queries], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_constant_images_score_chance(head, value):
    logits = head(torch.full((1, 5, 9, 16), value), torch.arange(5)[None], torch.full((1, 75, 9, 16), value))
    assert logits.isfinite().all()
    assert (logits.argmax(dim=2) == torch.arange(5).repeat_interleave(15)).sum() == 15


def test_queries_need_not_be_balanced(head):
    truth = torch.tensor([0] * 71 + [1, 2, 3, 4])
    support, query = features(truth)
    balanced = [1, 2, 0, 4, 3]
    if isinstance(head, TIM):  # Its marginal term is a prior for balance, by definition. Nothing else in it may be.
        head = TIM(marginal=0)
    if isinstance(head, LaplacianShot):  # A class's only query would go with its neighbours.
        head = LaplacianShot(smoothing=0.01)
    answers = head(support[:, balanced], LABELS[:, balanced], query).argmax(dim=2)[0]
    assert torch.equal(answers, truth) != isinstance(head, PTMAP)  # That one forces balance.


def test_logits_are_fp32_under_autocast(head):
    support, query = (x.bfloat16() for x in features(torch.arange(5)))
    with torch.autocast("cpu"):
        logits = head(support, LABELS, query)
    assert torch.equal(logits, head(support.float(), LABELS, query.float()))


def test_wrong_shapes_and_labels_are_named(head):
    support, query = features(torch.arange(5))
    with pytest.raises(UserError, match=r"\[1, 5, 9, 3\]"):
        head(support, LABELS, query[..., :3])
    with pytest.raises(UserError, match="Labels must be 0 to 5"):
        head(support, LABELS + 1, query)
