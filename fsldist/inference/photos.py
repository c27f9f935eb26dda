"""Photos as users give them, in files, folders or memory, and their pixels as a network takes them."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.data.images import UnreadableImage, as_viewed, read_photo
from fsldist.data.transforms import Transform
from fsldist.inference.labels import Label
from fsldist.inference.photo_files import files_at, holding

Images = Any
"""A path, a URI, a file's bytes, an open file, a Pillow image, a NumPy array [height, width, 3], a tensor
[3, height, width], or a batch of arrays or tensors; or any number of those."""
THUMBNAIL_SIDE = 192


class Reading(NamedTuple):
    """How a classifier turns an image into pixels."""

    transform: Transform
    of_format_1: bool = False
    """Whether deep grey and colour profiles are read as for that format, as the photos that it holds were."""


def whole_photo(transform: Transform) -> Transform:
    """A benchmark's object is in the middle. A user's evidence may be anywhere, so nothing is cut off."""
    return replace(transform, crop=1.0, squash=True)


class Photo(NamedTuple):
    name: str | None
    read: Callable[[], object]
    label: Label | None = None
    is_for_test: bool = False

    def pixels(self, reading: Reading) -> NDArray[np.float32]:
        """[size, size, 3], from 0 to 255."""
        size, content = reading.transform.size, self._content()
        if isinstance(content, Tensor) and (pixels := _tensor_pixels(content)).shape[:2] == (size, size):
            return pixels  # As it is, and not rounded.
        return np.asarray(reading.transform(_as_image(content, 2 * size, reading.of_format_1)), np.float32)

    def thumbnail(self) -> bytes:
        """A JPEG file, with none of the photo's metadata."""
        small = ImageOps.contain(_as_image(self._content(), THUMBNAIL_SIDE), (THUMBNAIL_SIDE,) * 2)
        Image.fromarray(np.asarray(small)).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    def _content(self) -> object:
        try:
            content = self.read()
        except OSError as error:
            raise UnreadableImage(str(error)) from None
        if isinstance(content, UnreadableImage):
            raise content
        return content


def _as_image(content: object, least_side: int, of_format_1: bool = False) -> Image.Image:
    if isinstance(content, Tensor):
        content = _tensor_pixels(content).round().astype(np.uint8)
    if isinstance(content, np.ndarray):
        return Image.fromarray(content).convert("RGB")
    if isinstance(content, Image.Image):
        return as_viewed(ImageOps.exif_transpose(content), released=of_format_1)  # On a copy.
    assert isinstance(content, bytes)
    return read_photo(content, least_side, released=of_format_1)


def _tensor_pixels(image: Tensor) -> NDArray[np.float32]:
    if image.ndim != 3 or len(image) not in (1, 3) or not image.numel():
        raise UserError(f"An image tensor must be [3, height, width] or [1, height, width], not {list(image.shape)}.")
    pixels = image.detach().cpu().float().expand(3, -1, -1).permute(1, 2, 0) * (255 if image.is_floating_point() else 1)
    if not (pixels.min() > -1 and pixels.max() < 256):
        raise UserError("An image's numbers must be 0 to 1, or 0 to 255 as integers. Do not normalise it.")
    return pixels.clamp(0, 255).numpy()


def _of_array(array: NDArray[Any]) -> Image.Image | Tensor:
    """Bytes and deep grey are read as a file of them would be. Other numbers are read as a tensor's are."""
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise UserError(
            "An image array must be [height, width] or [height, width, channels], with 1, 3 or 4 channels, "
            f"not {list(array.shape)}."
        )
    if pixels.shape[2] == 1 and pixels.dtype in (np.uint8, np.uint16):
        return Image.fromarray(pixels[..., 0].copy())
    if pixels.dtype == np.uint8:
        return Image.fromarray(pixels.copy())
    if pixels.shape[2] == 4:
        raise UserError(f"An image array with 4 channels must be of uint8, not {array.dtype}.")
    return torch.from_numpy(pixels.astype(np.float32 if pixels.dtype.kind in "fb" else np.int64)).permute(2, 0, 1)


def photos_in(images: Images) -> Iterator[Photo]:
    if isinstance(images, Photo):
        yield images
    elif isinstance(images, str | os.PathLike):
        yield from (Photo(*file) for file in files_at(os.fsdecode(images)))
    elif isinstance(images, Image.Image):
        images.load()  # Here, since two threads must not load one image.
        yield Photo(getattr(images, "filename", None) or None, holding(images))
    elif isinstance(images, Tensor) and images.ndim < 4:
        yield Photo(None, holding(images))
    elif isinstance(images, np.ndarray) and images.ndim < 4 and images.dtype.kind in "biuf":
        yield Photo(None, holding(_of_array(images)))  # A copy, since a camera's loop writes the next frame over it.
    elif isinstance(images, bytes | bytearray | memoryview):
        yield Photo(None, holding(bytes(images)))
    elif isinstance(images, io.TextIOBase):
        raise UserError("An image file must be opened in binary mode, with 'rb'.")
    elif hasattr(images, "read"):
        name = getattr(images, "name", None)
        yield Photo(name if isinstance(name, str) else None, holding(bytes(images.read())))
    elif isinstance(images, Iterable) and not isinstance(images, Mapping):
        for each in images:
            yield from photos_in(each)
    else:
        raise UserError(
            "An image must be a path, bytes, an open file, a Pillow image, an array or a tensor, "
            f"not {type(images).__name__}."
        )
