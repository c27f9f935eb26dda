"""What the loop trains."""

from collections.abc import Mapping

from torch import Tensor, nn

from fsldist.models.architecture import Architecture
from fsldist.models.backbone import Backbone
from fsldist.models.building import build_backbones


class Objective(nn.Module):
    """The networks of a run, and their loss on one group."""

    views_per_image = 1
    capturable = True

    def __init__(self, networks: Mapping[str, Architecture]) -> None:
        super().__init__()
        self.backbones = build_backbones(networks)

    @property
    def networks(self) -> dict[str, Backbone]:
        return dict(self.backbones.items())  # type: ignore[arg-type]

    def views(self, images: Tensor) -> Tensor:
        """What the backbones see of a group's augmented images."""
        return images

    def forward(self, images: Tensor, labels: Tensor, progress: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and what to log by its TensorBoard tag: scalars, or the bin counts of a histogram."""
        raise NotImplementedError
