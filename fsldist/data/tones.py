"""Deep grey to 8 bits, and colour profiles to sRGB.

With `released`, each gives the pixels of fsldist 0.1.0. A classifier of that version holds features of those.
"""

import functools
import io
import itertools

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

BRIGHTEST_SHARES = (0.001, 0.005)
"""The pixels that set white lie between these shares of the brightest. Those above them may be hot pixels."""
FEWEST_OUTLIERS = 4
SRGB_TOLERANCE = 3
"""The grey levels by which the many profiles of sRGB itself may differ."""


def to_eight_bits(image: Image.Image, released: bool = False) -> Image.Image:
    """Sensors put 10 to 14 bits in 16-bit files and do not say so. The image's own highlights are therefore white."""
    raw = np.asarray(image).astype(np.float32)
    least_white = 1.0 if image.mode == "F" else 255.0
    grey = _by_depth(raw, image.mode) if released else _by_highlights(raw, least_white)
    if "transparency" in image.info:
        grey[raw == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _by_highlights(raw: NDArray[np.float32], least_white: float) -> NDArray[np.uint8]:
    values = np.nan_to_num(raw).clip(-1e30, 1e30)
    if values.min() < 0:  # Black is below zero only if many pixels are.
        one_level = least_white / 255
        values += _high_level(-values, one_level) - one_level
    return np.rint(values * (255 / _high_level(values, least_white))).clip(0, 255).astype(np.uint8)


def _high_level(values: NDArray[np.float32], least: float) -> float:
    """A geometric mean over a band of ranks, since a single rank would jump where the values have a gap."""
    outliers, last = (round(share * values.size) for share in BRIGHTEST_SHARES)
    outliers = min(max(outliers, FEWEST_OUTLIERS), values.size - 1)
    last = min(max(last, 2 * outliers + 1), values.size)
    brightest = np.sort(np.partition(values, -last, axis=None)[-last:])
    band = brightest[: last - outliers].astype(np.float64)
    return float(np.exp(np.log(np.maximum(band, least)).mean()))


def _by_depth(raw: NDArray[np.float32], mode: str) -> NDArray[np.uint8]:
    """White is the top of the least even depth that holds the brightest pixel."""
    values = np.nan_to_num(raw, posinf=0, neginf=0)
    values -= min(float(values.min()), 0)
    top = float(values.max())
    depths = (2**bits - 1 for bits in range(8, 34, 2) if top < 2**bits)
    white = 1.0 if mode == "F" and top <= 1 else next(depths, top)
    return np.rint(values * (255 / white)).astype(np.uint8)


@functools.lru_cache(16)
def to_srgb(profile: bytes | None, mode: str, released: bool = False) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to do or, as viewers have it, where the profile is damaged or does not fit."""
    if not profile or mode not in ("RGB", "CMYK"):
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
        # The name alone is not enough: one profile is called "Display P3 Gamut with sRGB Transfer".
        if "sRGB" in ImageCms.getProfileDescription(source) and (released or _changes_nothing(transform)):
            return None
        return transform
    except (OSError, ImageCms.PyCMSError):
        return None


def _changes_nothing(transform: ImageCms.ImageCmsTransform) -> bool:
    if transform.input_mode != "RGB":
        return False
    colours = np.array([list(itertools.product(range(31, 256, 32), repeat=3))], np.uint8)
    converted = np.asarray(transform.apply(Image.fromarray(colours)), int)
    return bool(np.abs(converted - colours).max() <= SRGB_TOLERANCE)
