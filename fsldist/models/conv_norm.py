"""A convolution with BatchNorm, which folds into one layer for inference."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from fsldist.models import first_block
from fsldist.models.conv import Conv
from fsldist.models.fused_norm import can_fuse, fused, is_training_as_built, pooled_and_rectified


class ConvNorm(nn.Sequential):
    conv: nn.Conv2d
    norm: nn.BatchNorm2d

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, kernel)
        self.norm = nn.BatchNorm2d(outputs)


def activated(branches: Sequence[tuple[nn.Module, Tensor]], slope: float, pool: bool = False) -> Tensor:
    """`leaky_relu(max_pool(Σ layer(maps)))`. Each layer is a ConvNorm, or what that was folded into."""
    if pool and len(branches) == 1 and (out := _as_first_block(*branches[0], slope)) is not None:
        return out
    if layers := [layer for layer, _ in branches if isinstance(layer, ConvNorm)]:
        convolved = [layer.conv(maps) for layer, (_, maps) in zip(layers, branches, strict=True)]
        if all(can_fuse(maps, layer.norm, pool) for layer, maps in zip(layers, convolved, strict=True)):
            return fused(convolved, [layer.norm for layer in layers], slope, pool)
        outputs = [layer.norm(maps) for layer, maps in zip(layers, convolved, strict=True)]
    else:
        outputs = [layer(maps) for layer, maps in branches]
    return pooled_and_rectified(outputs, slope, pool)


def _as_first_block(layer: nn.Module, maps: Tensor, slope: float) -> Tensor | None:
    """None if its kernels do not suit."""
    if isinstance(layer, ConvNorm) and first_block.suits(layer.conv, maps) and is_training_as_built(layer.norm):
        return first_block.of_training(layer.conv, layer.norm, maps, slope)
    if isinstance(layer, Conv) and layer.frozen is not None and first_block.suits(layer, maps):
        return first_block.of_folded(layer, maps, slope)
    return None


def fold_batch_norm(model: nn.Module) -> None:
    """Replaces every ConvNorm of a model in eval mode. No statistic of a batch can then reach a feature."""
    for name, child in model.named_children():
        if isinstance(child, ConvNorm):
            setattr(model, name, fuse_conv_bn_eval(child.conv, child.norm))
        else:
            fold_batch_norm(child)
