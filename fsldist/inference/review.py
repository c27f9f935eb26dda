"""What a classifier's held-out photos say about it, and about their labels."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from fsldist.common.errors import listing
from fsldist.inference.decision import LEAST_TO_CALIBRATE, HeldOut
from fsldist.inference.support import Support

SUSPECT_ABOVE = 0.5
SUSPECT_ODDS = 4


@dataclass(frozen=True)
class Review:
    tried: int
    """The photos that could be held out: those of classes with two or more."""
    accuracy: float | None
    """On those, in percent."""
    calibrated: bool
    confused: list[tuple[str, str, int]]
    """A class, the one that it was taken for, and how often. The most frequent come first."""
    suspects: list[tuple[str, str, float]]
    """A photo that looks mislabelled, the class that it looks like, and that class's probability."""
    untried_classes: list[str]
    in_two_classes: list[list[str]]
    """The names of identical photos that have different classes."""

    @classmethod
    def of(cls, support: Support, held_out: HeldOut) -> "Review":
        members = [support.members[row] for row in held_out.rows.tolist()]
        answers = [support.classes[answer] for answer in held_out.answers.tolist()]
        tried = zip(
            members, answers, held_out.answer_probability.tolist(), held_out.own_probability.tolist(), strict=True
        )
        wrong = [(member, answer, best, own) for member, answer, best, own in tried if answer != member.label]
        suspects = [
            (member.name, answer, best)
            for member, answer, best, own in wrong
            if not held_out.is_calibrated or best > max(SUSPECT_ABOVE, SUSPECT_ODDS * own)
        ]
        alike = defaultdict(list)
        for member in support.members:
            alike[member.pixel_hash].append(member.name)
        return cls(
            tried=len(members),
            accuracy=100 * (1 - len(wrong) / len(members)) if members else None,
            calibrated=held_out.is_calibrated,
            confused=[(*pair, n) for pair, n in Counter((m.label, answer) for m, answer, _, _ in wrong).most_common()],
            suspects=sorted(suspects, key=lambda suspect: -suspect[2]),
            untried_classes=sorted(set(support.classes) - {member.label for member in members}),
            in_two_classes=[names for names in alike.values() if len(names) > 1],
        )

    def __str__(self) -> str:
        lines = []
        if self.accuracy is not None:
            lines.append(f"Leave-one-out accuracy: {self.accuracy:.1f}% of {self.tried:,} photos.")
        if not self.calibrated:
            lines.append(
                f"Probabilities are not calibrated: that needs {LEAST_TO_CALIBRATE} photos in classes of two or more."
            )
        lists = {
            "Not tried, as they have one photo": [repr(name) for name in self.untried_classes],
            "Confused classes": [f"{own!r} was taken for {other!r} {n} time(s)" for own, other, n in self.confused],
            "Photos that look mislabelled": [f"{name!r} looks like {to!r} ({p:.0%})" for name, to, p in self.suspects],
            "The same photo in several classes": [", ".join(map(repr, names)) for names in self.in_two_classes],
        }
        return "\n".join(lines + [f"{title}:{listing(items)}" for title, items in lists.items() if items])
