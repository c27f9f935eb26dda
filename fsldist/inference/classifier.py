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
from fsldist.evaluation.embedder import Embedder
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model
from fsldist.heads.base import unit
from fsldist.inference import regions, stored
from fsldist.inference.decision import Conditioned, hold_out
from fsldist.inference.defaults import DEFAULT_MODEL, choose_head
from fsldist.inference.file_kind import require_exportable
from fsldist.inference.limits import check_count
from fsldist.inference.onnx_export import export
from fsldist.inference.photos import Images, Photo, labelled_photos, photos_in
from fsldist.inference.pipeline import Outcome, stream
from fsldist.inference.review import Review
from fsldist.inference.support import Member, Support
from fsldist.training.trained import Trained

File = str | os.PathLike[str]
Nested = Literal["top", "leaf"] | None


@dataclass(frozen=True)
class Prediction:
    path: str | None
    label: str | None = None
    """None where the image is unknown or unreadable."""
    probability: float | None = None
    """Of the likeliest class, given that the image is of one of the classes."""
    unknown: bool = False
    likeliest: str | None = None
    error: str | None = None


class Extractor(Embedder):
    """Pooled features have unit length, so that one head's settings suit any backbone."""

    def forward(self, images: Tensor, augmentation: Tensor | None = None) -> Tensor:
        features = super().forward(images, augmentation)
        return features if self.local else unit(features)


class Classifier:
    """A backbone, a head and the features of a few photos a class. Make one with `fit` or `load`."""

    contents: stored.Contents

    def __init__(self, model: Model, head: HeadChoice) -> None:
        self.model, self.head, self.device = model, head, default_device()
        self._head = model.head(head).to(self.device)
        self._extractor = Extractor(model, self._head.uses_descriptors).tuned_for(self.device)

    @classmethod
    def fit(
        cls,
        photos: Images,
        labels: Iterable[object] | None = None,
        *,
        model: File = DEFAULT_MODEL,
        head: str | None = None,
        network: str = "both",
        size: int | None = None,
        nested: Nested = None,
        skip_unreadable: bool = False,
    ) -> Self:
        """photos: a folder of class folders, a dict from class to images, or images with their `labels`.

        model: a run or `timm:NAME`. head: as `fsldist evaluate --head`.
        """
        trained = Trained(str(model), size=size)
        networks, choice = trained.networks(network), choose_head(trained, head)
        classifier = cls(trained.model(networks), choice)
        classifier._settle(classifier._embed(labelled_photos(photos, labels, nested), 0, skip_unreadable))
        return classifier

    def update(
        self,
        photos: Images = None,
        labels: Iterable[object] | None = None,
        *,
        remove: Sequence[str] | str = (),
        nested: Nested = None,
        skip_unreadable: bool = False,
    ) -> Self:
        """Removes the named classes and photos, then adds `photos`. Only those are embedded."""
        kept = self.contents.support.without([remove] if isinstance(remove, str) else remove)
        given = [] if photos is None else labelled_photos(photos, labels, nested)
        self._settle(kept + self._embed(given, len(kept), skip_unreadable))
        return self

    @property
    def classes(self) -> list[str]:
        return list(self.contents.support.classes)

    @property
    def photos(self) -> list[str]:
        """Their names, as `update` takes them."""
        return [member.name for member in self.contents.support.members]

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
        rows = [_readable(outcome).values[:-1] for outcome in self._scored(photos_in(images))]
        return torch.stack(rows) if rows else torch.empty(0, len(self.classes))

    def regions(self, image: Images) -> Image.Image:
        """The image as the network sees it, beside a copy that is bright where it speaks for its class."""
        if len(photos := list(photos_in(image))) != 1:
            raise UserError(f"Regions are drawn for one image, not {len(photos)}.")
        _readable(next(self._scored(photos)))
        return regions.drawn(torch.tensor(photos[0].pixels(self.model.size)).permute(2, 0, 1) / 255, self.logits)

    def save(self, file: File) -> None:
        stored.save(self.contents, Path(file).expanduser())

    @classmethod
    def load(cls, file: File) -> Self:
        contents = stored.load(Path(file).expanduser())
        classifier = cls(contents.model, contents.head)
        classifier.contents = contents
        return classifier

    def export(self, file: File) -> None:
        """As ONNX, with normalisation and head inside."""
        require_exportable(Path(file))
        extractor = Extractor(self.model, self._head.uses_descriptors)
        export(self.contents, extractor, self._conditioned(torch.device("cpu")), Path(file).expanduser())

    def _embed(self, photos: Iterable[Photo], held: int, skip_unreadable: bool) -> list[tuple[Member, Tensor]]:
        found, failures = list[tuple[Member, Tensor]](), []
        with progress("Embedding photo", None) as advance:
            for photo, features, pixel_hash, error in stream(photos, self.model.size, self.device, self._extractor):
                if error or photo.label is None:
                    failures.append(f"{photo.name!r}: {error}")
                    continue
                found.append(
                    (Member(photo.label, pixel_hash, photo.name or f"{photo.label}/{pixel_hash[:8]}"), features)
                )
                check_count("photos", held + len(found))
                check_count("local descriptors", (held + len(found)) * len(features))
                advance(len(found))
        if failures and not skip_unreadable:
            raise UserError(
                f"{len(failures)} photo(s) cannot be used:{listing(failures)}\n--skip-unreadable goes on without them."
            )
        if failures:
            say(f"{len(failures)} photo(s) are left out:{listing(failures, len(failures))}")
        return found

    @torch.no_grad()
    def _settle(self, photos: list[tuple[Member, Tensor]]) -> None:
        """Nothing changes unless all of it works."""
        support = Support.of(photos)
        if copies := len(photos) - len(support.members):
            say(f"{copies} photo(s) are in their class already, and count once.")
        kept = {}
        if not self._head.uses_descriptors:
            whole = Conditioned.on(self._head, support.features.to(self.device), support.labels.to(self.device))
            kept = {name: t.cpu().clone() for name, t in (whole.state | {"class directions": whole.directions}).items()}
        self.contents = stored.Contents(
            self.model, self.head, support, hold_out(self._head, support, self.device), kept
        )
        self.__dict__.pop("_ready", None)

    @torch.no_grad()
    def _conditioned(self, device: torch.device) -> Conditioned:
        head, support = self.model.head(self.head).to(device), self.contents.support
        if state := {name: t.to(device).contiguous() for name, t in self.contents.conditioned.items()}:
            return Conditioned(head, state, state.pop("class directions"))
        return Conditioned.on(head, support.features.to(device), support.labels.to(device))

    @functools.cached_property
    def _ready(self) -> Conditioned:
        return self._conditioned(self.device)

    def _scored(self, photos: Iterable[Photo]) -> Iterator[Outcome]:
        """The values are the calibrated logits, and then the familiarity."""
        conditioned, scale = self._ready, float(self.contents.held_out.scale)

        def work(pixels: Tensor) -> Tensor:
            features = self._extractor(pixels)
            return torch.cat([scale * conditioned.logits(features), conditioned.familiarity(features)[:, None]], dim=1)

        return stream(photos, self.model.size, self.device, work)

    def _prediction(self, outcome: Outcome, threshold: float) -> Prediction:
        if outcome.error:
            return Prediction(outcome.photo.name, error=outcome.error)
        probability, number = outcome.values[:-1].softmax(dim=0).max(dim=0)
        likeliest, unknown = self.contents.support.classes[number], float(outcome.values[-1]) < threshold
        return Prediction(outcome.photo.name, None if unknown else likeliest, float(probability), unknown, likeliest)


def _readable(outcome: Outcome) -> Outcome:
    if outcome.error:
        raise UserError(f"Cannot read {outcome.photo.name!r}: {outcome.error}")
    return outcome
