"""The pickles and npz files in which miniImageNet, tieredImageNet, CIFAR-FS and FC100 are passed around."""

import math
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fsldist.common.errors import UserError
from fsldist.data.names import split_named_in
from fsldist.data.sources.safe_pickle import load_plain, text
from fsldist.data.sources.sample import Content, Hints, Label, Sample
from fsldist.data.sources.tree import Tree

IMAGES_BESIDE_LABELS = r"_images(_png\.pkl|\.npz)"
WHOLE_SPLIT = r"([^/]*[_-])?(train|val|validation|test)\.(pkl|pickle)"
# The first hold more images of the training classes, and the last is learn2learn's index.
NO_PART = re.compile(r"train_phase_(val|test)|bookkeeping[^/]*$")


def read(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    files = [name for name in tree.find(WHOLE_SPLIT) if not NO_PART.search(name)]
    beside = tree.find(r"[^/]*_images_png\.pkl") or tree.find(r"[^/]*_images\.npz")
    if len(tree.images) > len(files + beside) or not files + beside:
        return None
    if beside and beside[0].endswith(".npz") and not hints.channels:
        raise UserError(
            f"{beside[0]} may hold its colours as RGB or as BGR: Ren's script writes BGR, and copies differ. "
            "Pass --channels bgr or --channels rgb, then check the colours: `fsldist prepare` writes a preview.png."
        )
    return (sample for name in beside or files for sample in _read_file(tree, name, hints))


def _read_file(tree: Tree, name: str, hints: Hints) -> Iterator[Sample]:
    content = load_plain(tree, re.sub(IMAGES_BESIDE_LABELS, "_labels.pkl", name))
    images: Iterable[Content]
    if name.endswith(".npz"):
        images = _rows_of_npz(tree, name)
    elif name.endswith("_png.pkl"):
        images = (bytes(png) for png in load_plain(tree, name))
    else:
        images = np.asarray(content["image_data" if "image_data" in content else "data"])
    for number, (label, image) in enumerate(zip(_labels(content, split_named_in(name)), images, strict=True)):
        if isinstance(image, np.ndarray):
            if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
                raise UserError(
                    f"{name} has images of {image.dtype} {list(image.shape)}, not uint8 [height, width, 3]."
                )
            image = image[..., ::-1] if hints.channels == "bgr" else image
        yield Sample(f"{name}#{number}", label, image)


def _labels(content: dict[str, Any], split: str | None) -> list[Label | None]:
    if "class_dict" in content:
        by_row = {int(row): Label(text(name), split) for name, rows in content["class_dict"].items() for row in rows}
        return [by_row.get(row) for row in range(len(content["image_data"]))]
    numbers = [int(n) for n in content["label_specific" if "label_specific" in content else "labels"]]
    if "catname2label" in content:
        named = {int(number): Label(text(name), split) for name, number in content["catname2label"].items()}
    else:
        named = {number: Label(f"{split}-{number:03d}", split, anonymous=True) for number in set(numbers)}
    return [named[number] for number in numbers]


def _rows_of_npz(tree: Tree, name: str) -> Iterator[Content]:
    """One image at a time: tieredImageNet's training array has 9.5 GB."""
    with tree.open(name) as file, zipfile.ZipFile(file) as archive, archive.open("images.npy") as array:
        is_first_version = np.lib.format.read_magic(array) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        (count, *shape), is_fortran, dtype = header(array)
        if is_fortran or dtype != np.uint8:
            raise UserError(f"{name} does not hold its images as uint8 in C order.")
        for _ in range(count):
            yield np.frombuffer(array.read(math.prod(shape)), np.uint8).reshape(shape)
