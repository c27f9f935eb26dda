"""A convolution with BatchNorm, which folds into one layer for inference."""

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


class ConvNorm(nn.Sequential):
    conv: nn.Conv2d
    norm: nn.BatchNorm2d

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)


def fold_batch_norm(model: nn.Module) -> None:
    """Replaces every ConvNorm of a model in eval mode. No statistic of a batch can then reach a feature."""
    for name, child in model.named_children():
        if isinstance(child, ConvNorm):
            setattr(model, name, fuse_conv_bn_eval(child.conv, child.norm))
        else:
            fold_batch_norm(child)
