"""Grad-CAM (Selvaraju et al. 2017) of each network: the fusion paper's Fig. 4."""

import torch
from torch import Tensor

from fsldist.figures.exhibit import Exhibit
from fsldist.figures.picture import Picture, image_grid, styled
from fsldist.heads.base import unit


def class_activation(maps: Tensor, prototypes: Tensor, labels: Tensor) -> Tensor:
    """[images, height, width], each scaled to a top of 1, for maps [images, channels, height, width].

    The score is an image's cosine to its own class's prototype, less the mean of those to all classes.
    """
    maps = maps.detach().requires_grad_()
    cosines = unit(maps.mean(dim=(2, 3))) @ unit(prototypes).T
    (gradient,) = torch.autograd.grad((cosines.gather(1, labels[:, None])[:, 0] - cosines.mean(dim=1)).sum(), maps)
    heat = (gradient.mean(dim=(2, 3), keepdim=True) * maps.detach()).sum(dim=1).relu()
    return heat / heat.amax(dim=(1, 2), keepdim=True).clamp_min(1e-30)


@styled()
def gradcam(exhibit: Exhibit) -> Picture:
    exhibit.model.require_maps()
    support, queries = exhibit.images
    queries, pixels, backbones = queries[:, :2], exhibit.embedder.pixels, exhibit.embedder.backbones
    labels = torch.arange(len(queries), device=queries.device).repeat_interleave(queries.shape[1])
    images = queries.flatten(0, 1)
    rows = dict.fromkeys(["image", *backbones], images.cpu().numpy())
    figure, axes = image_grid(rows, [exhibit.classes[label] for label in labels])
    for line, backbone in zip(axes[1:], backbones.values(), strict=True):
        prototypes = torch.stack([backbone(pixels(shots)).mean(dim=(0, 2, 3)) for shots in support])
        for cell, heat in zip(
            line, class_activation(backbone(pixels(images)), prototypes, labels).cpu().numpy(), strict=True
        ):
            cell.imshow(heat, "jet", vmin=0, vmax=1, alpha=0.45, extent=(0, 1, 1, 0), interpolation="bicubic")
    return Picture(
        figure,
        "Grad-CAM on each network's last feature map, for queries of one episode. Red regions most raise an image's "
        "cosine to its own class's prototype above those to the other classes. Each map is scaled to its own top.",
    )
