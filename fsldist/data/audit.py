"""What `prepare` found: counts, small classes, identical images, and all that it did not use."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from PIL import Image, ImageOps

from fsldist.common.errors import listing
from fsldist.data.images import decode_stored, encoded
from fsldist.data.sources.account import Account
from fsldist.data.spool import Spool, Spooled

AUDIT = "audit.json"
PREVIEW = "preview.png"
USUAL_EPISODE = 5 + 15
TILE = 96


@dataclass(frozen=True)
class Audit:
    counts: dict[str, dict[str, int]]
    """By split, the images of each class."""
    identical: list[list[dict[str, str]]]
    """Groups of images with the same pixels: each one's split, class and source."""
    skipped: dict[str, str]
    left_out: dict[str, int]
    source: Account | None
    """None for generated images."""
    notes: list[str]

    def to_json(self) -> bytes:
        findings = {name: value for name, value in vars(self).items() if name != "source"}
        reasons = self.source.passed_over if self.source else {}
        findings |= {"layout": self.source and self.source.layout, "passed_over": list(reasons), "reasons": reasons}
        return json.dumps(findings, indent=1).encode()

    def __str__(self) -> str:
        lines = [f"{self.source}\nSplit by class:"] if self.source else []
        lines += [
            f"  {split:5} {len(counts):6,} classes {sum(counts.values()):10,} images"
            f"  ({min(counts.values()):,} to {max(counts.values()):,} a class)"
            for split, counts in self.counts.items()
        ]
        small = [
            f"{name!r} ({split}) has {n}"
            for split, counts in self.counts.items()
            for name, n in counts.items()
            if n < USUAL_EPISODE
        ]
        classes, splits = (
            sum(len({copy[key] for copy in group}) > 1 for group in self.identical) for key in ("class", "split")
        )
        findings = {
            "classes too small for 5-shot episodes with 15 queries": small,
            f"groups of identical images ({classes:,} across classes, {splits:,} across splits)": [
                " = ".join(f"{copy['source']!r} ({copy['split']})" for copy in group[:3]) for group in self.identical
            ],
            "images skipped": [f"{source!r}: {reason}" for source, reason in self.skipped.items()],
            "classes left out, by --leave-out or as the split does not list them": list(map(repr, self.left_out)),
        }
        lines += [f"{len(items):,} {title}:{listing(items, 5)}" for title, items in findings.items() if items]
        return "\n".join(lines + self.notes)


def audit_images(
    classes: Mapping[tuple[str, str], list[Spooled]],
    skipped: list[tuple[str, str]],
    left_out: Mapping[str, int],
    source: Account | None,
    notes: list[str],
) -> Audit:
    copies = Counter(image.pixel_hash for images in classes.values() for image in images)
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    identical = defaultdict(list)
    for (split, name), images in classes.items():
        counts[split][name] = len(images)
        for image in images:
            if copies[image.pixel_hash] > 1:
                identical[image.pixel_hash].append({"split": split, "class": name, "source": image.source})
    # Those that cross splits do the most harm, and come first.
    groups = sorted(identical.values(), key=lambda group: -len({copy["split"] for copy in group}))
    return Audit(dict(counts), groups, dict(skipped), dict(left_out), source, notes)


def contact_sheet(classes: Mapping[tuple[str, str], list[Spooled]], spool: Spool) -> bytes:
    """A row of images for each of up to ten classes, to check colours, rotation and crops by eye."""
    rows = [images[:12] for images in list(classes.values())[:: -(-len(classes) // 10)]]
    sheet = Image.new("RGB", (TILE * max(map(len, rows)), TILE * len(rows)), "grey")
    for row, images in enumerate(rows):
        for column, image in enumerate(images):
            tile = ImageOps.pad(decode_stored(spool.content(image)), (TILE - 2, TILE - 2), color="grey")
            sheet.paste(tile, (column * TILE + 1, row * TILE + 1))
    return encoded(sheet, "PNG", compress_level=1)
