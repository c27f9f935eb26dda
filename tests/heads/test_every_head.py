"""What holds for every head."""

import pytest
import torch

from fsldist.common.errors import UserError
from fsldist.evaluation.head_choice import HEADS as REGISTRY
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.heads import PTMAP, TIM, LaplacianShot
from fsldist.models.architecture import Architecture

NAMES = [*REGISTRY.shipped(), "watf,inductive", "maml,inductive", "finetune,backbone,steps=2"]
LABELS = torch.tensor([[2, 0, 1, 4, 3, 0, 0, 4]])


class Chosen:
    """Any head as a function of features. One on images gets them as pictures, and a fresh backbone."""

    def __init__(self, name):
        torch.manual_seed(0)
        self.name, self.head = name, HeadChoice().changed(name).build(channels=16).eval()

    def __call__(self, support, labels, query):
        head = self.head.to(torch.promote_types(support.dtype, torch.float32))
        if not head.uses_images:
            with torch.no_grad():
                return head(support, labels, query)
        torch.manual_seed(0)
        backbone = Architecture("conv4", width=0.25, pooled_blocks=0).build().to(support.dtype).eval()
        support, query = (x.unflatten(2, (3, 3)).unflatten(4, (4, 4)).flatten(3, 4) for x in (support, query))
        support, query = (x.repeat_interleave(3, dim=4) for x in (support, query))
        with torch.set_grad_enabled(head.needs_gradients):
            return head.on_images(backbone, support, labels, query, 5)


@pytest.fixture(params=NAMES)
def head(request):
    return Chosen(request.param)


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
    assert torch.allclose(alone, head(support, LABELS, query), atol=1e-5) == (not head.head.transductive)


def test_permuting_queries_support_or_classes_permutes_the_output_alike(head):
    support, query = (x.double() for x in features(torch.arange(20) % 5))  # TIM's Adam magnifies fp32's rounding.
    queries, images, classes = torch.randperm(20), torch.randperm(8), torch.tensor([3, 0, 4, 1, 2])
    if head.name.startswith("finetune,backbone"):  # An image is augmented by its place in the support set.
        images = torch.arange(8)
    permuted = head(support[:, images], classes[LABELS[:, images]], query[:, queries])
    torch.testing.assert_close(permuted[:, :, classes], head(support, LABELS, query)[:, queries], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_constant_images_score_chance(head, value):
    logits = head(torch.full((1, 5, 9, 16), value), torch.arange(5)[None], torch.full((1, 75, 9, 16), value))
    assert logits.isfinite().all()
    assert (logits.argmax(dim=2) == torch.arange(5).repeat_interleave(15)).sum() == 15


def test_an_episode_is_scored_the_same_alone_and_in_a_batch(head):
    support, query = (x.double() for x in features(torch.arange(10) % 5))
    if not head.head.uses_images:  # Those get one episode at a time.
        together = head(torch.cat([support + 1, support]), torch.cat([4 - LABELS, LABELS]), torch.cat([-query, query]))
        torch.testing.assert_close(together[1:], head(support, LABELS, query))
    assert head(support[:, :5], LABELS[:, :5], query[:, :1]).isfinite().all()


def test_queries_need_not_be_balanced(head):
    if head.name in ("relation", "feat") or head.head.uses_images:
        pytest.skip("it knows nothing before it is trained")
    head = head.head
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
    support, query = (x.bfloat16().float() for x in features(torch.arange(5)))
    with torch.autocast("cpu"):
        logits = (
            head(support, LABELS, query)
            if head.head.uses_images
            else head(support.bfloat16(), LABELS, query.bfloat16())
        )
    assert logits.dtype == torch.float32
    assert head.head.uses_images or torch.equal(logits, head(support, LABELS, query))


def test_wrong_shapes_and_labels_are_named(head):
    head = head.head
    support, query = features(torch.arange(5))
    with pytest.raises(UserError, match=r"\[1, 5, 9, 3\]"):
        head(support, LABELS, query[..., :3])
    with pytest.raises(UserError, match="Labels must be 0 to 5"):
        head(support, LABELS + 1, query)
