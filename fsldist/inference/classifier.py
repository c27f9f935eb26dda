"""`fsldist.Classifier`."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import torch
from PIL import Image
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.common.hardware import Precision, default_device
from fsldist.common.messages import progress, say
from fsldist.common.plugins import name_of_class
from fsldist.common.storage import updating
from fsldist.data.sources.sample import Hints, Nested
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model
from fsldist.evaluation.provenance import Provenance
from fsldist.heads.base import positive
from fsldist.inference import regions, stored
from fsldist.inference.embedding import Splits, embedded, tuned_extractor
from fsldist.inference.extractor import Extractor, directions_of
from fsldist.inference.file_kind import require_classifier, require_exportable
from fsldist.inference.finetuning import Finetuning, finetuned, in_memory
from fsldist.inference.fitted_head import FittedHead, uses_details
from fsldist.inference.fitting import choose_head, fitted, support_and_scenes, trained_head
from fsldist.inference.labelled import Labels, labelled_photos
from fsldist.inference.labelling import worth_labelling
from fsldist.inference.labels import Label, as_label, spelling
from fsldist.inference.limits import check_count
from fsldist.inference.onnx_export import check_size, export
from fsldist.inference.photos import Images, Photo, Reading, photos_in, whole_photo
from fsldist.inference.pipeline import Decoded, stream
from fsldist.inference.prediction import Prediction
from fsldist.inference.review import Review
from fsldist.inference.score import Score, checked_score, scored
from fsldist.inference.support import Embedded, Member
from fsldist.settings.classifier_options import FitOptions

File = str | os.PathLike[str]
DEFAULT_MODEL = "timm:vit_small_patch14_dinov2.lvd142m"
"""It was chosen by measurement: see docs/accuracy.md."""


class _Seen(NamedTuple):
    decoded: Decoded
    logits: Tensor
    familiarity: Tensor
    direction: Tensor


class Classifier:
    """A backbone, a head and the features of a few photos a class. Make one with `fit` or `load`."""

    test_score: Score | None = None
    """On the test split of the source that was last fitted or added, if that has one."""
    finetuning: Finetuning | None = None
    """What came of `fit` with `finetune`."""

    def __init__(self, contents: stored.Contents) -> None:
        self.contents, self.device = contents, default_device()
        self._descriptions: dict[Path, str] = {}  # Of each file that it has read or written, as it was then.

    @classmethod
    def fit(
        cls,
        photos: Images,
        labels: Labels = None,
        *,
        model: File = DEFAULT_MODEL,
        weights: File | None = None,
        head: str | type | None = None,
        network: str = "both",
        size: int | None = None,
        precision: Precision = "auto",
        finetune: bool = False,
        finetune_steps: int = FitOptions.finetune_steps,
        nested: Nested | None = None,
        label_column: str | None = None,
        channels: Literal["rgb", "bgr"] | None = None,
        distinct_photos: bool = False,
        skip_unreadable: bool = False,
    ) -> Self:
        """photos: a source as `fsldist fit` reads it, a dict from class to images, or images with their `labels`.

        model: a run or `timm:NAME`. weights: a file of the latter's. head: `auto`, or as `fsldist evaluate --head`.
        """
        positive(finetune_steps=finetune_steps)
        source = os.fspath(model) if isinstance(model, os.PathLike) else str(model)
        provenance = Provenance(source, size=size, weights=str(Path(weights).expanduser()) if weights else None)
        networks = provenance.model(provenance.networks(network))
        networks = replace(networks, precision=precision if networks.is_from_timm else "fp32")
        choice = choose_head(networks, _text_of(head), trained_head(provenance, _text_of(head)))
        reading, local = Reading(whole_photo(networks.transform)), choice.kind.uses_descriptors

        hints = Hints(nested=nested, label_column=label_column, channels=channels)
        given: Iterable[Photo] = labelled_photos(photos, labels, hints)
        if finetune:
            given = list(in_memory(given, reading))
        extractor = tuned_extractor(networks, local, details=True)
        to_fit, test = _with_photos_to_fit(embedded(given, reading, extractor, skip_unreadable), 0)
        support, scenes = support_and_scenes(to_fit, local, distinct_photos)
        classifier = cls(fitted(networks, reading, choice, support, scenes, distinct_photos))
        if finetune:
            classifier.contents, classifier.finetuning = finetuned(classifier.contents, given, finetune_steps)
            if classifier.finetuning.kept and test:
                of_test = [photo for photo in given if photo.is_for_test and isinstance(photo.read(), Tensor)]
                test = embedded(of_test, reading, classifier._extractor).test
        classifier.test_score = classifier._scored(test) if test else None
        return classifier

    def update(
        self,
        photos: Images = None,
        labels: Labels = None,
        *,
        remove: Sequence[Label] | Label = (),
        head: str | type | None = None,
        nested: Nested | None = None,
        label_column: str | None = None,
        channels: Literal["rgb", "bgr"] | None = None,
        distinct_photos: bool | None = None,
        skip_unreadable: bool = False,
    ) -> Self:
        """Removes the named classes and photos, adds `photos`, and takes another `head`. Only new photos are embedded.

        Nothing changes unless all of it works.
        """
        old, local = self.contents, self.contents.support.local
        choice = choose_head(old.model, _text_of(head), old.head)
        if choice.kind.uses_descriptors != local:
            has, needs = ("feature maps", "pooled features")[:: 1 if local else -1]
            raise UserError(f"The {choice.name} head needs {needs}, and this classifier holds {has}. Fit it anew.")
        names = remove if isinstance(remove, Iterable) and not isinstance(remove, str) else [remove]
        kept, new = old.support.without([as_label(name) for name in names]), Splits([], [])
        if photos is not None:
            known = tuple(map(str, self.classes))
            hints = Hints(nested=nested, label_column=label_column, channels=channels, known_classes=known)
            given, extractor = labelled_photos(photos, labels, hints), tuned_extractor(old.model, local, details=True)
            new = _with_photos_to_fit(embedded(given, old.reading, extractor, skip_unreadable, len(kept)), len(kept))
        is_distinct = old.distinct_photos if distinct_photos is None else distinct_photos
        support, scenes = support_and_scenes(kept + new.to_fit, local, is_distinct)
        updated = Classifier(fitted(old.model, old.reading, choice, support, scenes, is_distinct))
        self.test_score, self.contents = updated._scored(new.test) if new.test else None, updated.contents
        for made_from_the_old in ("_head", "_extractor"):
            self.__dict__.pop(made_from_the_old, None)
        return self

    @property
    def model(self) -> Model:
        """Its networks and their weights."""
        return self.contents.model

    @property
    def head(self) -> HeadChoice:
        """Its `name` and `arguments`."""
        return self.contents.head

    @property
    def classes(self) -> list[Label]:
        """In the order of the logits."""
        return list(self.contents.support.classes)

    @property
    def photos(self) -> list[str]:
        """Their names, as `update` takes them."""
        return list(self.contents.support.names)

    @property
    def review(self) -> Review:
        """What it makes of its own photos when they are held out."""
        return Review.of(self.contents.support, self.contents.held_out)

    def predict(self, images: Images, unknown: float | None = None, top: int = 1) -> list[Prediction]:
        """One for each image. With `unknown`, at most about that share of the classes' own images is rejected."""
        return list(self.stream(images, unknown, top))

    def stream(self, images: Images, unknown: float | None = None, top: int = 1) -> Iterator[Prediction]:
        """As `predict`, one after another and in bounded memory."""
        answer = self._answering(unknown, top)
        return map(answer, self._seen(images))

    def worth_labelling(
        self, images: Images, count: int, unknown: float | None = None, top: int = 1
    ) -> list[Prediction]:
        """Those of the images whose labels should help most, the most doubtful first. The unreadable ones follow."""
        positive(count=count)
        answer, known = self._answering(unknown, top), {member.pixel_hash for member in self.contents.support.members}
        unreadable = []

        def new_photos() -> Iterator[tuple[Prediction, Tensor, Tensor]]:
            with progress("Classifying photo", None) as advance:
                for number, seen in enumerate(self._seen(images, hashed=True), start=1):
                    if seen.decoded.error:
                        unreadable.append(answer(seen))
                    elif seen.decoded.pixel_hash not in known:
                        known.add(seen.decoded.pixel_hash)
                        yield answer(seen), seen.logits.softmax(dim=0), seen.direction
                    advance(number)

        return worth_labelling(new_photos(), count) + unreadable

    def score(
        self,
        photos: Images,
        labels: Labels = None,
        *,
        skip_fitted: bool = False,
        nested: Nested | None = None,
        label_column: str | None = None,
        channels: Literal["rgb", "bgr"] | None = None,
        skip_unreadable: bool = False,
    ) -> Score:
        """On labelled photos, given as to `fit`. Of a source with splits, only the test split is scored."""
        known, pictures = tuple(map(str, self.classes)), dict[str, bytes]()
        hints = Hints(nested=nested, label_column=label_column, channels=channels, known_classes=known)

        @torch.no_grad()
        def keep_picture_if_wrong(photo: Photo, member: Member, features: Tensor) -> None:
            answer = self.contents.support.classes[self._logits_of(features[None]).argmax()]
            if spelling(answer) != spelling(member.label):
                pictures[member.pixel_hash] = photo.thumbnail()

        given = (photo._replace(is_for_test=True) for photo in labelled_photos(photos, labels, hints, to_score=True))
        splits = embedded(given, self.contents.reading, self._extractor, skip_unreadable, on_each=keep_picture_if_wrong)
        return checked_score(self._scored(splits.test, pictures), self.classes, skip_fitted)

    def logits(self, images: Images) -> Tensor:
        """[images, classes], calibrated. An unreadable image is an error."""
        rows = [_readable(seen).logits for seen in self._seen(images)]
        return torch.stack(rows) if rows else torch.empty(0, len(self.classes))

    def regions(self, image: Images) -> Image.Image:
        """The image as the network sees it, beside a copy that is bright where it speaks for its class."""
        if len(photos := list(photos_in(image))) != 1:
            raise UserError(f"Regions are drawn for one image, not {len(photos)}.")
        _readable(next(self._seen(photos)))
        return regions.drawn(torch.tensor(photos[0].pixels(self.contents.reading)).permute(2, 0, 1) / 255, self.logits)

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
        """No code in the file is run, and nothing is downloaded."""
        path = Path(file).expanduser()
        description, classifier = require_classifier(path), cls(stored.load(path))
        classifier._descriptions[path.resolve()] = description
        return classifier

    def export(self, file: File, *, replace: bool = False) -> None:
        """As ONNX, with normalisation and head inside. Without `replace`, only an earlier export is replaced."""
        require_exportable(path := Path(file).expanduser().resolve(), replace)
        check_size(self.contents)
        head = self._head_on(torch.device("cpu"))
        export(self.contents, Extractor(self.model, self.contents.support.local, uses_details(head.head)), head, path)

    @torch.no_grad()
    def _head_on(self, device: torch.device) -> FittedHead:
        head, support = self.model.head(self.head).to(device), self.contents.support
        if state := {name: t.to(device).contiguous() for name, t in self.contents.conditioned.items()}:
            return FittedHead(head, state, state.pop("class directions"))
        return FittedHead.on(head, support.features.to(device), support.labels.to(device))

    @functools.cached_property
    def _head(self) -> FittedHead:
        return self._head_on(self.device)

    @functools.cached_property
    def _extractor(self) -> Extractor:
        return tuned_extractor(self.model, self.contents.support.local, uses_details(self._head.head))

    def _logits_of(self, features: Tensor) -> Tensor:
        return float(self.contents.held_out.scale) * self._head.logits(features.to(self.device))

    @torch.no_grad()
    def _scored(self, test: Embedded, pictures: dict[str, bytes] | None = None) -> Score:
        return scored(test, self.contents.support, self._logits_of, self.contents.distinct_photos, pictures)

    def _seen(self, images: Images, hashed: bool = False) -> Iterator[_Seen]:
        head, extractor, classes = self._head, self._extractor, len(self.contents.support.classes)
        scale = float(self.contents.held_out.scale)

        def work(pixels: Tensor) -> Tensor:
            features = extractor(pixels)
            parts = (
                scale * head.logits(features),
                head.familiarity(features)[:, None],
                directions_of(features, extractor.local),
            )
            return torch.cat(parts, dim=1)

        outcomes = stream(photos_in(images), self.contents.reading, self.device, work, hashed)
        return (_Seen(decoded, *values.tensor_split([classes, classes + 1])) for decoded, values in outcomes)

    def _answering(self, unknown: float | None, top: int) -> Callable[[_Seen], Prediction]:
        positive(top=top)
        threshold = -torch.inf if unknown is None else self.contents.held_out.threshold(unknown)
        classes = self.classes

        def answer(seen: _Seen) -> Prediction:
            name, error = seen.decoded.photo.name, seen.decoded.error
            if error:
                return Prediction(name, error=error)
            return Prediction.of(name, seen.logits, classes, float(seen.familiarity) < threshold, top)

        return answer


def _text_of(head: str | type | None) -> str | None:
    return name_of_class(head) if isinstance(head, type) else head


def _with_photos_to_fit(splits: Splits, held: int) -> Splits:
    if splits.to_fit or not splits.test:
        return splits
    say("The source has only a test split, so that is fitted on. A later score on it would mean nothing.")
    check_count("photos", held + len(splits.test))
    return Splits(splits.test, [])


def _readable(seen: _Seen) -> _Seen:
    if seen.decoded.error:
        raise UserError(f"Cannot read {seen.decoded.photo.name!r}: {seen.decoded.error}")
    return seen
