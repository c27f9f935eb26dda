"""What every head takes and returns."""

import torch
from torch import Tensor, nn

from fsldist.common.errors import UserError


def unit(vectors: Tensor) -> Tensor:
    """Unit length along the last axis. A zero vector stays zero, with a finite gradient."""
    length = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return vectors / torch.where(length > 0, length, 1)


class Head(nn.Module):
    transductive = False
    """Whether a query's logits depend on the other queries of its episode."""

    def forward(self, support: Tensor, labels: Tensor, query: Tensor, ways: int | None = None) -> Tensor:
        """Logits [episodes, queries, ways], in fp32 or better.

        support: [episodes, support images, positions, channels]; labels: [episodes, support images],
        from 0, in any order and with any count a class; query: [episodes, queries, positions, channels].
        Giving `ways` spares a wait for the device, and with it the check of the labels.
        """
        if not (
            support.ndim == query.ndim == 4
            and labels.shape == support.shape[:2]
            and (query.shape[0], query.shape[3]) == (support.shape[0], support.shape[3])
        ):
            raise UserError(
                "A head takes support [E, S, M, C], labels [E, S] and query [E, Q, M, C], not "
                f"{list(support.shape)}, {list(labels.shape)} and {list(query.shape)}."
            )
        members = labels[..., None] == torch.arange(ways or int(labels.max()) + 1, device=labels.device)
        if ways is None or labels.device.type == "cpu":
            self.check(members, support.shape[2])
        dtype = torch.promote_types(support.dtype, torch.float32)
        with torch.autocast(support.device.type, enabled=False):
            return self.logits(support.to(dtype), members, query.to(dtype))

    def check(self, members: Tensor, positions: int) -> None:
        if not (members.any(dim=1).all() and members.any(dim=2).all()):
            raise UserError(
                f"Labels must be 0 to {members.shape[2] - 1}, each with a support image in every episode."
            )

    def logits(self, support: Tensor, members: Tensor, query: Tensor) -> Tensor:
        """members: [episodes, support images, ways], true where an image belongs to a class."""
        raise NotImplementedError
