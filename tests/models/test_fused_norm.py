"""The fused CPU kernels against plain torch in float64."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fsldist.models import conv_norm, fused_norm
from fsldist.models.architecture import Architecture
from fsldist.models.fused_norm import fused

pytestmark = pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="they need AVX-512")


def random_case(count, shape):
    norms = [nn.BatchNorm2d(shape[1]) for _ in range(count)]
    for parameter in nn.ModuleList(norms).parameters():
        nn.init.normal_(parameter)
    # Few values, so that there are ties, as in an even part of a photo.
    return [(torch.randint(-2, 7, shape) / 2).bfloat16().requires_grad_() for _ in norms], norms


def plain(branches, norms, slope, pool):
    total = sum(norm(maps.double()) for norm, maps in zip(norms, branches, strict=True))
    return F.max_pool2d(F.leaky_relu(total, slope), 2) if pool else F.leaky_relu(total, slope)


@given(
    st.integers(1, 2),
    st.sampled_from([1, 5, 16, 40]),
    st.integers(2, 7),
    st.integers(2, 7),
    st.booleans(),
    st.integers(0, 99),
)
def test_values_gradients_and_statistics_match_float64(count, channels, height, width, pool, seed):
    torch.manual_seed(seed)
    branches, norms = random_case(count, (3, channels, height, width))
    exact_norms = [copy.deepcopy(norm).double() for norm in norms]
    found, expected = fused(branches, norms, 0.1, pool), plain(branches, exact_norms, 0.1, pool)
    torch.testing.assert_close(found.double(), expected, rtol=2**-8, atol=1e-5)
    pull = torch.randn_like(found)
    gradients = [
        [
            each.double()
            for each in torch.autograd.grad(out, [*branches, *nn.ModuleList(its).parameters()], pull.to(out))
        ]
        for out, its in ((found, norms), (expected, exact_norms))
    ]
    torch.testing.assert_close(*gradients, rtol=2**-7, atol=1e-4)
    for norm, exact in zip(norms, exact_norms, strict=True):
        torch.testing.assert_close(norm.running_mean, exact.running_mean.float())
        torch.testing.assert_close(norm.running_var, exact.running_var.float())


def test_a_gradient_has_a_gradient_and_what_is_no_number_stays_none():
    torch.manual_seed(0)
    (maps,), norms = random_case(1, (4, 3, 4, 4))
    pull, second = torch.randn(4, 3, 2, 2), []
    for function, its_norms in ((fused, norms), (plain, [copy.deepcopy(norms[0]).double()])):
        out = function([maps], its_norms, 0.1, True)
        (first,) = torch.autograd.grad(out, maps, pull.to(out), create_graph=True)
        second += torch.autograd.grad(first.float().square().sum(), its_norms[0].weight)
    torch.testing.assert_close(second[0].double(), second[1], rtol=0.03, atol=0)
    maps.data[0, 1, 1, 1] = torch.nan
    assert fused([maps], norms, 0.1, True).isnan().all(dim=(0, 2, 3)).tolist() == [False, True, False]


@pytest.mark.parametrize(("backbone", "calls"), [("conv4", 4), ("resnet12", 12), ("quick-resnet", 10)])
def test_a_backbone_uses_them_only_to_train_in_bf16(backbone, calls, monkeypatch):
    network, images, used = Architecture(backbone, 0.1).build(), torch.randn(4, 3, 17, 17), []
    monkeypatch.setattr(fused_norm, "MOST_THREADS", 999)
    monkeypatch.setattr(conv_norm, "fused", lambda *arguments: used.append(1) or fused(*arguments))
    expected = network(images)
    with torch.autocast("cpu"):
        assert (network(images) - expected).norm() < 0.05 * expected.norm()
        network.eval()(images)
    assert len(used) == calls

    torch.func.replace_all_batch_norm_modules_(network.train())
    with torch.autocast("cpu"):
        assert torch.func.grad(lambda x: network(x).float().square().sum())(images).any()
    assert len(used) == calls
