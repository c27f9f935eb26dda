"""The heads that learn, for one episode, as plain torch has them. Each takes support, labels and query."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from benchmarks.plain_heads import means_of


class Matching(nn.Module):
    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        attention = (10 * F.normalize(query) @ F.normalize(support).T).softmax(dim=1)
        return (attention @ F.one_hot(labels).float()).log()


class MetaBaseline(nn.Module):
    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        return 10 * F.normalize(query) @ F.normalize(means_of(support, labels)).T


class R2D2(nn.Module):
    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        system = support @ support.T + 50 * torch.eye(len(support), device=support.device)
        return 10 * query @ (support.T @ torch.linalg.solve(system, F.one_hot(labels).float()))


class MAML(nn.Module):
    """With a linear layer for the whole network, it is ANIL."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    @torch.enable_grad()
    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        theta: dict[str, Tensor] = dict(self.network.named_parameters())
        for _ in range(5 if self.training else 10):
            loss = F.cross_entropy(functional_call(self.network, theta, support), labels)
            gradients = torch.autograd.grad(loss, list(theta.values()), create_graph=self.training)
            theta = {name: theta[name] - 0.01 * each for name, each in zip(theta, gradients, strict=True)}
        return functional_call(self.network, theta, query)


class FEAT(nn.Module):
    def __init__(self, channels: int) -> None:
        from easyfsl.modules import MultiHeadAttention

        super().__init__()
        self.attention = MultiHeadAttention(1, channels, channels, channels, 0.5)

    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        means = means_of(support, labels)[None]
        return -torch.cdist(query, self.attention(means, means, means)[0][0]).square() / 64


class Relation(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        blocks = [(nn.Conv2d(n, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)) for n in (2 * channels, 64)]
        self.layers = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(576, 8), nn.ReLU(), nn.Linear(8, 1))

    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        means = means_of(support.flatten(1), labels).view(-1, *support.shape[1:])
        pairs = torch.cat(torch.broadcast_tensors(means[None], query[:, None]), dim=2)
        return self.layers(pairs.flatten(0, 1)).view(len(query), -1)


class DeepEMD(nn.Module):
    """With Sinkhorn's iterations for all pairs at once, which is many times as fast as its authors' loop."""

    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        means = means_of(support.flatten(1), labels).view(-1, *support.shape[1:])
        u, v = (F.adaptive_avg_pool2d(maps, 5).flatten(2).mT for maps in (query, means))
        directions = (F.normalize(x - x.mean(dim=2, keepdim=True), dim=2) for x in (u, v))
        cosines = torch.einsum("qic,wjc->qwij", *directions)
        with torch.no_grad():
            supply = F.normalize(torch.einsum("qic,wc->qwi", u, v.mean(dim=1)).relu() + 1e-3, 1, dim=2)[..., None]
            demand = F.normalize(torch.einsum("wjc,qc->qwj", v, u.mean(dim=1)).relu() + 1e-3, 1, dim=2)[..., None]
            kernel, columns = ((cosines - 1) / 0.05).exp().contiguous(), demand
            for _ in range(20):
                rows = supply / (kernel @ columns)
                columns = demand / (kernel.mT @ rows)
        return 12.5 * (cosines * kernel * rows * columns.mT).sum(dim=(2, 3))


def plain_trained(name: str, channels: int, ways: int) -> nn.Module:
    makers: dict[str, Any] = {
        "matching": Matching,
        "meta-baseline": MetaBaseline,
        "r2d2": R2D2,
        "anil": lambda: MAML(nn.Linear(channels, ways)),
        "feat": lambda: FEAT(channels),
        "relation": lambda: Relation(channels),
        "deepemd": DeepEMD,
    }
    return makers[name]()


TRAINED_HEADS = ("matching", "meta-baseline", "r2d2", "anil", "feat", "relation", "deepemd")
