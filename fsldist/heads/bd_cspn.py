"""BD-CSPN: each prototype is rectified by the queries that are nearest to it."""

import torch
from torch import Tensor

from fsldist.heads.base import Head, State, class_means, length, members_of, pooled, products, unit


def rectified_prototypes(support: Tensor, members: Tensor, query: Tensor) -> Tensor:
    """The mean of a class's support images and of the queries taken for it, each weighted by e to its cosine.

    The queries are first shifted to the support set's mean.
    """
    shifted = query + (support.mean(dim=1, keepdim=True) - query.mean(dim=1, keepdim=True))
    directions = unit(class_means(support, members))
    of_support, of_queries = (products(images, directions) / length(images) for images in (support, shifted))
    of_support = of_support.exp() * members
    of_queries = of_queries.exp() * members_of(of_queries.argmax(dim=2), members.shape[2])
    totals = of_support.sum(dim=1) + of_queries.sum(dim=1)
    return torch.baddbmm(of_support.mT @ support, of_queries.mT, shifted) / totals[..., None]


class BDCSPN(Head):
    """Logits are cosines, of centred features of unit length. The shift assumes that the queries are balanced."""

    paper = "Liu et al. 2020", "https://arxiv.org/abs/1911.10713"
    transductive = centred = True
    trainable = False

    def classify(self, state: State, query: Tensor) -> Tensor:
        query = unit(pooled(query))
        return products(query, unit(rectified_prototypes(unit(pooled(state["support"])), state["members"], query)))
