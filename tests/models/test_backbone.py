import copy

import pytest
import torch
import torch.nn.functional as F

from fsldist.models.architecture import Architecture, build_backbones
from fsldist.models.backbone import descriptors
from fsldist.models.conv_norm import fold_batch_norm
from fsldist.models.four_blocks import NonLocal, drop_blocks
from fsldist.training.meter import forward_flops


def shaken(model):
    torch.manual_seed(0)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                tensor.data.uniform_(0.5, 1.5)
    return model.double().eval()


@pytest.mark.parametrize(
    ("architecture", "shape"),
    [
        (Architecture("conv4", pooled_blocks=2), (441, 64)),
        (Architecture("resnet12", pooled_blocks=4), (25, 640)),
        (Architecture("resnet12", nonlocal_after=(3,)), (100, 640)),
    ],
)
def test_descriptors_at_84_pixels_are_the_papers(architecture, shape):
    with torch.device("meta"):
        assert descriptors(architecture.build()(torch.empty(2, 3, 84, 84))).shape == (2, *shape)
    assert architecture.shape(84) == shape


def test_resnet12_has_its_known_cost():
    backbones = build_backbones({"one": Architecture("resnet12")})
    assert forward_flops(backbones, 32) == pytest.approx(1.05e9, rel=0.01)
    assert forward_flops(backbones, 84) == pytest.approx(7.0e9, rel=0.01)


def test_pooling_before_the_activation_equals_the_usual_order():
    model, maps = shaken(Architecture("resnet12", 0.1).build()), torch.randn(2, 3, 16, 16).double()
    ours = model(maps)
    for number, block in enumerate(model.blocks):
        inner = F.leaky_relu(block.second(F.leaky_relu(block.first(maps), 0.1)), 0.1)
        maps = F.leaky_relu(block.third(inner) + block.shortcut(maps), 0.1)
        maps = F.max_pool2d(maps, 2) if number < 3 else maps
    torch.testing.assert_close(ours, maps)


def test_the_non_local_block_starts_as_the_identity_and_follows_its_equation():
    maps = torch.randn(1, 6, 2, 3).double()
    torch.testing.assert_close(NonLocal(6).double()(maps), maps)
    block = shaken(NonLocal(6))
    theta, phi, g = block.theta_phi_g(maps)[0].flatten(1).split(3)
    attended = [sum(w * g[:, j] for j, w in enumerate((theta[:, i] @ phi / 3**0.5).softmax(0))) for i in range(6)]
    torch.testing.assert_close(block(maps), maps + block.out(torch.stack(attended, 1).view(1, 3, 2, 3)))


@pytest.mark.parametrize(
    "architecture", [Architecture("conv4", 0.2), Architecture("resnet12", 0.1, 3, (2, 3), 0.1, 0.1)]
)
def test_folding_batch_norm_changes_no_output(architecture):
    model, images = shaken(architecture.build()), torch.randn(2, 3, 16, 16).double()
    fold_batch_norm(folded := copy.deepcopy(model))
    assert not list(folded.buffers())
    torch.testing.assert_close(folded(images), model(images))


def test_dropblock_drops_squares_at_about_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = drop_blocks(torch.ones(20, 50, 10, 10), 0.1, 2)
    zeros = (dropped == 0).float()
    assert zeros.mean() == pytest.approx(0.1, abs=0.015)
    assert dropped.mean() == pytest.approx(1, abs=1e-4)
    whole_squares = (F.avg_pool2d(zeros, 2, stride=1) == 1).float()
    assert torch.equal(F.max_pool2d(F.pad(whole_squares, [1] * 4), 2, stride=1), zeros)


@pytest.mark.parametrize(("pools", "side"), [(3, 4), (4, 2)])
def test_the_quick_resnet_is_as_the_manual_draws_it(pools, side):
    architecture = Architecture("quick-resnet", 0.25, pools)
    model, maps = shaken(architecture.build()), torch.randn(2, 3, 33, 33).double()
    ours = model(maps)
    for number, block in enumerate(model.blocks, start=1):
        maps = F.leaky_relu(block.first(maps), 0.1)
        maps = F.max_pool2d(maps, 2) if number > 1 or pools == 4 else maps
        if number == 2:
            maps = maps + F.leaky_relu(block.residual[0](maps), 0.1)
        if number >= 3:
            maps = maps + F.leaky_relu(block.residual[1](F.leaky_relu(block.residual[0](maps), 0.1)), 0.1)
    torch.testing.assert_close(ours, torch.cat([maps, F.leaky_relu(model.blocks[3].widening(maps), 0.1)], dim=1))
    assert ours.shape[1:] == (208, side, side) and architecture.shape(33) == (side**2, 208)
    assert architecture.spared_features == maps.shape[1] == 48
