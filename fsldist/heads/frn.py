"""FRN: how well a class's descriptors rebuild the query's, by ridge regression."""

import torch
from torch import Tensor, nn

from fsldist.heads.base import Head, State

FIRST_SCALE = 16.0


class FRN(Head):
    """With descriptors over √channels, S those of a class and λ = e^α · rows of S / channels, a descriptor q is
    rebuilt as `e^β · q (SᵀS + λ)⁻¹ SᵀS`. A logit is minus the mean squared error, times a scale.

    Episodic training learns α, β and the scale.
    """

    paper = "Wertheimer et al. 2021", "https://arxiv.org/abs/2012.01506"
    uses_descriptors = True

    def __init__(self) -> None:
        super().__init__()
        self.alpha, self.beta, self.log_scale = (nn.Parameter(torch.zeros(())) for _ in range(3))

    def condition(self, support: Tensor, members: Tensor) -> State:
        """The error is a quadratic form in q: over channels, or over the rows of S where those are fewer."""
        episodes, _, positions, channels = support.shape
        counts = members.sum(dim=1)
        is_member, images = members.mT.byte().topk(self.known_shots or int(counts.max()), dim=2)
        gathered = support[torch.arange(episodes, device=support.device)[:, None, None], images]
        rows = (gathered * (is_member[..., None, None] / channels**0.5)).flatten(2, 3)  # Zeros pad a small class.
        ridge, gain = (counts * positions / channels * self.alpha.exp())[..., None, None], self.beta.exp()
        over_channels = channels <= rows.shape[2]
        gram = rows.mT @ rows if over_channels else rows @ rows.mT
        identity = torch.eye(gram.shape[2], dtype=gram.dtype, device=gram.device)
        # Not `cholesky_inverse`, which waits for a GPU to check its result.
        root = torch.linalg.cholesky_ex(gram + ridge * identity).L
        inverse_root = torch.linalg.solve_triangular(root, identity, upper=False)
        inverse = inverse_root.mT @ inverse_root
        hat = identity - ridge * inverse
        if over_channels:
            error = gain * hat - identity
            return {"form": error @ error}
        return {"form": gain * (gain * hat - 2 * identity) @ inverse, "rows": rows}

    def classify(self, state: State, query: Tensor) -> Tensor:
        _, _, positions, channels = query.shape
        if "rows" in state:
            by_class = zip(state["rows"].unbind(1), state["form"].unbind(1), strict=True)
            changes = torch.stack([_quadratic(query.flatten(1, 2) @ s.mT, form) for s, form in by_class], dim=2)
            errors = changes.unflatten(1, (-1, positions)).sum(dim=2) + query.square().sum(dim=(2, 3))[..., None]
        else:  # One Gram matrix a query serves every class.
            errors = (query.mT @ query).flatten(2) @ state["form"].flatten(2).mT
        return errors * (-FIRST_SCALE * self.log_scale.exp() / (positions * channels))


def _quadratic(vectors: Tensor, form: Tensor) -> Tensor:
    return (vectors @ form * vectors).sum(dim=2)
