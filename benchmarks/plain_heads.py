"""The heads that EasyFSL lacks, for one episode of unit-length features, as plain torch would have them."""

import torch
import torch.nn.functional as F
from torch import Tensor


def means_of(support: Tensor, labels: Tensor) -> Tensor:
    members = F.one_hot(labels).T.float()
    return members @ support / members.sum(dim=1, keepdim=True)


def ridge(support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
    system = support @ support.T + torch.eye(len(support), device=support.device)
    return query @ (support.T @ torch.linalg.solve(system, F.one_hot(labels).float()))


def lda(support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
    means = means_of(support, labels)
    covariance, channels = (support - means[labels]).T.cov(), support.shape[1]
    shrunk = (len(support) - 1) * covariance + (covariance.trace() + 1e-6) * torch.eye(channels, device=support.device)
    weights = channels * torch.linalg.solve(shrunk, means.T)
    return query @ weights - 0.5 * (means.T * weights).sum(dim=0)


def soft_kmeans(support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
    means, images, members = means_of(support, labels), torch.cat([support, query]), F.one_hot(labels)
    for _ in range(30):
        shares = torch.cat([members, (-5 * torch.cdist(query, means).square()).softmax(dim=1)])
        means = shares.T @ images / shares.sum(dim=0)[:, None]
    return -torch.cdist(query, means)


@torch.enable_grad()
def alpha_tim(support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
    weights = means_of(support, labels).requires_grad_()
    optimiser, alpha = torch.optim.Adam([weights], 1e-3), 2 if len(support) == len(weights) else 7

    def logits(images: Tensor) -> Tensor:
        return 15 * (images @ weights.T - weights.square().sum(dim=1) / 2)

    for _ in range(100):
        p = logits(query).softmax(dim=1)
        entropies = (p.mean(dim=0).pow(alpha).sum() - p.pow(alpha).sum(dim=1).mean()) / (alpha - 1)
        optimiser.zero_grad()
        (F.cross_entropy(logits(support), labels) + entropies).backward()
        optimiser.step()
    return logits(query)


PLAIN_HEADS = {"ridge": ridge, "lda": lda, "soft-kmeans": soft_kmeans, "alpha-tim": alpha_tim}
