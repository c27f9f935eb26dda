"""How a classifier does on labelled photos that it was not fitted on."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fsldist.common.errors import UserError, few, listing
from fsldist.inference.labels import Label, label_order, spelling
from fsldist.inference.review import binomial_interval
from fsldist.inference.scenes import find_scenes
from fsldist.inference.support import Embedded, Support

PHOTOS_AT_ONCE = 256
BINS = 10


@dataclass(frozen=True)
class Recall:
    label: Label
    photos: int
    recall: float


@dataclass(frozen=True)
class Bin:
    """The answers whose probability lies in one tenth of the range."""

    photos: int
    probability: float
    accuracy: float


@dataclass(frozen=True)
class Mistake:
    name: str
    label: Label
    answer: Label
    probability: float
    """Of the answer, from 0 to 1, as `predict` gives it."""
    picture: bytes | None = field(default=None, repr=False, compare=False)
    """A small JPEG."""


@dataclass(frozen=True)
class Score:
    """Its figures are in percent."""

    leaked: list[str]
    """The photos that are copies or near-duplicates of fitted ones, and so were not scored."""
    other_classes: list[Label]
    """Those that the classifier lacks, whose photos were not scored."""
    photos: int = 0
    """Those that were scored."""
    classes: int = 0
    """How many of the classifier's classes they are of."""
    accuracy: float | None = None
    """With classes counting alike."""
    interval: tuple[float, float] | None = None
    """Of 95%, around the accuracy."""
    recalls: list[Recall] = field(default_factory=list)
    """The lowest come first."""
    confused: list[tuple[Label, Label, int]] = field(default_factory=list)
    """A class, the one that it was taken for, and how often. The most frequent come first."""
    calibration_error: float | None = None
    """The mean gap between the bins' probability and accuracy, weighted by their photos."""
    calibration: list[Bin] = field(default_factory=list)
    """From the lowest probabilities up."""
    wrong: list[Mistake] = field(default_factory=list)
    """The surest come first."""

    def __str__(self) -> str:
        """As `fit` prints it, of a test split."""
        lines = ["The test split was not fitted on, and none of it can be scored."]
        if self.accuracy is not None:
            lines = [
                f"Test accuracy: {self.accuracy:.1f}% of the test split's {self.photos:,} photos, with their "
                f"{self.classes:,} classes counting alike. They were not fitted on."
            ]
        lists: dict[str, Sequence[object]] = {
            "Test photos that were not scored, as they repeat a fitted photo": self.leaked,
            "Classes that were not used, as only the test split has them": self.other_classes,
        }
        return "\n".join(lines + [f"{title}:{listing(map(repr, items))}" for title, items in lists.items() if items])


def scored(
    test: Embedded,
    support: Support,
    logits: Callable[[Tensor], Tensor],
    distinct_photos: bool,
    pictures: Mapping[str, bytes] | None = None,
) -> Score:
    """logits: calibrated, of features [photos, positions, channels]. pictures: by the hash of their pixels."""
    labels = {spelling(label): label for label in support.classes}
    others = sorted({member.label for member, _ in test if spelling(member.label) not in labels}, key=label_order)
    known = [(m._replace(label=labels[spelling(m.label)]), x) for m, x in test if spelling(m.label) in labels]
    scenes = _scenes_by_hash(known, support, distinct_photos)
    seen = {scenes[member.pixel_hash] for member in support.members}
    leaked = sorted(member.name for member, _ in known if scenes[member.pixel_hash] in seen)
    if not (new := [photo for photo in known if scenes[photo[0].pixel_hash] not in seen]):
        return Score(leaked, others)

    members, numbers = [member for member, _ in new], {label: n for n, label in enumerate(support.classes)}
    truth = torch.tensor([numbers[member.label] for member in members])
    batches = (torch.stack([x for _, x in new[n : n + PHOTOS_AT_ONCE]]) for n in range(0, len(new), PHOTOS_AT_ONCE))
    surest = [logits(batch).softmax(dim=1).max(dim=1) for batch in batches]
    probabilities, answers = (torch.cat(each).cpu() for each in zip(*surest, strict=True))
    is_right = (answers == truth).double()

    counts, rights = truth.bincount().tolist(), truth.bincount(is_right).tolist()
    recalls = [Recall(support.classes[n], count, 100 * rights[n] / count) for n, count in enumerate(counts) if count]
    accuracy = sum(each.recall for each in recalls) / len(recalls)
    # Kish's effective sample size, in which a class's near-duplicates count once.
    scenes_of_class = Counter(label for label, _ in {(m.label, scenes[m.pixel_hash]) for m in members})
    effective_count = len(recalls) ** 2 / sum(1 / count for count in scenes_of_class.values())
    wrong = [
        Mistake(member.name, member.label, support.classes[answer], chance, (pictures or {}).get(member.pixel_hash))
        for member, answer, chance in zip(members, answers.tolist(), probabilities.tolist(), strict=True)
        if support.classes[answer] != member.label
    ]
    bins = calibration_bins(probabilities, is_right)
    return Score(
        leaked=leaked,
        other_classes=others,
        photos=len(new),
        classes=len(recalls),
        accuracy=accuracy,
        interval=binomial_interval(accuracy, effective_count),
        recalls=sorted(recalls, key=lambda each: each.recall),
        confused=[(*pair, n) for pair, n in Counter((each.label, each.answer) for each in wrong).most_common()],
        calibration_error=calibration_error(bins),
        calibration=bins,
        wrong=sorted(wrong, key=lambda each: -each.probability),
    )


def checked_score(score: Score, classes: Sequence[Label], skip_fitted: bool) -> Score:
    if score.leaked and not (skip_fitted and score.photos):
        remedy = "--skip-fitted scores the others." if score.photos else "Give it photos that it has not seen."
        raise UserError(
            f"The classifier was fitted on {len(score.leaked):,} of these photos or on near-duplicates of them, so "
            f"their score would say nothing about new ones:{listing(map(repr, score.leaked))}\n{remedy}"
        )
    if not score.photos:
        theirs, ours = (few(list(map(str, labels))) for labels in (score.other_classes, classes))
        raise UserError(f"No photo is of one of the classifier's classes, {ours}. The photos have: {theirs or 'none'}.")
    return score


def calibration_bins(probabilities: Tensor, is_right: Tensor) -> list[Bin]:
    numbers = (BINS * probabilities).long().clamp_max(BINS - 1)
    in_bins = [numbers == number for number in numbers.unique()]
    return [
        Bin(int(each.sum()), 100 * float(probabilities[each].mean()), 100 * float(is_right[each].double().mean()))
        for each in in_bins
    ]


def calibration_error(bins: Sequence[Bin]) -> float:
    return sum(each.photos * abs(each.probability - each.accuracy) for each in bins) / sum(each.photos for each in bins)


def _scenes_by_hash(test: Embedded, support: Support, distinct_photos: bool) -> dict[str, object]:
    """Of the fitted photos and the test photos together. A fitted photo under another label is still that photo."""
    if distinct_photos or not test:
        return {member.pixel_hash: member.pixel_hash for member, _ in support.photos + test}
    both, scenes = Support.of(support.photos + test, support.local), dict[str, object]()
    fitted = {(member.label, member.pixel_hash) for member in support.members}
    for member, scene in zip(both.members, find_scenes(both).tolist(), strict=True):
        if (member.label, member.pixel_hash) in fitted or member.pixel_hash not in scenes:
            scenes[member.pixel_hash] = scene
    return scenes
