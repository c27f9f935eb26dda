"""Fine-tuning at test: of the prototypes on frozen features, or of the whole backbone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsldist.data.augment import Augmentation, Pixels
from fsldist.data.transforms import evaluation_transform
from fsldist.heads._adam import tuned_prototypes
from fsldist.heads.base import Head, State, class_means, length, pooled, positive, products, unit

JITTER = 0.4
USUAL_LR = {"prototypes": 1e-3, "backbone": 1e-4}


class Finetune(Head):
    """Adam on the cross-entropy of `scale · cos(z, prototype)`.

    It tunes the prototypes to the support set. With `backbone` it tunes that instead, so that shifted, mirrored and
    recoloured support images are near the prototypes. Without `lr`, that is 0.001 or, for the backbone, 0.0001.
    """

    paper = "Hu et al. 2022", "https://arxiv.org/abs/2204.07305"
    trainable = False

    def __init__(self, backbone: bool = False, steps: int = 50, lr: float | None = None, scale: float = 10.0) -> None:
        super().__init__()
        positive(steps=steps, lr=lr, scale=scale)
        self.uses_images, self.steps, self.scale = backbone, steps, scale
        self.lr = lr or USUAL_LR["backbone" if backbone else "prototypes"]

    @classmethod
    def takes_images(cls, settings: Mapping[str, Any]) -> bool:
        return bool(settings.get("backbone"))

    def condition(self, support: Tensor, members: Tensor) -> State:
        x, targets = unit(pooled(support)), members.mT.to(support.dtype)

        def slope(logits: Tensor) -> Tensor:
            return (logits.softmax(dim=1) - targets) / x.shape[1]

        return {"directions": tuned_prototypes(class_means(x, members), x, slope, self.steps, self.lr, self.scale)}

    def classify(self, state: State, query: Tensor) -> Tensor:
        query = pooled(query)
        return products(query, state["directions"]) * (self.scale / length(query))

    def adapt(self, backbone: nn.Module, support: Tensor, members: Tensor, query: Tensor) -> Tensor:
        def logits(others: Tensor) -> Tensor:
            of_support, of_others = backbone(torch.cat([support, others])).tensor_split([len(support)])
            return self.scale * unit(of_others) @ unit(class_means(of_support[None], members[None])[0]).T

        optimiser = torch.optim.Adam(backbone.parameters(), self.lr, fused=True)
        with torch.enable_grad():
            for step in range(self.steps):
                optimiser.zero_grad()
                F.cross_entropy(logits(augmented(support, step)), members.to(support.dtype)).backward()
                optimiser.step()
        return logits(query)


def augmented(images: Tensor, step: int) -> Tensor:
    """Of normalised images. The changes depend on the step alone, so a result does not depend on who scores it."""
    size = images.shape[3]
    changes = Augmentation(evaluation_transform(size), JITTER, 1, 0).parameters(step, np.full((len(images), 2), size))
    pixels = Pixels(size).to(images)
    return pixels(255 * pixels.viewable(images).permute(0, 2, 3, 1), torch.from_numpy(changes).to(images))
