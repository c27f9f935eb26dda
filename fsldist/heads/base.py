"""What every head takes and returns."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsldist.common.errors import UserError

State = dict[str, Tensor]
"""What a head keeps of its support sets."""
PIXELS_AT_ONCE = 1 << 20
FLATTENED: Mapping[str, Any] = {"pooled_blocks": 4, "pooling": "flatten"}
"""The `recipe_changes` of a head whose rates were chosen for a small map that is flattened."""


def length(vectors: Tensor) -> Tensor:
    """The length along the last axis, to divide by: that of a zero vector is 1."""
    norm = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return torch.where(norm > 0, norm, 1)


def unit(vectors: Tensor) -> Tensor:
    """Unit length along the last axis. A zero vector stays zero, with a finite gradient."""
    return vectors * length(vectors).reciprocal()


def pooled(images: Tensor) -> Tensor:
    """[episodes, images, positions, channels] to their mean over positions."""
    return images[:, :, 0] if images.shape[2] == 1 else images.mean(dim=2)


def side_of(positions: int) -> int:
    if (side := math.isqrt(positions)) ** 2 != positions:
        raise UserError(f"This head takes square feature maps, and these have {positions} positions.")
    return side


def as_maps(images: Tensor) -> Tensor:
    """[episodes, images, positions, channels] to [episodes × images, channels, side, side]."""
    side = side_of(images.shape[2])
    return images.flatten(0, 1).unflatten(1, (side, side)).permute(0, 3, 1, 2)


def members_of(labels: Tensor, ways: int) -> Tensor:
    """[…, ways]: true where an image is of a class."""
    return labels[..., None] == torch.arange(ways, device=labels.device)


def class_means(features: Tensor, members: Tensor) -> Tensor:
    """[episodes, ways, channels]. members: [episodes, images, ways], true or a factor where an image is of a class."""
    return (members.to(features.dtype) / members.count_nonzero(dim=1)[:, None]).mT @ features


def products(query: Tensor, classes: Tensor) -> Tensor:
    """[episodes, queries, ways]. In this order, the short side of the product is its rows, which is faster."""
    return (classes @ query.mT).mT


def squared_distances(query: Tensor, centres: Tensor) -> Tensor:
    """[episodes, queries, ways]."""
    of_query, of_centres = (torch.linalg.vector_norm(x, dim=2, keepdim=True).square() for x in (query, centres))
    return of_query - 2 * products(query, centres) + of_centres.mT


def closeness(centres: Tensor, columns: Tensor) -> Tensor:
    """[episodes, ways, images]: minus the squared distances to images [episodes, channels, images], but for each
    image's own squared length, which no softmax over the classes sees."""
    return torch.baddbmm(
        torch.linalg.vector_norm(centres, dim=2, keepdim=True).square(), centres, columns, beta=-1, alpha=2
    )


def positive(**settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not (isinstance(value, Real) and value > 0):
            raise UserError(f"{name} must be positive, not {value!r}.")


class Learnt(nn.Module):
    """A positive number that training changes by factors. Call it for its value."""

    def __init__(self, start: float) -> None:
        super().__init__()
        self.start, self.log_factor = start, nn.Parameter(torch.zeros(()))

    def forward(self) -> Tensor:
        return self.start * self.log_factor.exp()


class Selection(NamedTuple):
    """What a filtering head made of each descriptor. Each is [episodes, images, positions]."""

    support_weights: Tensor
    support_kept: Tensor
    query_weights: Tensor
    query_kept: Tensor


class HeadOutput(NamedTuple):
    logits: Tensor
    selection: Selection | None = None


class _Pooled(nn.Module):
    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> Tensor:
        batches = [images]
        if not (torch.is_grad_enabled() or any(module.training for module in self.backbone.modules())):
            batches = list(images.split(max(1, PIXELS_AT_ONCE // images.shape[3] ** 2)))  # They may be a whole split.
        return torch.cat([self.backbone.image_features(batch, False)[:, 0] for batch in batches])


class Head(nn.Module):
    """A head implements `classify` and, to work on the support set once for all queries, `condition`.

    Its constructor's arguments are its settings. One named `channels` gets the width of the features.
    """

    paper: ClassVar[tuple[str, str] | None] = None
    """Its authors and year, and a link."""
    recipe_changes: ClassVar[Mapping[str, Any]] = {}
    """The fields that training through this head sets, unless the user or `--init` gives them."""
    transductive = False
    """Whether a query's logits depend on the other queries of its episode."""
    uses_descriptors = False
    """Whether it is given feature maps. Otherwise it is given pooled features, which have one position."""
    uses_images = False
    """Whether it implements `adapt` instead, and is given the images and the backbone."""
    needs_gradients = False
    """Whether autograd is on when it is tested."""
    classifier_settings: ClassVar[dict[str, Any]] = {}
    """Settings that suit a user's own photos better than its defaults."""
    centred = False
    """Whether the commands always subtract the mean training feature first."""
    trainable = True
    """Whether a backbone can be trained through it."""
    capturable = True
    """Whether it never waits for the GPU, and so can be part of a CUDA graph."""
    compilable = True
    """Whether torch.compile can take it. Compiled code has no gradient of a gradient."""
    known_shots: int | None = None
    """Set by training, where each class has this many support images. Counting them would wait for the GPU."""

    @classmethod
    def takes_images(cls, settings: Mapping[str, Any]) -> bool:
        """`uses_images`, for a head whose settings decide that."""
        return cls.uses_images

    def forward(self, support: Tensor, labels: Tensor, query: Tensor, ways: int | None = None) -> Tensor:
        """Logits [episodes, queries, ways], in fp32 or better.

        support: [episodes, support images, positions, channels]; labels: [episodes, support images],
        from 0, in any order and with any count a class; query: [episodes, queries, positions, channels].
        Giving `ways` spares a wait for a GPU, and with it the check of the labels there.
        """
        return self.explain(support, labels, query, ways).logits

    def explain(self, support: Tensor, labels: Tensor, query: Tensor, ways: int | None = None) -> HeadOutput:
        """As `forward`, with the descriptors that the head kept."""
        if not (
            support.ndim == query.ndim == 4
            and labels.shape == support.shape[:2]
            and (query.shape[0], query.shape[3]) == (support.shape[0], support.shape[3])
            and support.numel()
            and query.numel()
        ):
            raise UserError(
                "A head takes support [E, S, M, C], labels [E, S] and query [E, Q, M, C], none of them empty, not "
                f"{list(support.shape)}, {list(labels.shape)} and {list(query.shape)}."
            )
        members = members_of(labels, ways or int(labels.max()) + 1)
        if ways is None or (labels.device.type == "cpu" and not torch.compiler.is_compiling()):
            self.check(members, support.shape[2])
        dtype = torch.promote_types(support.dtype, torch.float32)
        with torch.autocast(support.device.type, enabled=False):
            return self.judge(support.to(dtype), members.to(support.device), query.to(dtype))

    def on_images(self, backbone: nn.Module, support: Tensor, labels: Tensor, query: Tensor, ways: int) -> Tensor:
        """As `forward`, for a head that `uses_images`."""
        episodes = zip(support, members_of(labels, ways), query, strict=True)
        return torch.stack([self.adapt(_Pooled(backbone), *episode).float() for episode in episodes])

    def check_shots(self, shots: int, positions: int) -> None:
        """Refuses, before any work is done, episodes that it cannot score."""

    def check(self, members: Tensor, positions: int) -> None:
        if not (members.any(dim=1).all() and members.any(dim=2).all()):
            raise UserError(f"Labels must be 0 to {members.shape[2] - 1}, each with a support image in every episode.")

    def judge(self, support: Tensor, members: Tensor, query: Tensor) -> HeadOutput:
        return HeadOutput(self.classify(self.condition(support, members), query))

    def condition(self, support: Tensor, members: Tensor) -> State:
        """members: [episodes, support images, ways], true where an image is of a class."""
        return {"support": support, "members": members}

    def classify(self, state: State, query: Tensor) -> Tensor:
        raise NotImplementedError

    def adapt(self, backbone: nn.Module, support: Tensor, members: Tensor, query: Tensor) -> Tensor:
        """Logits [queries, ways] of one episode, from normalised images [images, 3, size, size].

        `backbone` gives features [images, channels]. At test it is a fresh copy for each episode.
        """
        raise NotImplementedError

    def query_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """What training minimises, for one episode's logits [queries, ways]."""
        return F.cross_entropy(logits, labels)

    def extra_loss(self, support: Tensor, members: Tensor, query: Tensor, query_members: Tensor) -> Tensor | None:
        """What training adds to the queries' loss."""
        return None

    def portable(self, state: State) -> State:
        """One episode's state, in the form with which `classify` can be exported to ONNX."""
        return state
