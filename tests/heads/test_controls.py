"""The control heads against float64 loops, and against EasyFSL."""

import pytest
import torch
from easyfsl import methods
from hypothesis import given
from hypothesis import strategies as st

from fsldist.heads import FRN, TIM, Prototypes, SimpleShot
from fsldist.heads.frn import FIRST_SCALE
from tests import reference

COUNTS = st.lists(st.integers(1, 4), min_size=2, max_size=4)


def episodes(counts, positions, channels, seed, queries=4):
    """Two of them, whose labels come in different orders."""
    generator = torch.Generator().manual_seed(seed)
    ordered = torch.repeat_interleave(torch.tensor(counts))
    labels = torch.stack([ordered[torch.randperm(len(ordered), generator=generator)] for _ in range(2)])
    support, query = (
        0.5 + torch.randn(2, n, positions, channels, generator=generator) for n in (len(ordered), queries)
    )
    return support.double().requires_grad_(), labels, query.double().requires_grad_()


def assert_same_with_gradients(head, loop, support, labels, query):
    expected = torch.stack([loop(s, y.tolist(), q) for s, y, q in zip(support, labels, query, strict=True)])
    logits, upstream = head(support, labels, query), torch.linspace(-1, 2, expected.numel()).view_as(expected)
    ours, theirs = ([x, *torch.autograd.grad((x * upstream).sum(), (support, query))] for x in (logits, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6)


@given(COUNTS, st.sampled_from([1, 3]), st.sampled_from([1.0, 0.1]), st.integers(0, 1000))
def test_prototypes_match_float64(counts, positions, scale, seed):
    def expected(*episode):
        return scale * reference.prototype_logits(*episode)

    assert_same_with_gradients(Prototypes(first_scale=scale), expected, *episodes(counts, positions, 5, seed))


@given(COUNTS, st.sampled_from([(1, 20), (4, 3), (3, 7), (2, 30)]), st.integers(0, 1000))
def test_frn_matches_float64_over_channels_and_over_rows(counts, shape, seed):
    head = FRN()
    head.load_state_dict({"alpha": torch.tensor(-0.5), "beta": torch.tensor(0.25), "log_scale": torch.tensor(0.0)})
    loop = lambda *episode: reference.frn_logits(*episode, -0.5, 0.25, FIRST_SCALE)  # noqa: E731
    assert_same_with_gradients(head, loop, *episodes(counts, *shape, seed))


@given(COUNTS, st.sampled_from([(1, 1, 0.1), (0.1, 1, 1), (1, 0, 0)]), st.integers(0, 1000))
def test_tim_matches_autograd_and_adam(counts, weights, seed):
    support, labels, query = (x.detach() for x in episodes(counts, 2, 6, seed, queries=9))
    expected = [
        reference.tim_logits(s, y.tolist(), q, 8, 0.02, 7, weights)
        for s, y, q in zip(support, labels, query, strict=True)
    ]
    torch.testing.assert_close(TIM(8, 0.02, 7, *weights)(support, labels, query), torch.stack(expected))


@pytest.mark.parametrize("shots", [1, 5])
@pytest.mark.parametrize("name", ["prototypes", "simpleshot", "tim"])
def test_logits_agree_with_easyfsl(name, shots):
    support, labels, query = (x.detach() for x in episodes([shots] * 5, 1, 64, 0, queries=75))
    support, query, centre = support.float(), query.float(), torch.full((64,), 0.5)
    ours, theirs = {
        "prototypes": lambda: (-(-Prototypes()(support, labels, query)).sqrt(), methods.PrototypicalNetworks()),
        "simpleshot": lambda: (
            SimpleShot()(support - centre, labels, query - centre),
            methods.SimpleShot(feature_centering=centre, feature_normalization=2),
        ),
        "tim": lambda: (
            TIM(50, 1e-4, 10, 1, 1, 0.1)(support, labels, query) / 10,
            methods.TIM(feature_normalization=2),
        ),
    }[name]()
    for logits, images, of_images, queries in zip(ours, support, labels, query, strict=True):
        theirs.process_support_set(images[:, 0], of_images)
        torch.testing.assert_close(logits, theirs(queries[:, 0]), atol=1e-4, rtol=1e-4)
