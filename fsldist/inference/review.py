"""What a classifier's held-out photos say about it, and about their labels."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from fsldist.common.errors import listing
from fsldist.inference.decision import LEAST_TO_CALIBRATE, HeldOut
from fsldist.inference.labels import Label
from fsldist.inference.support import Support

SUSPECT_ABOVE = 0.5
SUSPECT_ODDS = 4


@dataclass(frozen=True)
class Review:
    tried: int
    """The photos that could be held out: those of classes with two scenes or more."""
    accuracy: float | None
    """What a test with equally many new photos of each class should give, in percent. None: too few classes tell."""
    interval: tuple[float, float] | None
    """Of 95%, around the accuracy."""
    calibrated: bool
    """Whether there were enough photos to calibrate the probabilities."""
    confused: list[tuple[Label, Label, int]]
    """A class, the one that it was taken for, and how often. The most frequent come first."""
    suspects: list[tuple[str, Label, float]]
    """A photo that looks mislabelled, the class that it looks like, and that class's probability."""
    untried_classes: list[Label]
    """Those with one photo, or only near-duplicates."""
    in_two_classes: list[list[str]]
    """The names of identical photos that have different classes."""
    near_duplicates: list[list[str]]
    """The names of the photos of each scene that has several."""

    @classmethod
    def of(cls, support: Support, held_out: HeldOut) -> "Review":
        classes, names, is_own = support.classes, support.names, ~held_out.stands_in
        fields = held_out.rows, held_out.answers, held_out.answer_probability, held_out.own_probability
        tried = list(zip(*(field[is_own].tolist() for field in fields), strict=True))
        confused, suspects = Counter[tuple[Label, Label]](), []
        for row, answer, best, own in tried:
            if classes[answer] != (label := support.members[row].label):
                confused[label, classes[answer]] += 1
                if not held_out.is_calibrated or best > max(SUSPECT_ABOVE, SUSPECT_ODDS * own):
                    suspects.append((names[row], classes[answer], best))
        tried_classes = {support.members[row].label for row, *_ in tried}
        untried = [label for label in classes if label not in tried_classes]
        accuracy = interval = None
        # A class that stands in needs a larger one as its rival, and a few classes cannot speak for many.
        if tried and (not held_out.stands_in.any() or len(untried) < len(tried_classes) ** 2):
            accuracy = 100 * (1 - float(held_out.weights[held_out.answers != support.labels[held_out.rows]].sum()))
            interval = binomial_interval(accuracy, float(held_out.effective_count))
        return cls(
            tried=len(tried),
            accuracy=accuracy,
            interval=interval,
            calibrated=held_out.is_calibrated,
            confused=[(*pair, count) for pair, count in confused.most_common()],
            suspects=sorted(suspects, key=lambda suspect: -suspect[2]),
            untried_classes=untried,
            in_two_classes=_sharing(names, [member.pixel_hash for member in support.members]),
            near_duplicates=_sharing(names, held_out.scenes.tolist()),
        )

    def __str__(self) -> str:
        if self.accuracy is not None and self.interval:
            lines = [
                f"Leave-one-out accuracy: {self.accuracy:.1f}% of {self.tried:,} photos, with classes counting alike "
                f"(95% interval: {self.interval[0]:.0f} to {self.interval[1]:.0f})."
            ]
        else:
            lines = ["The accuracy is not known: too few classes have two photos that are not near-duplicates."]
        if not self.calibrated:
            lines.append(
                f"Probabilities are not calibrated: that needs {LEAST_TO_CALIBRATE} photos in classes of two or more."
            )
        untried = "Not tried, as they have one photo or only near-duplicates"
        if self.accuracy is not None:
            untried += " (other classes, cut to one photo, stand in for them)"
        near = (
            f"{sum(map(len, self.near_duplicates)):,} photos are near-duplicates, which are left out together and "
            "count as one (if they are separate shots from a fixed camera, pass --distinct-photos)"
        )
        lists = {
            near: [_some(names) for names in self.near_duplicates],
            untried: [repr(name) for name in self.untried_classes],
            "Confused classes": [f"{own!r} was taken for {other!r} {n} time(s)" for own, other, n in self.confused],
            "Photos that look mislabelled": [f"{name!r} looks like {to!r} ({p:.0%})" for name, to, p in self.suspects],
            "The same photo in several classes": [_some(names) for names in self.in_two_classes],
        }
        return "\n".join(lines + [f"{title}:{listing(items)}" for title, items in lists.items() if items])


def binomial_interval(accuracy: float, count: float) -> tuple[float, float]:
    """Clopper and Pearson's, in percent, for a share of `count` photos."""
    from scipy.special import betaincinv

    right = count * min(max(accuracy / 100, 0), 1)
    low = betaincinv(right, count - right + 1, 0.025) if right > 0 else 0
    high = betaincinv(right + 1, count - right, 0.975) if right < count else 1
    return 100 * float(low), 100 * float(high)


def _sharing(names: list[str], keys: list[str] | list[int]) -> list[list[str]]:
    """The groups of names that have one key."""
    groups = defaultdict(list)
    for name, key in zip(names, keys, strict=True):
        groups[key].append(name)
    return [sorted(group) for group in groups.values() if len(group) > 1]


def _some(names: list[str], most: int = 4) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
