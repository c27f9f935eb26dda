"""What WATF's filter does to one episode's support set: the WATF paper's Figs. 2, 3 and 5."""

import math
from statistics import NormalDist

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fsldist.common.randomness import permutation
from fsldist.figures.exhibit import Exhibit
from fsldist.figures.picture import Picture, image_grid, short, styled
from fsldist.heads import WATF
from fsldist.heads.base import unit

MOST_POINTS = 1500


def _filtered(exhibit: Exhibit) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Each support descriptor's weight, and whether it is kept: [images, positions]."""
    support, shown = exhibit.descriptors[None], exhibit.shown
    labels = torch.tensor(shown.labels[None, : shown.support_size], device=support.device)
    k = min(exhibit.head.changed("watf").resolved["k"], shown.shots * support.shape[2])
    selection = WATF(k).explain(support, labels, support[:, :1]).selection
    assert selection
    return selection.support_weights[0].cpu().numpy(), selection.support_kept[0].cpu().numpy()


def _episode(exhibit: Exhibit) -> str:
    return f"one {exhibit.shown.ways}-way {exhibit.shown.shots}-shot episode"


@styled()
def weights(exhibit: Exhibit) -> Picture:
    found, kept = _filtered(exhibit)
    values = found.ravel().astype(np.float64) * found.shape[1]
    fit, figure = NormalDist(values.mean(), max(values.std(), 1e-6)), Figure((6, 3.2))
    along = fit.mean + fit.stdev * np.linspace(-4, 4, 200)
    axes = figure.subplots()
    limits = min(values.min(), along[0]), max(values.max(), along[-1])
    axes.hist(values, 50, range=limits, density=True, color="#9db7d5", label="weights")
    axes.plot(along, [fit.pdf(x) for x in along], "k", label="normal fit")
    axes.axvline(fit.mean - fit.stdev, color="C3", linestyle="--", label="threshold, μ − σ")
    axes.set(xlabel="weight over the mean weight", ylabel="density")
    axes.legend()
    return Picture(
        figure,
        f"WATF's weights of the {values.size:,} support descriptors of {_episode(exhibit)}. The filter keeps those "
        f"right of the threshold: {kept.mean():.1%}, where a normal distribution would give 84.1%.",
    )


@styled()
def kept(exhibit: Exhibit) -> Picture:
    _, mask = _filtered(exhibit)
    side, images = math.isqrt(mask.shape[1]), exhibit.images[0][:, :3].cpu().numpy()
    masks = mask.reshape(len(images), -1, side, side)
    figure, axes = image_grid({f"shot {n + 1}": images[:, n] for n in range(images.shape[1])}, exhibit.classes)
    for shot, way in np.ndindex(axes.shape):
        veil = np.where(masks[way, shot, :, :, None], 0, (0.85, 0, 0.6, 0.55))
        axes[shot, way].imshow(veil, extent=(0, 1, 1, 0), interpolation="nearest")
    return Picture(
        figure,
        f"Support images of {_episode(exhibit)}, each with {side} × {side} descriptors. WATF keeps those that are "
        "clear, and drops those in magenta.",
    )


@styled()
def tsne(exhibit: Exhibit) -> Picture:
    from sklearn.manifold import TSNE

    _, mask = _filtered(exhibit)
    chosen = permutation(0, "t-SNE", 0, mask.size)[:MOST_POINTS]
    labels, is_kept = chosen // (mask.size // exhibit.shown.ways), mask.ravel()[chosen]
    points = unit(exhibit.descriptors).flatten(0, 1).cpu().numpy()[chosen]
    places = TSNE(perplexity=min(30, (len(points) - 1) / 3), init="random", random_state=0).fit_transform(points)
    figure = Figure((8.5, 3.6))
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, title, shown in zip(panels, ("before", "after"), (np.ones_like(is_kept), is_kept), strict=True):
        dots = [
            axes.scatter(*places[shown & (labels == n)].T, s=6, rasterized=True) for n in range(len(exhibit.classes))
        ]
        axes.set(title=f"{title} filtering: {shown.sum():,} descriptors", xticks=[], yticks=[])
    figure.legend(dots, [f" {short(name, 28)}" for name in exhibit.classes], loc="outside right center", markerscale=2)
    return Picture(
        figure,
        f"t-SNE of support descriptors of {_episode(exhibit)}, by class. Both panels have one layout, so they differ "
        "only in the descriptors that WATF drops.",
    )
