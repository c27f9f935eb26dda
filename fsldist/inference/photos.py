"""Photos as users give them, in files, folders or memory, and their pixels as a network takes them."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from fsldist.common.errors import UserError, listing
from fsldist.common.messages import say
from fsldist.data.images import UnreadableImage, as_viewed, read_photo
from fsldist.data.sources.tree import Tree
from fsldist.data.transforms import Transform
from fsldist.inference.labels import Label

Images = Any
"""A file, a folder, a Pillow image, a tensor [3, height, width] or a batch of them; or any number of those."""


class Reading(NamedTuple):
    """How a classifier turns an image into pixels."""

    transform: Transform
    of_format_1: bool = False
    """Whether deep grey and colour profiles are read as for that format, as the photos that it holds were."""


class Photo(NamedTuple):
    name: str | None
    read: Callable[[], object]
    label: Label | None = None
    is_for_test: bool = False

    def pixels(self, reading: Reading) -> NDArray[np.float32]:
        """[size, size, 3], from 0 to 255."""
        size = reading.transform.size
        try:
            content = self.read()
        except OSError as error:
            raise UnreadableImage(str(error)) from None
        if isinstance(content, UnreadableImage):
            raise content
        if isinstance(content, Tensor):
            content = _tensor_pixels(content)
            if content.shape[:2] == (size, size):  # As it is, and not rounded.
                return content
            content = content.round().astype(np.uint8)
        if isinstance(content, np.ndarray):
            image = Image.fromarray(content).convert("RGB")
        elif isinstance(content, Image.Image):
            image = as_viewed(ImageOps.exif_transpose(content), released=reading.of_format_1)  # On a copy.
        else:
            assert isinstance(content, bytes)
            image = read_photo(content, 2 * size, released=reading.of_format_1)
        return np.asarray(reading.transform(image), np.float32)


def _tensor_pixels(image: Tensor) -> NDArray[np.float32]:
    if image.ndim != 3 or len(image) not in (1, 3) or not image.numel():
        raise UserError(f"An image tensor must be [3, height, width] or [1, height, width], not {list(image.shape)}.")
    pixels = image.detach().cpu().float().expand(3, -1, -1).permute(1, 2, 0) * (255 if image.is_floating_point() else 1)
    if not (pixels.min() > -1 and pixels.max() < 256):
        raise UserError("An image tensor must hold 0 to 1, or 0 to 255 as integers. Do not normalise it.")
    return pixels.clamp(0, 255).numpy()


def holding(content: object) -> Callable[[], object]:
    return lambda: content


def _photos_at(path: Path) -> Iterator[Photo]:
    try:
        tree = Tree(path)
        names = tree.images if path.is_dir() else [path.name]
        problem = "no such file or folder" if not path.exists() else None if names else "a folder with no images"
    except OSError as error:
        problem = str(error)
    if problem:
        yield Photo(str(path), holding(UnreadableImage(problem)))
        return
    if others := sorted(set(tree.files) - set(names)):
        say(f"Passed over {len(others):,} file(s) in {path}, in no supported format:{listing(map(repr, others))}")
    yield from (Photo(str(tree.folder / name), functools.partial(tree.read, name)) for name in names)


def photos_in(images: Images) -> Iterator[Photo]:
    if isinstance(images, str | os.PathLike):
        yield from _photos_at(Path(images).expanduser())
    elif isinstance(images, Image.Image):
        images.load()  # Here, since two threads must not load one image.
        yield Photo(getattr(images, "filename", None) or None, holding(images))
    elif isinstance(images, Tensor) and images.ndim < 4:
        yield Photo(None, holding(images))
    elif isinstance(images, Iterable) and not isinstance(images, np.ndarray | bytes | Mapping):
        for each in images:
            yield from photos_in(each)
    else:
        raise UserError(f"An image must be a path, a Pillow image or a tensor, not {type(images).__name__}.")
