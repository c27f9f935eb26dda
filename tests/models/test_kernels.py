"""The backbones' CPU kernels against plain torch in float64."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fsldist.models import conv_norm
from fsldist.models.architecture import Architecture
from fsldist.models.conv import Conv
from fsldist.models.conv_norm import ConvNorm, activated, fold_batch_norm
from fsldist.models.fused_norm import fused
from fsldist.models.packed_layers import pack_layers

CAPABILITY = torch.backends.cpu.get_cpu_capability()
pytestmark = pytest.mark.skipif(CAPABILITY not in ("AVX2", "AVX512"), reason="they are for x86")
LAST = torch.channels_last


@pytest.fixture(autouse=True)
def three_threads():
    """So that the shares are unequal."""
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def error_of(found, expected):
    return float(((found - expected).norm() / expected.norm()).detach())


def random_case(count, shape, dtype=torch.bfloat16):
    norms = [nn.BatchNorm2d(shape[1]) for _ in range(count)]
    for parameter in nn.ModuleList(norms).parameters():
        nn.init.normal_(parameter)
    # Few values, so that there are ties, as in an even part of a photo.
    return [(torch.randint(-2, 7, shape) / 2).to(dtype).requires_grad_() for _ in norms], norms


def plain(branches, norms, slope, pool):
    total = sum(norm(maps.double()) for norm, maps in zip(norms, branches, strict=True))
    return F.max_pool2d(F.leaky_relu(total, slope), 2) if pool else F.leaky_relu(total, slope)


@pytest.mark.parametrize(
    ("count", "pool", "dtype"), [(1, False, "float32"), (2, True, "float32"), (1, True, "bfloat16")]
)
@given(
    channels=st.sampled_from([8, 16, 40]), height=st.integers(2, 7), width=st.integers(2, 7), seed=st.integers(0, 99)
)
def test_values_gradients_and_statistics_match_float64(count, pool, dtype, channels, height, width, seed):
    torch.manual_seed(seed)
    branches, norms = random_case(count, (4, channels, height, width), getattr(torch, dtype))
    rounding = 2**-8 if dtype == "bfloat16" else 1e-5
    exact_norms = [copy.deepcopy(norm).double() for norm in norms]
    found, expected = fused(branches, norms, 0.1, pool), plain(branches, exact_norms, 0.1, pool)
    torch.testing.assert_close(found.double(), expected, rtol=rounding, atol=1e-5)
    pull = torch.randn_like(found)
    gradients = [
        [
            each.double()
            for each in torch.autograd.grad(out, [*branches, *nn.ModuleList(its).parameters()], pull.to(out))
        ]
        for out, its in ((found, norms), (expected, exact_norms))
    ]
    torch.testing.assert_close(*gradients, rtol=2 * rounding, atol=1e-4)
    for norm, exact in zip(norms, exact_norms, strict=True):
        torch.testing.assert_close(norm.running_mean, exact.running_mean.float())
        torch.testing.assert_close(norm.running_var, exact.running_var.float())


def test_a_gradient_has_a_gradient_and_what_is_no_number_stays_none():
    torch.manual_seed(0)
    (maps,), norms = random_case(1, (4, 8, 4, 4))
    pull, second = torch.randn(4, 8, 2, 2), []
    for function, its_norms in ((fused, norms), (plain, [copy.deepcopy(norms[0]).double()])):
        out = function([maps], its_norms, 0.1, True)
        (first,) = torch.autograd.grad(out, maps, pull.to(out), create_graph=True)
        second += torch.autograd.grad(first.float().square().sum(), its_norms[0].weight)
    torch.testing.assert_close(second[0].double(), second[1], rtol=0.03, atol=0)
    maps.data[0, 1, 1, 1] = torch.nan
    assert fused([maps], norms, 0.1, True).isnan().all(dim=(0, 2, 3)).tolist() == [False, True, *[False] * 6]


def test_a_large_mean_leaves_the_variance_its_digits():
    torch.manual_seed(0)
    maps, norm = 1000 + torch.randn(4, 8, 30, 30), nn.BatchNorm2d(8, momentum=1)
    fused([maps], [norm], 0.1, False)
    torch.testing.assert_close(norm.running_var, maps.double().var(dim=(0, 2, 3)).float(), rtol=1e-4, atol=0)


def convolved(conv, maps, pull, create_graph=False):
    out = conv(maps)
    return out, *torch.autograd.grad(out, (maps, conv.weight), pull, create_graph=create_graph)


@given(
    channels=st.tuples(*[st.sampled_from([16, 24, 40])] * 2),
    sides=st.tuples(*[st.integers(3, 13)] * 2),
    images=st.integers(48, 61),
)
def test_winograd_and_its_gradients_match_float64(channels, sides, images):
    torch.manual_seed(images)
    conv, maps = Conv(*channels, 3), torch.randn(images, channels[0], *sides).contiguous(memory_format=LAST)
    pull = torch.randn(images, channels[1], *sides)
    found = convolved(conv, maps.requires_grad_(), pull)
    assert "_OnKernels" in found[0].grad_fn.name()
    for ours, exact in zip(found, convolved(conv.double(), maps.double(), pull.double()), strict=True):
        assert error_of(ours, exact) < 2e-5


@given(outputs=st.sampled_from([16, 48]), height=st.integers(1, 5), width=st.integers(12, 26), images=st.integers(1, 5))
def test_the_first_convolution_and_its_gradient_match_float64(outputs, height, width, images):
    torch.manual_seed(width)
    conv, pixels = Conv(3, outputs, 3), torch.randn(images, height, width, 3).permute(0, 3, 1, 2)
    pull, results = torch.randn(images, outputs, height, width), []
    for dtype in (torch.float32, torch.float64):
        out = conv.to(dtype)(pixels.to(dtype))
        results.append((out, *torch.autograd.grad(out, conv.weight, pull.to(dtype))))
    assert "_OnKernels" in results[0][0].grad_fn.name()
    assert max(map(error_of, *results)) < 1e-6


def first_block_case(outputs, images, height, width):
    layer = ConvNorm(3, outputs, 3)
    for parameter in layer.norm.parameters():
        nn.init.normal_(parameter)
    return layer, copy.deepcopy(layer).double(), (1 + torch.randn(images, height, width, 3)).permute(0, 3, 1, 2)


@pytest.mark.parametrize("bf16", [False, True])
@given(outputs=st.sampled_from([32, 48]), height=st.integers(2, 7), width=st.integers(12, 27), images=st.integers(1, 5))
def test_a_pooled_first_block_matches_float64(bf16, outputs, height, width, images):
    torch.manual_seed(width)
    layer, exact, pixels = first_block_case(outputs, images, height, width)
    with torch.autocast("cpu", enabled=bf16):
        found = activated([(layer, pixels)], 0.2, pool=True)
    expected, pull = F.max_pool2d(F.leaky_relu(exact(pixels.double()), 0.2), 2), torch.randn_like(found)
    assert "_Pooled" in found.grad_fn.name() and (found.dtype == torch.bfloat16) == bf16
    assert error_of(found, expected) < (2**-8 if bf16 else 1e-5)
    found.backward(pull)
    expected.backward(pull.double())
    for ours, its in zip(layer.parameters(), exact.parameters(), strict=True):
        assert error_of(ours.grad, its.grad) < 1e-5
    for name in ("running_mean", "running_var"):
        assert error_of(getattr(layer.norm, name), getattr(exact.norm, name)) < 1e-5


def test_a_first_blocks_gradient_has_a_gradient():
    torch.manual_seed(0)
    *layers, pixels = first_block_case(32, 4, 6, 12)
    found = []
    for layer in layers:
        out = activated([(layer, pixels.to(layer.conv.weight.dtype))], 0.2, pool=True)
        first = torch.autograd.grad(out.square().sum(), list(layer.parameters()), create_graph=True)
        found += torch.autograd.grad(sum(each.square().sum() for each in first), layer.conv.weight)
    assert error_of(*found) < 1e-4


def test_a_first_block_keeps_the_variance_of_an_edge_filter_on_faint_bright_images():
    torch.manual_seed(0)
    layer, exact, pixels = first_block_case(32, 4, 84, 84)
    for each in (layer, exact):
        each.norm.momentum = 1
        each.conv.weight.data -= each.conv.weight.data.mean(dim=(2, 3), keepdim=True)
        activated([(each, (2 + pixels / 100).to(each.conv.weight.dtype))], 0.2, pool=True)
    torch.testing.assert_close(layer.norm.running_var.double(), exact.norm.running_var, rtol=2e-3, atol=0)


def test_winograds_gradient_has_a_gradient():
    torch.manual_seed(0)
    conv, maps, found = Conv(16, 16, 3), torch.randn(48, 16, 4, 4).contiguous(memory_format=LAST), []
    for dtype in (torch.float32, torch.float64):
        _, to_maps, to_weight = convolved(conv.to(dtype), maps.to(dtype).requires_grad_(), maps.to(dtype), True)
        found += torch.autograd.grad((to_maps * maps).sum() * to_weight.square().sum(), conv.weight)
    assert error_of(*found) < 2e-5


@pytest.mark.parametrize(("backbone", "layers"), [("conv4", 3), ("resnet12", 12), ("quick-resnet", 10)])
def test_a_backbone_on_the_kernels_matches_float64(backbone, layers, monkeypatch):
    torch.manual_seed(0)
    network, used = Architecture(backbone, 0.5).build().to(memory_format=LAST), []
    images, exact = torch.randn(6, 3, 26, 26).contiguous(memory_format=LAST), copy.deepcopy(network).double()
    monkeypatch.setattr(conv_norm, "fused", lambda *arguments: used.append(1) or fused(*arguments))
    assert error_of(network(images), exact(images.double())) < 1e-4
    assert len(used) == layers

    plain_layout = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    plain_layout(images.contiguous())  # The benchmarks' baselines rely on this to get torch's own kernels.
    without_statistics = torch.func.replace_all_batch_norm_modules_(copy.deepcopy(network))
    assert torch.func.grad(lambda x: without_statistics(x).square().sum())(images).any()
    assert len(used) == layers

    fold_batch_norm(network.eval())
    pack_layers(network.requires_grad_(False))
    assert error_of(network(images), exact.eval()(images.double())) < 1e-4
    assert any(layer.frozen for layer in network.modules() if isinstance(layer, Conv))
