"""Soft k-means, as in EASY: the queries join the class means, each in part."""

import functools

import torch
from torch import Tensor

from fsldist.heads.base import Head, State, pooled, positive, unit


class SoftKMeans(Head):
    """A query's shares are the softmax of `−scale · ‖z − mean‖²`, on centred features of unit length."""

    paper = "Bendou et al. 2022", "https://arxiv.org/abs/2201.09699"
    transductive = centred = True
    trainable = False

    def __init__(self, steps: int = 30, scale: float = 5.0) -> None:
        super().__init__()
        positive(steps=steps, scale=scale)
        self.steps, self.scale = steps, scale

    def classify(self, state: State, query: Tensor) -> Tensor:
        images = unit(torch.cat([pooled(state["support"]), pooled(query)], dim=1))
        members = state["members"].mT.to(images.dtype)
        # A mean is a mixture of the images, so their Gram matrix is all that is needed. Many images have a large one.
        factors = [images @ images.mT] if images.shape[1] <= 2 * images.shape[2] else [images, images.mT]

        def logits(shares: Tensor) -> Tensor:
            mixture = torch.cat([members, shares], dim=2)
            mixture /= mixture.sum(dim=2, keepdim=True)
            with_images = functools.reduce(torch.bmm, factors, mixture)
            with_itself = (mixture * with_images).sum(dim=2, keepdim=True)
            return self.scale * (2 * with_images[:, :, members.shape[2] :] - with_itself)

        shares = images.new_zeros(*members.shape[:2], query.shape[1])
        for _ in range(self.steps):
            shares = logits(shares).softmax(dim=1)
        return logits(shares).mT
