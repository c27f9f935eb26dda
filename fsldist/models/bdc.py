"""Brownian distance covariance (Xie et al. 2022): a map is pooled into the distances between its channels."""

import torch
from torch import Tensor, nn

from fsldist.models.conv_norm import ConvNorm

EPSILON = 1e-5


class BDC(nn.Module):
    """After a 1×1 convolution, `D_kl = √(eᵗ ‖x_k − x_l‖² + ε)` for channels k and l. t is learnt, from ln(1 / 2M).

    The feature is the upper triangle of D, with its rows and columns centred.
    """

    paper = "Xie et al. 2022", "https://arxiv.org/abs/2204.04567"
    upper_triangle: Tensor

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.reduction, self.log_factor = ConvNorm(inputs, channels, 1), nn.Parameter(torch.zeros(()))
        nn.init.kaiming_normal_(self.reduction.conv.weight, mode="fan_out")
        rows, columns = torch.triu_indices(channels, channels)
        self.register_buffer("upper_triangle", rows * channels + columns, persistent=False)

    def forward(self, maps: Tensor, dtype: torch.dtype) -> Tensor:
        """[images, inputs, height, width] to [images, 1, channels × (channels + 1) / 2]."""
        x = self.reduction(maps).relu().flatten(2).to(dtype)
        with torch.autocast(x.device.type, enabled=False):  # Differences of like numbers are lost in bf16.
            x = x * (self.log_factor.exp() / (2 * x.shape[2])).sqrt()
            squares = x.square().sum(dim=2, keepdim=True)
            distances = (torch.baddbmm(squares + squares.mT, x, x.mT, alpha=-2).relu() + EPSILON).sqrt()
            means = distances.mean(dim=2, keepdim=True)
            offsets = means - means.mean(dim=1, keepdim=True) / 2  # D is symmetric, so these serve rows and columns.
            centred = (distances - offsets - offsets.mT).flatten(1)
            return centred.gather(1, self.upper_triangle.expand(centred.shape[0], -1))[:, None]
