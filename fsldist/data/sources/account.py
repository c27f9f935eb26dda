"""How a source was read, and all of it that was not used."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from fsldist.common.errors import listing
from fsldist.data.manifest import SPLITS
from fsldist.data.sources.sample import Label
from fsldist.data.sources.tree import folder_of

CLASSES_SHOWN = 20
PLACES_SHOWN = 10


@dataclass(frozen=True)
class Account:
    layout: str
    counts: dict[Label, int]
    passed_over: dict[str, str]
    """Each file that was not used, and each empty folder, with the reason."""

    @property
    def classes(self) -> dict[str, int]:
        """The images of each class, in all splits."""
        classes: Counter[str] = Counter()
        for label, count in self.counts.items():
            classes[label.name] += count
        return dict(sorted(classes.items()))

    def __str__(self) -> str:
        classes = [f"{name!r} {count:,}" for name, count in self.classes.items()]
        more = f" and {len(classes) - CLASSES_SHOWN:,} more" if len(classes) > CLASSES_SHOWN else ""
        lines = [f"Layout: {self.layout}", f"Classes ({len(classes):,}): {', '.join(classes[:CLASSES_SHOWN])}{more}"]
        splits = {
            split: sum(n for label, n in self.counts.items() if label.split == split) for split in (*SPLITS, None)
        }
        if any(splits[split] for split in SPLITS):
            shares = (f"{split or 'none'} {count:,}" for split, count in splits.items() if count)
            lines.append(f"Images by the source's own split: {', '.join(shares)}")
        by_reason = defaultdict(list)
        for name, reason in self.passed_over.items():
            by_reason[reason].append(name)
        for reason, names in by_reason.items():
            lines.append(f"Passed over {len(names):,}, {reason}:{listing(_by_folder(names), PLACES_SHOWN)}")
        return "\n".join(lines)


def _by_folder(names: list[str]) -> list[str]:
    """A folder of many takes one line, so that it does not hide the others."""
    folders = defaultdict(list)
    for name in names:
        folders[folder_of(name.removesuffix("/"))].append(name)
    lines = []
    for inside in folders.values():
        if len(inside) > 3 and len(names) > PLACES_SHOWN:
            lines.append(f"{inside[0]!r} and {len(inside) - 1:,} more in its folder")
        else:
            lines += map(repr, inside)
    return lines
