"""`fsldist.Classifier`."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import torch
from PIL import Image
from torch import Tensor

from fsldist.common.errors import UserError, listing
from fsldist.common.hardware import default_device
from fsldist.common.messages import progress, say
from fsldist.common.plugins import name_of_class
from fsldist.common.storage import updating
from fsldist.data.sources.sample import Hints, Nested
from fsldist.evaluation.embedding import Embedder
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model
from fsldist.evaluation.provenance import Provenance
from fsldist.inference import regions, stored
from fsldist.inference.decision import FittedHead, hold_out
from fsldist.inference.file_kind import require_classifier, require_exportable
from fsldist.inference.labelled import Labels, labelled_photos
from fsldist.inference.labels import Label, as_label
from fsldist.inference.limits import check_count
from fsldist.inference.onnx_export import check_size, export
from fsldist.inference.photos import Images, Photo, Reading, photos_in
from fsldist.inference.pipeline import Processed, stream
from fsldist.inference.review import Review
from fsldist.inference.scenes import find_scenes
from fsldist.inference.split_score import SplitScore
from fsldist.inference.support import Member, Support
from fsldist.settings.arguments import parse_choice

File = str | os.PathLike[str]
Embedded = list[tuple[Member, Tensor]]
# Both were chosen by measurement: see docs/accuracy.md.
DEFAULT_MODEL = "timm:vit_small_patch14_dinov2.lvd142m"
DEFAULT_HEAD = "simpleshot"


@dataclass(frozen=True)
class Prediction:
    path: str | None
    label: Label | None = None
    """None where the image is unknown or unreadable."""
    probability: float | None = None
    """Of the likeliest class, given that the image is of one of the classes."""
    unknown: bool = False
    likeliest: Label | None = None
    error: str | None = None


def choose_head(provenance: Provenance, text: str | None) -> HeadChoice:
    """An episodic run keeps the head that it was trained through. No query may sway another's answer."""
    name, given = parse_choice(text or "")
    head = provenance.head(name) if provenance.recipe.trained_head else HeadChoice(name or DEFAULT_HEAD)
    head = head.changed(**head.kind.classifier_settings, inductive=head.takes("inductive") or None).changed(**given)
    if head.centre or head.crops > 1 or head.support_copies:
        raise UserError("A classifier has no centring, crops or augmented copies. They are for `evaluate`.")
    if head.uses_images:
        raise UserError(f"The {head.name} head takes images, and a classifier keeps only its photos' features.")
    return head


class Classifier:
    """A backbone, a head and the features of a few photos a class. Make one with `fit` or `load`."""

    contents: stored.Contents
    test_score: SplitScore | None = None
    """On the test split of the source that was last fitted or added, if that has one."""

    def __init__(self, model: Model, head: HeadChoice, reading_of_format_1: bool = False) -> None:
        self.model, self.head, self.device = model, head, default_device()
        self._reading = Reading(model.transform, reading_of_format_1)
        self._head = model.head(head).to(self.device)
        if self._head.transductive:
            raise UserError(f"The {head.name} head is transductive: an image's answer would depend on the others sent.")
        self._extractor = Embedder(model, self._head.uses_descriptors, unit_length=True).tuned_for(self.device)
        self._descriptions: dict[Path, str] = {}  # Of each file that it has read or written, as it was then.

    @classmethod
    def fit(
        cls,
        photos: Images,
        labels: Labels = None,
        *,
        model: File = DEFAULT_MODEL,
        head: str | type | None = None,
        network: str = "both",
        size: int | None = None,
        nested: Nested | None = None,
        label_column: str | None = None,
        channels: Literal["rgb", "bgr"] | None = None,
        distinct_photos: bool = False,
        skip_unreadable: bool = False,
    ) -> Self:
        """photos: a source as `fsldist fit` reads it, a dict from class to images, or images with their `labels`.

        model: a run or `timm:NAME`. head: as `fsldist evaluate --head`.
        """
        provenance = Provenance(os.fspath(model) if isinstance(model, os.PathLike) else str(model), size=size)
        choice = choose_head(provenance, name_of_class(head) if isinstance(head, type) else head)
        classifier = cls(provenance.model(provenance.networks(network)), choice)
        given = labelled_photos(photos, labels, Hints(nested=nested, label_column=label_column, channels=channels))
        classifier._settle(*classifier._embed(given, 0, skip_unreadable), distinct_photos)
        return classifier

    def update(
        self,
        photos: Images = None,
        labels: Labels = None,
        *,
        remove: Sequence[Label] | Label = (),
        nested: Nested | None = None,
        label_column: str | None = None,
        channels: Literal["rgb", "bgr"] | None = None,
        distinct_photos: bool | None = None,
        skip_unreadable: bool = False,
    ) -> Self:
        """Removes the named classes and photos, then adds `photos`. Only those are embedded."""
        names = remove if isinstance(remove, Iterable) and not isinstance(remove, str) else [remove]
        kept = self.contents.support.without([as_label(name) for name in names])
        known = tuple(map(str, self.classes))
        hints = Hints(nested=nested, label_column=label_column, channels=channels, known_classes=known)
        given = [] if photos is None else labelled_photos(photos, labels, hints)
        added, test = self._embed(given, len(kept), skip_unreadable)
        self._settle(kept + added, test, self.contents.distinct_photos if distinct_photos is None else distinct_photos)
        return self

    @property
    def classes(self) -> list[Label]:
        return list(self.contents.support.classes)

    @property
    def photos(self) -> list[str]:
        """Their names, as `update` takes them."""
        return list(self.contents.support.names)

    @property
    def review(self) -> Review:
        return Review.of(self.contents.support, self.contents.held_out)

    def predict(self, images: Images, unknown: float | None = None) -> list[Prediction]:
        """One for each image. With `unknown`, at most about that share of the classes' own images is rejected."""
        return list(self.stream(images, unknown))

    def stream(self, images: Images, unknown: float | None = None) -> Iterator[Prediction]:
        """As `predict`, one after another and in bounded memory."""
        threshold = -torch.inf if unknown is None else self.contents.held_out.threshold(unknown)
        return (self._prediction(outcome, threshold) for outcome in self._scored(photos_in(images)))

    def logits(self, images: Images) -> Tensor:
        """[images, classes], calibrated. An unreadable image is an error."""
        rows = [_readable(outcome)[:-1] for outcome in self._scored(photos_in(images))]
        return torch.stack(rows) if rows else torch.empty(0, len(self.classes))

    def regions(self, image: Images) -> Image.Image:
        """The image as the network sees it, beside a copy that is bright where it speaks for its class."""
        if len(photos := list(photos_in(image))) != 1:
            raise UserError(f"Regions are drawn for one image, not {len(photos)}.")
        _readable(next(self._scored(photos)))
        return regions.drawn(torch.tensor(photos[0].pixels(self._reading)).permute(2, 0, 1) / 255, self.logits)

    def save(self, file: File, *, replace: bool = False) -> None:
        """Without `replace`, a classifier that is there is replaced only if nothing is lost unawares."""
        with updating(path := Path(file).expanduser().resolve()):
            if path.exists():
                self._check_replaceable(path, replace)
            stored.save(self.contents, path)
            self._descriptions[path] = require_classifier(path)

    def _check_replaceable(self, path: Path, replace: bool) -> None:
        description = require_classifier(path, replacing=True)
        if replace or description == self._descriptions.get(path):
            return
        if path in self._descriptions:
            raise UserError(
                f"{path} was changed after this classifier last read or wrote it. Load and update it again."
            )
        if not stored.holds_all_of(self.contents, stored.load(path)):
            raise UserError(
                f"{path} has photos or weights that this classifier lacks. To lose them, pass replace=True."
            )

    @classmethod
    def load(cls, file: File) -> Self:
        path = Path(file).expanduser()
        description, contents = require_classifier(path), stored.load(path)
        classifier = cls(contents.model, contents.head, contents.reading_of_format_1)
        classifier.contents, classifier._descriptions[path.resolve()] = contents, description
        return classifier

    def export(self, file: File, *, replace: bool = False) -> None:
        """As ONNX, with normalisation and head inside. Without `replace`, only an earlier export is replaced."""
        require_exportable(path := Path(file).expanduser().resolve(), replace)
        check_size(self.contents)
        extractor = Embedder(self.model, self._head.uses_descriptors, unit_length=True)
        export(self.contents, extractor, self._conditioned(torch.device("cpu")), path)

    def _embed(self, photos: Iterable[Photo], held: int, skip_unreadable: bool) -> tuple[Embedded, Embedded]:
        """The photos to fit on, and those of the test split."""
        to_fit, test, failures = Embedded(), Embedded(), []
        with progress("Embedding photo", None) as advance:
            for decoded, features in stream(photos, self._reading, self.device, self._extractor, hashed=True):
                photo, error, pixel_hash, perceptual_hash = decoded
                if error or photo.label is None:
                    failures.append(f"{photo.name!r}: {error}")
                    continue
                member = Member(
                    photo.label, pixel_hash, photo.name or f"{photo.label}/{pixel_hash[:8]}", perceptual_hash
                )
                (test if photo.is_for_test else to_fit).append((member, features))
                count = max(held + len(to_fit), len(test))
                check_count("photos", count)
                check_count("local descriptors", count * len(features))
                advance(len(to_fit) + len(test))
        if failures and not skip_unreadable:
            raise UserError(
                f"{len(failures)} photo(s) cannot be used:{listing(failures)}\n--skip-unreadable goes on without them."
            )
        if failures:
            say(f"{len(failures)} photo(s) are left out:{listing(failures, len(failures))}")
        if test and not to_fit:
            say("The source has only a test split, so that is fitted on. A later score on it would mean nothing.")
            check_count("photos", held + len(test))
            return test, []
        return to_fit, test

    @torch.no_grad()
    def _settle(self, photos: Embedded, test: Embedded, distinct_photos: bool) -> None:
        """Nothing changes unless all of it works."""
        support = Support.of(photos)
        if copies := len(photos) - len(support.members):
            say(f"{copies} photo(s) are in their class already, and count once.")
        scenes = torch.arange(len(support.members)) if distinct_photos else find_scenes(support)
        held_out, kept, score = hold_out(self._head, support, scenes, self.device), {}, None
        whole = FittedHead.on(self._head, support.features.to(self.device), support.labels.to(self.device))
        if not self._head.uses_descriptors:
            kept = {name: t.cpu().clone() for name, t in (whole.state | {"class directions": whole.directions}).items()}
        if test:
            score = SplitScore.of(test, support, lambda x: whole.logits(x.to(self.device)), distinct_photos)
        self.contents = stored.Contents(
            self.model, self.head, support, held_out, kept, distinct_photos, self._reading.of_format_1
        )
        self.test_score = score
        self.__dict__.pop("_ready", None)

    @torch.no_grad()
    def _conditioned(self, device: torch.device) -> FittedHead:
        head, support = self.model.head(self.head).to(device), self.contents.support
        if state := {name: t.to(device).contiguous() for name, t in self.contents.conditioned.items()}:
            return FittedHead(head, state, state.pop("class directions"))
        return FittedHead.on(head, support.features.to(device), support.labels.to(device))

    @functools.cached_property
    def _ready(self) -> FittedHead:
        return self._conditioned(self.device)

    def _scored(self, photos: Iterable[Photo]) -> Iterator[Processed]:
        """The values are the calibrated logits, and then the familiarity."""
        conditioned, scale = self._ready, float(self.contents.held_out.scale)

        def work(pixels: Tensor) -> Tensor:
            features = self._extractor(pixels)
            return torch.cat([scale * conditioned.logits(features), conditioned.familiarity(features)[:, None]], dim=1)

        return stream(photos, self._reading, self.device, work)

    def _prediction(self, outcome: Processed, threshold: float) -> Prediction:
        decoded, values = outcome
        if decoded.error:
            return Prediction(decoded.photo.name, error=decoded.error)
        probability, number = values[:-1].softmax(dim=0).max(dim=0)
        likeliest, unknown = self.contents.support.classes[number], float(values[-1]) < threshold
        return Prediction(decoded.photo.name, None if unknown else likeliest, float(probability), unknown, likeliest)


def _readable(outcome: Processed) -> Tensor:
    decoded, values = outcome
    if decoded.error:
        raise UserError(f"Cannot read {decoded.photo.name!r}: {decoded.error}")
    return values
