"""Images rebuilt from their features with a deep image prior (Ulyanov et al. 2018): the fusion paper's Fig. 5."""

import itertools

import torch
from torch import Tensor, nn

from fsldist.common.messages import progress
from fsldist.figures.exhibit import Exhibit
from fsldist.figures.picture import Picture, image_grid, styled

STEPS = 400
CHANNELS = 16


def _autoencoders(count: int, size: int) -> nn.Sequential:
    """Six blocks, three down and three up. As groups of one network, each image's shares nothing with another's."""
    width, layers = count * CHANNELS, list[nn.Module]()
    for side in (size // 2, size // 4, size // 8, size // 4, size // 2, size):
        layers += [
            nn.Upsample(side, mode="bilinear"),
            nn.Conv2d(width, width, 3, padding=1, padding_mode="replicate", groups=count),
            nn.GroupNorm(width, width),
            nn.LeakyReLU(0.2),
        ]
    return nn.Sequential(*layers, nn.Conv2d(width, count * 3, 1, groups=count), nn.Sigmoid())


def rebuilt(network: nn.Module, images: Tensor, title: str) -> tuple[Tensor, float]:
    """Images [count, size, size, 3], from 0 to 255, whose outputs are near those of `images`; and the error left."""
    count, size = images.shape[:2]
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        prior, noise = _autoencoders(count, size).to(images.device), torch.rand(1, count * CHANNELS, size, size)
    noise, target = noise.to(images.device), network(images)
    optimizer = torch.optim.Adam(prior.parameters(), 0.02, fused=True)
    with progress(title, STEPS) as advance:
        for step in itertools.count():
            drawn = 255 * prior(noise).reshape(count, 3, size, size).permute(0, 2, 3, 1)
            error = (network(drawn) - target).square().sum() / target.square().sum()
            if step == STEPS:
                break
            optimizer.zero_grad()
            error.backward()
            optimizer.step()
            advance(step + 1)
    return drawn.detach(), float(error.detach())


@styled()
def reconstruction(exhibit: Exhibit) -> Picture:
    images, errors = exhibit.images[1][:, 0], []
    rows = {"image": images.cpu().numpy()}
    for name, backbone in exhibit.embedder.backbones.items():
        drawn, error = rebuilt(nn.Sequential(exhibit.embedder.pixels, backbone), images, f"Rebuilding from {name}")
        rows[name] = drawn.round().byte().cpu().numpy()
        errors.append(f"{error:.0%} for {name}")
    return Picture(
        image_grid(rows, exhibit.classes)[0],
        f"What each network's last feature map keeps of an image: an untrained autoencoder is fitted for {STEPS} "
        f"steps so that its output has the same map. The squared error left is {', '.join(errors)}.",
    )
