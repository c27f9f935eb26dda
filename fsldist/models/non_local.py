"""The non-local block (Wang et al. 2018), which lets each position see the whole image."""

import torch.nn.functional as F
from torch import Tensor, nn

from fsldist.models.conv_norm import ConvNorm


class NonLocal(nn.Module):
    """z = x + BN(W · softmax(θ(x) φ(x)ᵀ / √d) g(x)), with d = channels / 2."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.theta_phi_g = nn.Conv2d(channels, 3 * (channels // 2), 1)
        self.out = ConvNorm(channels // 2, channels, 1)
        nn.init.zeros_(self.out.norm.weight)  # The block starts as the identity.

    def forward(self, maps: Tensor) -> Tensor:
        positions = self.theta_phi_g(maps).flatten(2).mT[:, None]
        attended = F.scaled_dot_product_attention(*positions.chunk(3, dim=-1))
        return maps + self.out(attended[:, 0].mT.unflatten(2, maps.shape[2:]))
