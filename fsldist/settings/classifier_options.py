"""The options of the commands that make and use a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Gt, Lt
from tyro.conf import Positional

from fsldist.settings.bounds import Count, InputSize
from fsldist.settings.options import Name, Place, Places, SourceOptions


@dataclass(frozen=True)
class FitOptions(SourceOptions):
    photos: Positional[Place | None] = None
    """A folder or archive with a folder for each class, or with a table of labels. Its test split is only scored."""
    model: Place | None = None
    """A run, or timm:NAME for a pretrained backbone. None: DINOv2."""
    weights: Place | None = None
    """A file with the timm backbone's weights, in place of their download."""
    out: Place | None = None
    """The classifier's file. None, with --update: that file."""
    replace: bool = False
    """Replace a classifier that is at --out, and so lose what it holds."""
    head: Name | None = None
    """auto, or as in evaluate. None: an episodic run's own, or with --update the classifier's; else auto."""
    network: str | None = None
    """Of a pretraining run: local or global. None: both."""
    size: InputSize | None = None
    """The input size of a timm backbone. None: its own, or 224 where that is over 384."""
    precision: Literal["auto", "fp32"] | None = None
    """Of a timm backbone. None: auto, which is bf16 where the hardware has it."""
    finetune: bool = False
    """Adapt the backbone to two thirds of the photos, and keep that if it does better on the others."""
    finetune_steps: Count = 100
    """Each takes 16 photos."""
    update: Place | None = None
    """A classifier whose photos or head to change. Those that it has are not needed, nor embedded again."""
    remove: Sequence[str] = ()
    """With --update, classes and photos (CLASS/FILE) to take out first."""
    distinct_photos: bool = False
    """Take photos that look nearly the same for separate shots, as from a fixed camera, and not for a burst."""


@dataclass(frozen=True)
class PredictOptions:
    classifier: Positional[Place]
    """A file from `fsldist fit`."""
    images: Positional[Places]
    """Files, archives, and folders to search: on a disk, or in an object store."""
    top: Count = 1
    """How many of the likeliest classes to give."""
    worth_labelling: Count | None = None
    """Give only so many of the images: those whose labels should help the classifier most."""
    unknown: Annotated[float, Gt(0), Lt(1)] | None = None
    """Answer "unknown" for images unlike every class, wrongly for about this share of known ones, such as 0.05."""
    regions: Place | None = None
    """A folder in which to draw, for each image, the regions that decided."""


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(SourceOptions):
    classifier: Positional[Place] = field(kw_only=False)
    """A file from `fsldist fit`."""
    photos: Positional[Place] = field(kw_only=False)
    """Labelled photos, as `fit` takes them. Of a source with splits, only the test split is scored."""
    skip_fitted: bool = False
    """Leave out the photos that the classifier was fitted on, and their near-duplicates. They are else refused."""


@dataclass(frozen=True)
class PhotosOptions:
    classifier: Positional[Place]
    """A file from `fsldist fit`."""


@dataclass(frozen=True)
class ExportOptions:
    classifier: Positional[Place]
    """A file from `fsldist fit`."""
    out: Place
    """The .onnx file. An earlier export is replaced."""
    replace: bool = False
    """Replace any other file of that name too."""
