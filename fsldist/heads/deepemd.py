"""DeepEMD: a query's descriptors are matched to a class's by optimal transport, here by Sinkhorn's approximation."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.heads.base import Head, State, as_maps, class_means, length, positive, side_of, unit

LEAST_WEIGHT = 1e-3
LEAST_BLUR = 0.025
"""Below it, the kernel of opposite descriptors is too small for fp32."""
TILE_ELEMENTS = 1 << 18


class DeepEMD(Head):
    """Logits are `scale · Σ cos(uᵢ, vⱼ) · flowᵢⱼ`, for the flow with the least cost `1 − cos`.

    It takes `max(uᵢ · mean(v), 0)` from uᵢ, and likewise gives to vⱼ. A class is its mean map, and maps are averaged
    down to `grid` × `grid`. The flow is found in `iterations` steps, with the entropy's weight `blur`.
    """

    paper = "Zhang et al. 2020", "https://arxiv.org/abs/2003.06777"
    uses_descriptors = True

    def __init__(self, scale: float = 12.5, grid: int = 5, blur: float = 0.05, iterations: int = 20) -> None:
        super().__init__()
        positive(scale=scale, grid=grid, blur=blur, iterations=iterations)
        if blur < LEAST_BLUR:
            raise UserError(f"blur must be at least {LEAST_BLUR}, not {blur}.")
        self.scale, self.grid, self.blur, self.iterations = scale, grid, blur, iterations

    def check_shots(self, shots: int, positions: int) -> None:
        if positions > self.grid**2:
            side_of(positions)

    def condition(self, support: Tensor, members: Tensor) -> State:
        v = self._on_grid(class_means(support.flatten(2), members).unflatten(2, support.shape[2:]))
        return {"descriptors": v, "means": v.mean(dim=2), "directions": unit(v - v.mean(dim=3, keepdim=True))}

    def classify(self, state: State, query: Tensor) -> Tensor:
        tiles = [self._on_grid(query)]
        if not torch.compiler.is_exporting():
            episodes, ways, positions, _ = state["descriptors"].shape
            budget = TILE_ELEMENTS * (256 if query.is_cuda else 1)
            tiles = list(tiles[0].split(max(1, budget // (episodes * ways * positions**2)), dim=1))
        return torch.cat([self._scores(state, tile) for tile in tiles], dim=1)

    def _scores(self, state: State, u: Tensor) -> Tensor:
        centred = u - u.mean(dim=3, keepdim=True)
        cosines = torch.einsum("eqic,ewjc->eqiwj", centred, state["directions"]) / length(centred)[..., None]
        # Pairs of a query q and a class w come last, so that each step of the iteration runs along long rows.
        cosines = torch.einsum("eqiwj->ijewq", cosines).contiguous()
        with torch.no_grad():  # As in the authors' training, the flow is a constant.
            supply = _shares(torch.einsum("ewc,eqic->iewq", state["means"], u))[:, None]
            demand = _shares(torch.einsum("ewjc,eqc->jewq", state["descriptors"], u.mean(dim=2)))[None]
            kernel, columns = ((cosines - 1) / self.blur).exp(), demand
            for _ in range(self.iterations):
                rows = supply / (kernel * columns).sum(dim=1, keepdim=True)
                columns = demand / (kernel * rows).sum(dim=0, keepdim=True)
            flow = kernel * rows * columns
        return self.scale * (cosines * flow).sum(dim=(0, 1)).mT

    def _on_grid(self, images: Tensor) -> Tensor:
        if images.shape[2] <= self.grid**2:
            return images
        return F.adaptive_avg_pool2d(as_maps(images), self.grid).flatten(2).mT.unflatten(0, images.shape[:2])


def _shares(products: Tensor) -> Tensor:
    weights = products.contiguous().relu() + LEAST_WEIGHT
    return weights / weights.sum(dim=0)
