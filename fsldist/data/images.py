"""Image files to RGB pixels, as a viewer shows them, and to what a shard stores."""

import hashlib
import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from fsldist.data.tones import to_eight_bits, to_srgb

MAX_PIXELS = 250_000_000
MAX_ASPECT = 200
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, MAX_PIXELS)
# Once, as `catch_warnings` is not safe in threads. Pillow warns of odd metadata, which viewers pass over.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# By name, since Pillow would also hand PostScript to Ghostscript.
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF"]
IMAGE_NAME = re.compile(r"\.(jpe?g|jpe|jfif|mpo|png|webp|tiff?|bmp|gif|p[pg]m|avif|hei[cf])$", re.IGNORECASE)
STORED_EXTENSIONS = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp"}

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in the pixels of the file before any EXIF rotation."""


class UnreadableImage(Exception):
    pass


@dataclass(frozen=True)
class StoredImage:
    content: bytes
    extension: str
    width: int
    height: int
    pixel_hash: bytes
    """Of a shrunk image, before it is encoded: so it does not depend on the version of the JPEG encoder."""


def as_viewed(image: Image.Image, released: bool = False) -> Image.Image:
    """Upright 8-bit RGB, with transparency over white. `released`: with the tones of fsldist 0.1.0."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = to_eight_bits(image, released)
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if transform := to_srgb(profile, image.mode, released):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def decode_stored(content: bytes) -> Image.Image:
    """The pixels of a shard member, which is upright and opaque already."""
    return Image.open(io.BytesIO(content), formats=list(STORED_EXTENSIONS)).convert("RGB")


def for_shard(content: bytes | NDArray[np.uint8], shorter_side: int, box: Box | None = None) -> StoredImage:
    """Keeps the bytes of a small, plain image; shrinks a larger one; makes any other plain."""
    with _as_unreadable(content):
        if isinstance(content, np.ndarray):
            return _stored(Image.fromarray(content).convert("RGB"), shorter_side)
        file = _open(content)
        original = file.size
        is_small = min(original) <= shorter_side
        # JPEG can decode at a half, quarter or eighth of its size, which is most of the speed of `prepare`.
        kept = min(box[2] - box[0], box[3] - box[1]) / min(original) if box else 1
        file.draft(None, (math.ceil(shorter_side / kept),) * 2)
        file.load()
        if box:
            scale, limits = file.width / original[0], file.size * 2
            left, top, right, bottom = (
                min(max(round(edge * scale), 0), most) for edge, most in zip(box, limits, strict=True)
            )
            if left >= right or top >= bottom:
                raise ValueError(f"its box {box} lies outside the image")
            return _stored(as_viewed(file.crop((left, top, right, bottom))), shorter_side)
        if is_small and _is_plain(file):
            return _described(content, STORED_EXTENSIONS[str(file.format)], file.convert("RGB"))
        return _stored(as_viewed(file), shorter_side)


def read_photo(content: bytes, shorter_side: int, released: bool = False) -> Image.Image:
    """As a viewer shows it. A large JPEG is decoded smaller, down to `shorter_side`."""
    with _as_unreadable(content):
        file = _open(content)
        file.draft(None, (shorter_side, shorter_side))
        return as_viewed(file, released)


@contextmanager
def _as_unreadable(content: bytes | NDArray[np.uint8]) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise UnreadableImage("not an image in a supported format" if len(content) else "an empty file") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(f"past the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Damaged files raise nearly any type from inside the decoders.
        raise UnreadableImage(str(error)) from None


def _open(content: bytes) -> Image.Image:
    formats = FORMATS
    if content[4:8] == b"ftyp" and b"avif" not in content[8:32]:
        try:
            import pillow_heif
        except ModuleNotFoundError:
            raise ValueError("HEIC needs the `heic` extra: pip install pillow-heif") from None
        pillow_heif.register_heif_opener()
        formats = ["HEIF"]
    file = Image.open(io.BytesIO(content), formats=formats)
    if file.width * file.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(file.size) > MAX_ASPECT * min(file.size):
        raise ValueError(f"{file.width} × {file.height} is past the limit of {MAX_ASPECT} to 1")
    return file


def _is_plain(file: Image.Image) -> bool:
    """Whether any reader of a shard would see what a viewer shows."""
    return (
        file.format in STORED_EXTENSIONS
        and file.mode in ("RGB", "L")
        and not file.has_transparency_data
        and file.getexif().get(ExifTags.Base.Orientation, 1) == 1
        and not to_srgb(file.info.get("icc_profile"), file.mode)
    )


def _stored(image: Image.Image, shorter_side: int) -> StoredImage:
    if min(image.size) <= shorter_side:
        return _described(encoded(image, "PNG", compress_level=1), "png", image)
    image = ImageOps.cover(image, (shorter_side, shorter_side), Image.Resampling.BICUBIC)
    return _described(encoded(image, "JPEG", quality=95, subsampling=0), "jpg", image)


def _described(content: bytes, extension: str, image: Image.Image) -> StoredImage:
    pixel_hash = hashlib.sha256(b"%d,%d," % image.size + image.tobytes()).digest()[:16]
    return StoredImage(content, extension, image.width, image.height, pixel_hash)


def encoded(image: Image.Image, file_format: str, **options: int) -> bytes:
    """The pixels alone: no profile, comment or location is carried over."""
    image = image.copy()  # An opened file needs its own `info`.
    image.info = {}
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()
