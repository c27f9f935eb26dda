"""CIFAR-100 as its authors ship it, in the Python or the binary version."""

from collections.abc import Iterator

import numpy as np

from fsldist.data.sources.safe_pickle import load_plain, text
from fsldist.data.sources.sample import Hints, Label, Sample
from fsldist.data.sources.tree import Tree

PIXEL_BYTES = 3 * 32 * 32


def read(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    for found, suffix in ((tree.find("meta"), ""), (tree.find(r"fine_label_names\.txt"), ".bin")):
        root = found[0][: found[0].rfind("/") + 1] if found else ""
        if found and f"{root}train{suffix}" in tree.files:
            return _read(tree, found[0], [f"{root}{split}{suffix}" for split in ("train", "test")])
    return None


def _read(tree: Tree, names_file: str, parts: list[str]) -> Iterator[Sample]:
    is_binary = names_file.endswith(".txt")
    names = tree.lines(names_file) if is_binary else load_plain(tree, names_file)["fine_label_names"]
    for part in parts:
        if is_binary:  # A record is the coarse label, the fine label and the pixels.
            records = np.frombuffer(tree.read(part), np.uint8).reshape(-1, 2 + PIXEL_BYTES)
            labels, pixels = records[:, 1], records[:, 2:]
        else:
            content = load_plain(tree, part)
            labels, pixels = content["fine_labels"], np.asarray(content["data"])
        images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        for number, (label, image) in enumerate(zip(labels, images, strict=True)):
            yield Sample(f"{part}#{number}", Label(text(names[label])), image)
