"""The usual public way: eager fp32 with torch's defaults, Pillow transforms in a DataLoader, scikit-learn.

The networks and the pretraining losses are fsldist's own modules, so that both sides do the same maths.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torchvision import transforms

from fsldist.common.normalisation import MEAN, STD
from fsldist.data.images import decode_stored
from fsldist.data.manifest import Split
from fsldist.data.shards import read_images
from fsldist.methods.fusion import Fusion


class PillowImages(torch.utils.data.Dataset[tuple[Tensor, int]]):
    """Decoded beforehand and held in memory, as the usual pickles are."""

    def __init__(self, split: Split, training: bool) -> None:
        files = (content for shard in split.shards for content in read_images(split.root, shard))
        self.images, self.labels = [np.asarray(decode_stored(content)) for content in files], split.labels
        size = split.data.size
        is_exact = (split.shapes == size).all()
        if training:
            crop = (
                transforms.RandomCrop(size, 4 if size <= 32 else 8) if is_exact else transforms.RandomResizedCrop(size)
            )
            steps = [crop, transforms.ColorJitter(0.4, 0.4, 0.4), transforms.RandomHorizontalFlip()]
        else:
            steps = [] if is_exact else [transforms.Resize(round(size * 92 / 84)), transforms.CenterCrop(size)]
        self.transform = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), int(self.labels[index])


class PlainFusion(Fusion):
    def views(self, images: Tensor) -> Tensor:
        return torch.cat([images.rot90(turn, (2, 3)) for turn in range(4)]).contiguous()


def fused_features(backbones: Any, images: Tensor) -> NDArray[np.float32]:
    features = [F.normalize(backbone(images).mean(dim=(2, 3)).float()) for backbone in backbones]
    return F.normalize(torch.cat(features, dim=1)).cpu().numpy()


def logistic_accuracy(features: NDArray[np.float32], labels: NDArray[np.int64], support: int) -> float:
    classifier = LogisticRegression(max_iter=1000).fit(features[:support], labels[:support])
    return float((classifier.predict(features[support:]) == labels[support:]).mean())


def plain_frn(support: Tensor, query: Tensor, ways: int) -> Tensor:
    """As `whole_tensor_dn4`. Every query descriptor is rebuilt from every class, through Woodbury's identity."""
    channels = support.shape[2]
    rows, flat = support.reshape(ways, -1, channels) / channels**0.5, query.flatten(0, 1) / channels**0.5
    ridge = rows.shape[1] / channels * torch.eye(channels, device=rows.device)
    # One at a time: MKL's batched inverse fails once the number of threads has been set.
    hat = torch.stack([torch.linalg.inv(gram + ridge) @ gram for gram in rows.mT @ rows])
    return -(flat @ hat - flat).square().sum(dim=2).T.unflatten(0, query.shape[:2]).mean(dim=1)


def whole_tensor_dn4(support: Tensor, query: Tensor, ways: int, k: int = 3) -> Tensor:
    """support: [ways * shots, positions, channels], sorted by class; query: [queries, positions, channels]."""
    similarity = F.normalize(query, dim=2) @ F.normalize(support, dim=2).flatten(0, 1).T
    return similarity.unflatten(2, (ways, -1)).topk(k, dim=3).values.sum(dim=(1, 3))


def looped_dn4(support: Tensor, query: Tensor, ways: int, k: int = 3) -> Tensor:
    """As `whole_tensor_dn4`, a query and a class at a time, as DN4's authors wrote it. On a CPU that stays in cache."""
    classes = F.normalize(support, dim=2).reshape(ways, -1, support.shape[2])
    scores = [(image @ each.T).topk(k, dim=1).values.sum() for image in F.normalize(query, dim=2) for each in classes]
    return torch.stack(scores).view(len(query), ways)


PLAIN_DN4 = (whole_tensor_dn4, looped_dn4)
"""Whichever is faster is the baseline."""
