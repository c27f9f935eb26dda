"""Stanford Cars, in either of its numberings: the devkit's two folders, or the combined `car_ims`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fsldist.common.errors import UserError
from fsldist.data.images import Box
from fsldist.data.sources.sample import Hints, Label, Sample
from fsldist.data.sources.tree import Tree

DEVKIT = {"cars_train": "cars_train_annos", "cars_test": "cars_test_annos_withlabels"}


def _variable(tree: Tree, file: str, name: str) -> Any:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    found = tree.find(rf"{file}\.mat")
    if not found:
        raise UserError(
            f"{tree.path} has images of Stanford Cars, but not {file}.mat, which gives their classes. "
            "(cars_annos.mat fits only the car_ims folder, and cars_test_annos.mat has no classes.)"
        )
    with tree.open(found[0]) as stream:
        try:
            return np.atleast_1d(loadmat(stream, squeeze_me=True)[name])
        except MatReadError as error:
            raise UserError(f"{found[0]} is damaged: {error}") from None


def read(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    images = {"/".join(name.split("/")[-2:]): name for name in tree.find(r"(car_ims|cars_train|cars_test)/\d+\.jpg")}
    if not images or not tree.find(r"cars_[^/]*\.mat"):
        return None
    if any(name.startswith("car_ims/") for name in images):
        classes = _variable(tree, "cars_annos", "class_names")
        rows = {str(row["relative_im_path"]): row for row in _variable(tree, "cars_annos", "annotations")}
    else:
        rows = {
            f"{folder}/{row['fname']}": row
            for folder, file in DEVKIT.items()
            for row in _variable(tree, file, "annotations")
        }
        classes = _variable(tree, "cars_meta", "class_names")
    rows = {images.get(name, name): row for name, row in rows.items()}

    def box(row: Any) -> Box:  # MATLAB counts from 1, and includes the last pixel.
        return (float(row["bbox_x1"]) - 1, float(row["bbox_y1"]) - 1, float(row["bbox_x2"]), float(row["bbox_y2"]))

    return (
        Sample(
            name, Label(str(classes[int(rows[name]["class"]) - 1])), content, box(rows[name]) if hints.crop else None
        )
        for name, content in tree.contents(rows)
    )
