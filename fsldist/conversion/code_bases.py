"""The Conv-4 and ResNet-12 of other code bases: what their weights are named, and what their weights do not say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from fsldist.common.errors import UserError, listing
from fsldist.common.normalisation import MEAN, STD
from fsldist.models.backbone import Pooling

Layers = tuple[tuple[str, str, str], ...]
"""For each convolution with its BatchNorm: fsldist's name of the pair, and the code base's names of the two."""


@dataclass(frozen=True)
class Settings:
    """What no state dict holds. Each is an option of `convert`. None: not known."""

    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    size: int | None = None
    slope: float | None = None
    pooled_blocks: int | None = None
    pooling: Pooling | None = None

    def known(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def as_options(self, names: Sequence[str] = ()) -> str:
        """These settings, or all that are known, as on the command line."""
        words = []
        for name in names or self.known():
            value = getattr(self, name)
            values = [f"{each:.4g}" for each in value] if isinstance(value, list | tuple) else [value]
            words += [f"--{name.replace('_', '-')}", *("?" if each is None else str(each) for each in values)]
        return " ".join(words)


@dataclass(frozen=True)
class Network:
    title: str
    backbone: str
    layers: Layers
    settings: Settings
    holder: str | None = None
    """The attribute or key under which this code base keeps the backbone."""
    beside: str | None = None
    """A weight that this code base keeps beside the backbone's layers."""
    cropping: dict[str, Any] | None = None
    """How it tests images. None: as fsldist does."""
    hint: str = ""
    """Where a user finds the settings that are not known."""

    def left_its_mark(self, prefix: str, names: Mapping[str, object]) -> bool:
        return f".{prefix}".endswith(f".{self.holder}.") or f"{prefix}{self.beside}" in names


def _conv4(convolutions: Sequence[str], norms: Sequence[str]) -> Layers:
    return tuple(zip([f"blocks.{n}.layer" for n in range(4)], convolutions, norms, strict=True))


def _in_one_sequence(*places: int) -> Layers:
    return _conv4([f"features.{n}" for n in places], [f"features.{n + 1}" for n in places])


_LAYERS = _conv4([f"layer{n}.0" for n in (1, 2, 3, 4)], [f"layer{n}.1" for n in (1, 2, 3, 4)])
_ENCODER = _conv4([f"encoder.{n}.0" for n in range(4)], [f"encoder.{n}.1" for n in range(4)])
_RESIDUAL = tuple(
    (f"blocks.{n}.{ours}", f"layer{n + 1}.0.{convolution}", f"layer{n + 1}.0.{norm}")
    for n in range(4)
    for ours, convolution, norm in [
        ("first", "conv1", "bn1"),
        ("second", "conv2", "bn2"),
        ("third", "conv3", "bn3"),
        ("shortcut", "downsample.0", "downsample.1"),
    ]
)

_HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5), 84
_IMAGENET = MEAN, STD, 84
_CIFAR = (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761), 32
_MINI = (
    tuple(value / 255 for value in (120.39586422, 115.59361427, 104.54012653)),
    tuple(value / 255 for value in (70.68188272, 68.27635443, 72.54505529)),
    84,
)
_WHOLE_IMAGE = {"crop": 1.0, "squash": True, "resampling": "bilinear"}
_84_OF_96 = {"crop": 84 / 96, "squash": True, "resampling": "bilinear"}
_RFS = "classifier.weight"

NETWORKS = [
    Network("DN4's Conv64F of 2019", "conv4", _in_one_sequence(0, 4, 8, 11), Settings(*_HALVES, 0.2, 2, "mean"),
            holder="state_dict", cropping=_WHOLE_IMAGE),
    Network("DN4's Conv64F_Local", "conv4", _in_one_sequence(0, 4, 8, 11), Settings(*_HALVES, 0.2, 2, "mean"),
            holder="features"),
    Network("DN4's Conv64F", "conv4", _in_one_sequence(0, 4, 8, 12), Settings(*_HALVES, 0.0, 4, "mean")),
    Network("DN4's ResNet12", "resnet12", _RESIDUAL, Settings(*_HALVES, 0.1, 4, "mean"), holder="features"),
    Network("RFS's convnet4 for mini- and tieredImageNet", "conv4", _LAYERS, Settings(*_MINI, 0.0, 3, "mean"),
            beside=_RFS),
    Network("RFS's convnet4 for CIFAR", "conv4", _LAYERS, Settings(*_CIFAR, 0.0, 3, "mean"), beside=_RFS),
    Network("RFS's resnet12 for mini- and tieredImageNet", "resnet12", _RESIDUAL, Settings(*_MINI, 0.1, 4, "mean"),
            beside=_RFS),
    Network("RFS's resnet12 for CIFAR", "resnet12", _RESIDUAL, Settings(*_CIFAR, 0.1, 4, "mean"), beside=_RFS),
    Network("FEAT's ConvNet", "conv4", _ENCODER, Settings(*_IMAGENET, 0.0, 4, "max")),
    Network("FEAT's Res12", "resnet12", _RESIDUAL, Settings(*_MINI, 0.1, 4, "mean"), holder="encoder"),
    Network("LibFewShot's Conv64F", "conv4", _LAYERS, Settings(*_MINI, None, None, "flatten"),
            holder="emb_func", cropping=_84_OF_96,
            hint="by its config.yaml, the slope is negative_slope with leaky_relu and 0 without; "
                 "4 blocks are pooled, 3 without last_pool, and 2 without maxpool_last2 too"),
    Network("LibFewShot's resnet12", "resnet12", _RESIDUAL, Settings(*_MINI, 0.1, None, None),
            holder="emb_func", cropping=_84_OF_96,
            hint="by its config.yaml, 4 blocks are pooled, and 2 without maxpool_last2; "
                 "the pooling is mean with avg_pool, and flatten without"),
]  # fmt: skip


def weight_names(layers: Layers) -> dict[str, str]:
    """The code base's name for each of fsldist's."""
    names = {}
    for ours, convolution, norm in layers:
        names[f"{ours}.conv.weight"] = f"{convolution}.weight"
        for part in ("weight", "bias", "running_mean", "running_var"):
            names[f"{ours}.norm.{part}"] = f"{norm}.{part}"
    return names


def settle(candidates: Sequence[Network], given: Settings) -> tuple[list[Network], Settings]:
    """The candidates that the given settings leave, and all settings. Where those candidates differ, it asks."""
    left = list(candidates)
    for name, value in given.known().items():
        # A value that no candidate has is the user's own change to the code base, and rules out none.
        left = [each for each in left if _may_be(getattr(each.settings, name), value)] or left
    completed = [replace(each.settings, **given.known()) for each in left]
    values = {field.name: [getattr(each, field.name) for each in completed] for field in fields(Settings)}
    if asked := [name for name, found in values.items() if None in found or found.count(found[0]) < len(found)]:
        lines = [
            f"{each.title}: {each.settings.as_options(asked)}" + (f" ({each.hint})" if each.hint else "")
            for each in left
        ]
        raise UserError(f"The weights do not say how they were used. Add the options that apply:{listing(lines)}")
    return left, completed[0]


def _may_be(known: Any, given: Any) -> bool:
    if known is None or isinstance(known, str):
        return known in (None, given)
    return np.allclose(known, given, rtol=0, atol=0.002)  # Means are copied with three decimals.
