"""Photos with their labels, from a source on disk or from Python's containers."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.common.messages import say
from fsldist.common.storage import local_copy
from fsldist.data.names import clean
from fsldist.data.sources.sample import Hints
from fsldist.inference.labels import Label, as_label
from fsldist.inference.limits import check_count
from fsldist.inference.photo_files import holding
from fsldist.inference.photos import Images, Photo, photos_in

Labels = Iterable[object] | str | None
"""One for each image or, for a source on disk, where its classes come from."""


def labelled_photos(photos: Images, labels: Labels, hints: Hints, to_score: bool = False) -> Iterator[Photo]:
    """Of a source, a mapping from class to images, or images with their `labels`.

    to_score: of a source that has a test split, only that.
    """
    if isinstance(photos, str | os.PathLike) and (labels is None or isinstance(labels, str)):
        return _of_source(os.fspath(photos), replace(hints, labels=labels), to_score)
    if isinstance(photos, Mapping) and labels is None:
        return _of_mapping(photos)
    if labels is None or isinstance(labels, str):
        raise UserError("Give a folder of class folders, a dict from class to images, or images and a list of labels.")
    return _of_lists(photos, labels.tolist() if isinstance(labels, Tensor) else labels)


def _of_source(place: str, hints: Hints, to_score: bool) -> Iterator[Photo]:
    from fsldist.data.sources.source import Source  # Late, as `predict` needs none of its readers.

    with local_copy(place) as path:
        only_test = False
        if to_score:
            with Source(path, hints) as source:
                only_test = any(sample.label and sample.label.split == "test" for sample in source.samples())
        with Source(path, hints) as source:
            check_count("photos", len(source.tree.images))
            for sample in source.samples():
                if not sample.label:  # Its content says why it has no class.
                    yield Photo(clean(sample.source), holding(sample.content))
                elif (is_for_test := sample.label.split == "test") or not only_test:
                    yield Photo(sample.name, holding(sample.content), sample.label.name, is_for_test)
            say(str(source.account()) + "\nOnly the test split is scored." * only_test)


def _of_mapping(classes: Mapping[object, Images]) -> Iterator[Photo]:
    for given, images in classes.items():
        label, is_empty = as_label(given), True
        for photo in photos_in(images):
            is_empty = False
            yield _labelled(photo, label)
        if is_empty:
            say(f"Passed over the class {label!r}, which has no images.")


def _of_lists(images: Images, labels: Iterable[object]) -> Iterator[Photo]:
    past_the_end = object()
    for photo, label in itertools.zip_longest(photos_in(images), labels, fillvalue=past_the_end):
        if not isinstance(photo, Photo) or label is past_the_end:
            raise UserError("There must be one label for each image.")
        yield _labelled(photo, as_label(label))


def _labelled(photo: Photo, label: Label) -> Photo:
    """Named with no folder: the classifier is passed on, and where its photos lay is no part of it."""
    return Photo(photo.name and clean(f"{label}/{Path(photo.name).name}"), photo.read, label)
