"""Scoring a classifier on its source's test split, which it was not fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fsldist.common.errors import listing
from fsldist.inference.labels import Label, label_order
from fsldist.inference.scenes import find_scenes
from fsldist.inference.support import Member, Support

PHOTOS_AT_ONCE = 256


@dataclass(frozen=True)
class SplitScore:
    photos: int
    """Those that were scored."""
    classes: int
    """How many of the classifier's classes they are of."""
    accuracy: float | None
    """In percent, with classes counting alike."""
    leaked: list[str]
    """Test photos that are copies or near-duplicates of fitted ones, and so were not scored."""
    other_classes: list[Label]
    """Those that only the test split has."""

    @classmethod
    def of(
        cls,
        test: list[tuple[Member, Tensor]],
        support: Support,
        logits: Callable[[Tensor], Tensor],
        distinct_photos: bool,
    ) -> "SplitScore":
        """`logits` takes features [photos, positions, channels]."""
        numbers = {str(label): number for number, label in enumerate(support.classes)}
        others = {member.label for member, _ in test if str(member.label) not in numbers}
        known = [photo for photo in test if photo[0].label not in others]
        seen = _seen_hashes(known, support, distinct_photos)
        new = [photo for photo in known if photo[0].pixel_hash not in seen]
        leaked = sorted(member.name for member, _ in known if member.pixel_hash in seen)
        if not new:
            return cls(0, 0, None, leaked, sorted(others, key=label_order))
        truth = torch.tensor([numbers[str(member.label)] for member, _ in new])
        batches = torch.stack([features for _, features in new]).split(PHOTOS_AT_ONCE)
        is_right = torch.cat([logits(batch).argmax(dim=1).cpu() for batch in batches]) == truth
        recalls = (truth.bincount(is_right.double()) / truth.bincount())[truth.unique()]
        return cls(len(new), len(recalls), 100 * float(recalls.mean()), leaked, sorted(others, key=label_order))

    def __str__(self) -> str:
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


def _seen_hashes(test: list[tuple[Member, Tensor]], support: Support, distinct_photos: bool) -> set[str]:
    """Of the fitted photos, and of the test photos that share a scene with one."""
    fitted = {member.pixel_hash for member in support.members}
    if distinct_photos or not test:
        return fitted
    both = Support.of(support.photos + test)
    scenes = list(zip((member.pixel_hash for member in both.members), find_scenes(both).tolist(), strict=True))
    fitted_scenes = {scene for pixel_hash, scene in scenes if pixel_hash in fitted}
    return {pixel_hash for pixel_hash, scene in scenes if scene in fitted_scenes}
