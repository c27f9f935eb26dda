"""Labelled photos to features."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from torch import Tensor

from fsldist.common.errors import UserError, listing
from fsldist.common.hardware import default_device
from fsldist.common.messages import progress, say
from fsldist.evaluation.embedding import precision_here
from fsldist.evaluation.model import Model
from fsldist.inference.extractor import Extractor
from fsldist.inference.limits import MOST_PHOTOS_WITH_DETAILS, check_count
from fsldist.inference.photos import Photo, Reading
from fsldist.inference.pipeline import stream
from fsldist.inference.support import Embedded, Member


class Splits(NamedTuple):
    to_fit: Embedded
    test: Embedded


def tuned_extractor(model: Model, local: bool, details: bool) -> Extractor:
    return Extractor(model, local, details).tuned_for(default_device(), precision_here(model) == "bf16")


def embedded(
    photos: Iterable[Photo],
    reading: Reading,
    extractor: Extractor,
    skip_unreadable: bool = False,
    held: int = 0,
    on_each: Callable[[Photo, Member, Tensor], None] = lambda *_: None,
) -> Splits:
    """held: how many photos the classifier has already."""
    splits, failures = Splits([], []), []
    with progress("Embedding photo", None) as advance:
        for decoded, features in stream(photos, reading, default_device(), extractor, hashed=True):
            photo, error, pixel_hash, perceptual_hash = decoded
            if error or photo.label is None:
                failures.append(f"{photo.name!r}: {error}")
                continue
            member = Member(photo.label, pixel_hash, photo.name or f"{photo.label}/{pixel_hash[:8]}", perceptual_hash)
            on_each(photo, member, features)
            count = 1 + (len(splits.test) if photo.is_for_test else held + len(splits.to_fit))
            check_count("photos", count)
            if extractor.local:
                check_count("local descriptors", count * len(features))
            elif count > MOST_PHOTOS_WITH_DETAILS and not photo.is_for_test:
                features = features[:1].clone()
            (splits.test if photo.is_for_test else splits.to_fit).append((member, features))
            advance(len(splits.to_fit) + len(splits.test))
    if failures and not skip_unreadable:
        raise UserError(
            f"{len(failures)} photo(s) cannot be used:{listing(failures)}\n--skip-unreadable goes on without them."
        )
    if failures:
        say(f"{len(failures)} photo(s) are left out:{listing(failures, len(failures))}")
    return splits
