"""Fetches a timm model, and finds the settings with which it serves as a backbone."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from fsldist.common.errors import UserError, require, unknown
from fsldist.models.architecture import Architecture
from fsldist.models.timm_backbone import TimmBackbone
from fsldist.settings.recipe import TIMM

USUAL_SIZE = 224
LARGEST_KEPT_SIZE = 384
"""A model made for larger images, as DINOv2 is for 518 pixels, gets the usual size: a fifth of the work."""


@torch.no_grad()
def fetch(
    backbone: str, size: int | None, download: bool = True, file: str | None = None
) -> tuple[Architecture, dict[str, Tensor], int]:
    """The architecture, weights and input size of `timm:NAME`. With no size, the model's own.

    Without `download` the weights are fresh, for a checkpoint's to replace. file: weights in place of the download.
    """
    require("timm", "timm", backbone)
    import timm

    name = backbone.removeprefix(TIMM)
    if ":" not in name and not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models(pretrained=True))
    if file and not Path(file).is_file():
        raise UserError(f"The weights {file} do not exist.")
    source: dict[str, Any] = {
        "pretrained": download,
        "pretrained_cfg_overlay": {"file": file, "custom_load": False} if file else None,
    }
    create = functools.partial(timm.create_model, name, num_classes=0, **source)
    try:
        model = create().eval()
        config: dict = model.pretrained_cfg  # type: ignore[assignment]
        preprocessing, own_size = _preprocessing(config), config["input_size"][-1]
        size = size or (USUAL_SIZE if download and own_size > LARGEST_KEPT_SIZE else own_size)
        settings, rebuilt = _seeing_all(model, size)
        if settings["fixed_size"] not in (None, own_size):  # timm resamples the position embedding.
            model = create(img_size=settings["fixed_size"]).eval()
        rebuilt.model.load_state_dict(model.state_dict())
        if pool := settings["pool"]:
            model.reset_classifier(0, pool)  # type: ignore[operator]
        side = settings["enlarged_size"] or size
        probe = torch.linspace(-1, 1, 3 * side**2).view(1, 3, side, side)
        found = rebuilt.model.forward_features(probe)  # type: ignore[operator]
        is_same = torch.allclose(rebuilt.model.forward_head(found), model(probe), atol=1e-4)  # type: ignore[operator]
    except Exception as error:  # The hub's client and each of a thousand models have errors of their own.
        raise UserError(f"Cannot load {backbone}{f' for {size} pixels' if size else ''}: {error}") from None
    if not is_same:
        raise UserError(f"{backbone} changes timm's architecture {config['architecture']}, which is not supported.")
    settings |= {"from_last_stage": not _is_a_map(found, model), "preprocessing": preprocessing}
    return Architecture(backbone, pretrained=settings), rebuilt.state_dict(), size


def _preprocessing(config: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `Transform`. Where timm's configuration has none, these are timm's defaults."""
    crop, mode = config.get("crop_pct") or 0.875, config.get("crop_mode") or "center"
    resampling = config.get("interpolation") or "bicubic"
    if crop > 1 or mode not in ("center", "squash"):
        raise ValueError("it was made for images with a border around them, which is not supported")
    if resampling.upper() not in Image.Resampling.__members__:
        raise ValueError(f"it was made for {resampling!r} interpolation, which is not supported")
    return {"crop": crop, "squash": mode == "squash", "resampling": resampling}


def _seeing_all(model: Any, size: int) -> tuple[dict[str, Any], TimmBackbone]:
    """The settings, and a backbone with fresh weights, with which no part of an image of `size` pixels is lost.

    Patches that do not divide the image would leave out its right and bottom, so it is enlarged until they do.
    """
    config, problem = model.pretrained_cfg, "it would not see the whole image"
    settings = {"name": config["architecture"], "mean": list(config["mean"]), "std": list(config["std"])}
    # timm averages DINOv3's patches by default, and advises the class token for few-shot classification.
    settings["pool"] = "token" if "dinov3" in config["architecture"] else None
    for side in _sides_to_try(model, size):
        settings["fixed_size"] = side if config.get("fixed_input_size") else None
        settings["enlarged_size"] = side if side != size else None
        try:
            backbone = TimmBackbone(**settings).eval()
            if side == config["input_size"][-1] or _sees_last_pixel(backbone.model, side):
                return settings, backbone
        except (AssertionError, RuntimeError, ValueError) as error:  # Some models refuse a size that others crop.
            problem = str(error)
    raise ValueError(f"{problem}. Its own size is {config['input_size'][-1]}.")


def _sides_to_try(model: Any, size: int) -> Iterator[int]:
    yield size
    shape = model.pretrained_cfg["input_size"]
    (grid,) = model.forward_intermediates(torch.zeros(1, *shape), indices=1, intermediates_only=True)
    stride = shape[-1] // grid.shape[-1]
    yield math.ceil(size / stride) * stride
    if not model.pretrained_cfg.get("fixed_input_size"):  # Convolutions without padding fit sizes between those.
        yield from range(size + 1, size + stride)


def _sees_last_pixel(model: torch.nn.Module, side: int) -> bool:
    """A NaN spreads to all that is computed from it."""
    image = torch.zeros(1, 3, side, side)
    image[..., -1, -1] = torch.nan
    return bool(model(image).isnan().any())


def _is_a_map(found: object, model: torch.nn.Module) -> bool:
    """Whether a model's final features are one for each place. PiT's are class tokens, and CrossViT's a list."""
    if not isinstance(found, Tensor):
        return False
    patches = found.shape[1] - getattr(model, "num_prefix_tokens", 0)
    return found.ndim == 4 or (patches > 1 and math.isqrt(patches) ** 2 == patches)
