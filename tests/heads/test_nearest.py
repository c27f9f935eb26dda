"""WATF and DN4 against the float64 loops, through each kernel."""

import sys
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fsldist.common.errors import UserError
from fsldist.heads import DN4, WATF
from fsldist.heads.nearest import choice, plain
from tests import reference

KERNELS = ["numba float64", "numba", "plain", "triton interpreter", pytest.param("triton", marks=pytest.mark.gpu)]


def run(kernel, head, support, labels, query, upstream=None):
    """Logits and gradients, in float64 on the CPU."""
    device, dtype = "cuda" if kernel == "triton" else "cpu", torch.float64 if "64" in kernel else torch.float32
    kernels = (lambda *_: plain) if kernel == "plain" else choice.kernels
    if "interpreter" in kernel:
        if torch.cuda.is_available():
            pytest.skip("Triton runs on the GPU itself")
        cuda = pytest.importorskip("fsldist.heads.nearest.cuda")
        kernels = lambda *_: cuda  # noqa: E731
    inputs = [x.detach().to(device, dtype).requires_grad_() for x in (support, query)]
    with mock.patch.object(choice, "kernels", kernels):
        logits = head(inputs[0], torch.tensor(labels, device=device), inputs[1])
        gradients = torch.autograd.grad(
            logits, inputs, torch.ones_like(logits) if upstream is None else upstream.to(logits)
        )
    return [x.detach().cpu().double() for x in (logits, *gradients)]


def compare(kernel, head, support, labels, query, gradients=True):
    support, query = (x.float().double().requires_grad_() for x in (support, query))
    expected = []
    for episode in zip(support, labels, query, strict=True):
        kept = reference.watf_filter(*episode, head.k, head.transductive) if isinstance(head, WATF) else None
        expected.append(reference.nearest_logits(*episode, head.k, kept, head.temperature))
    logits = torch.stack(expected)
    upstream = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)).double()
    expected = [logits.detach(), *torch.autograd.grad(logits, (support, query), upstream)]
    actual = run(kernel, head, support, labels, query, upstream)
    assert all(x.isfinite().all() for x in actual)
    tolerance = 1e-10 if "64" in kernel else 2e-4
    count = 3 if gradients else 1
    torch.testing.assert_close(actual[:count], expected[:count], rtol=tolerance, atol=tolerance)
    return actual[0]


@pytest.mark.parametrize("kernel", KERNELS)
@settings(max_examples=15)
@given(st.data())
def test_scores_and_gradients_match_the_equations(kernel, data):
    counts = data.draw(st.lists(st.integers(1, 3), min_size=2, max_size=3))
    episodes, queries, positions = (data.draw(st.integers(1, most)) for most in (2, 3, 7))
    positions += positions == 2  # Of two weights, the lesser is exactly on the threshold.
    channels = data.draw(st.sampled_from([2, 5, 17, 64, 70]))
    k = data.draw(st.integers(1, min(7, min(counts) * positions)))
    temperature = data.draw(st.sampled_from([None, 0.1]))
    head = data.draw(st.sampled_from([WATF(k, temperature), WATF(k, temperature, False), DN4(k, temperature)]))
    labels = [
        data.draw(st.permutations([n for n, count in enumerate(counts) for _ in range(count)])) for _ in range(episodes)
    ]
    torch.manual_seed(data.draw(st.integers(0, 1000)))
    support, query = (torch.randn(episodes, images, positions, channels) for images in (sum(counts), queries))
    compare(kernel, head, support, labels, query)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("head", [WATF(), DN4()], ids=["watf", "dn4"])
class TestEdges:
    def test_constant_images_keep_every_descriptor(self, kernel, head):
        torch.manual_seed(0)
        support, query = (torch.randn(1, images, 1, 8).expand(-1, -1, 7, -1) for images in (2, 3))
        # Among equal neighbours any may be chosen, so only the scores are defined.
        compare(kernel, head, support, [[0, 1]], query, gradients=False)

    def test_zero_descriptors_have_cosine_zero(self, kernel, head):
        torch.manual_seed(1)
        support, query = torch.randn(1, 2, 5, 4), torch.randn(1, 2, 5, 4)
        support[0, 0, 1] = 0
        compare(kernel, head, support, [[0, 1]], query)
        query[0, 0, 2] = query[0, 1] = 0
        assert not compare(kernel, head, support, [[0, 1]], query, gradients=False)[0, 1].any()

    def test_a_dropped_descriptor_does_not_beat_a_negative_cosine(self, kernel, head):
        torch.manual_seed(2)
        assert (compare(kernel, head, torch.rand(1, 4, 6, 5), [[0, 1, 1, 0]], -torch.rand(1, 2, 6, 5)) < 0).all()

    def test_a_class_with_just_k_descriptors_keeps_them_and_one_with_fewer_is_an_error(self, kernel, head):
        torch.manual_seed(3)
        compare(kernel, head, torch.randn(1, 3, 3, 4), [[0, 1, 2]], torch.randn(1, 2, 3, 4))
        with pytest.raises(UserError, match=r"Class 1 has 2 descriptors.*fewer than k = 3"):
            run(kernel, head, torch.randn(1, 3, 2, 4), [[0, 1, 0]], torch.randn(1, 2, 2, 4))


@pytest.mark.parametrize("kernel", KERNELS)
def test_many_tiles_of_rows_and_channels_match_the_whole_tensor(kernel):
    torch.manual_seed(0)
    support, query = (torch.randn(2, images, 50, 130).double().requires_grad_() for images in (6, 3))
    labels = [[0, 0, 0, 1, 1, 1]] * 2
    head = WATF(k=5)
    selection = head.explain(support, torch.tensor(labels), query).selection
    cosines = torch.cosine_similarity(query[:, :, :, None, None], support.view(2, 1, 1, 2, 150, 130), dim=-1)
    cosines = cosines.masked_fill(~selection.support_kept.view(2, 1, 1, 2, 150), -torch.inf)
    logits = (cosines.topk(5).values.sum(dim=4) * selection.query_kept[..., None]).sum(dim=2)
    expected = [logits.detach(), *torch.autograd.grad(logits.sum(), (support, query))]
    torch.testing.assert_close(run(kernel, head, support, labels, query), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("tile", [1, 3, 100])
def test_the_tile_size_changes_nothing(tile, device):
    torch.manual_seed(0)
    episode = (
        torch.randn(2, 8, 30, 16).to(device),
        (torch.arange(8).expand(2, 8) % 4).to(device),
        torch.randn(2, 7, 30, 16).to(device),
    )
    torch.testing.assert_close(WATF(tile=tile)(*episode), WATF()(*episode), rtol=1e-6, atol=0)


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="measures host memory through /proc")
def test_100_way_5_shot_at_84_pixels_stays_within_a_fixed_budget():
    from benchmarks.measuring import peak_megabytes

    torch.manual_seed(0)
    support, labels = torch.randn(1, 500, 441, 64), torch.arange(100).repeat_interleave(5)[None]
    logits = []
    # The whole similarity tensor would have 39 GB.
    assert peak_megabytes(lambda: logits.append(WATF()(support, labels, support[:, ::5]))) < 1000
    assert torch.equal(logits[0].argmax(dim=2)[0], torch.arange(100))


def test_the_operations_declare_their_shapes_and_gradients_to_the_compiler():
    query, support = (torch.randn(2, rows, 4, requires_grad=True) for rows in (5, 8))
    bounds = torch.tensor([[0, 3, 7]] * 2)
    torch.library.opcheck(torch.ops.fsldist.nearest_search, (query, torch.rand(2, 5) < 0.7, support, bounds, 2, True))
