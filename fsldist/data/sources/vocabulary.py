"""Names of folders and files that say how a source is stored, and not what its images show."""

import re
from collections import defaultdict
from collections.abc import Collection

from fsldist.data.names import SPLIT_WORDS, split_named_in

CONTAINERS = {"images", "imgs", "img", "jpg", "jpeg", "png", "jpegimages", "data", "dataset", "files"}
LONE_CONTAINERS = {"image", "photos", "pictures", "pics", "all", "dcim"}
"""Beside other folders these may be classes, as photos are beside drawings."""
BESIDE_IMAGES = {"masks", "mask", "annotations", "labels", "segmentations", "thumbnails", "thumbs"}
NO_CLASS = {"unlabeled", "unlabelled", "unsorted"}
OTHER_SPLITS = NO_CLASS | {"eval", "evaluation", "holdout", "extra", "pred", "predict", "inference", "query", "sample"}
"""Beside these, `train` is no vehicle."""
_FILLERS = CONTAINERS | LONE_CONTAINERS | {"set", "split", "to", "for", "of", "v"}
_ONLY_ALONE = {"base", "novel", "dev"}
"""`base` is a split, and `data base` is not."""
_NUMBERED_PART = re.compile(r"(^|[^a-z])(part|shard|batch|chunk|fold)[\s._-]*\d+$", re.IGNORECASE)


def words(name: str) -> list[str]:
    """In lower case, with no numbers: `TrainSet_2` and `trainset` are both train and set."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+", re.sub(r"(train|training|val|validation|test)(set|data|images)", r"\1 \2", spaced))


def splits_among(names: Collection[str]) -> dict[str, str]:
    """Of the names in one folder, those of splits. `seg_train` is one beside `seg_test`; `bullet_train` is none."""
    mentions: dict[str, tuple[str, tuple[str, ...]]] = {}
    for name in names:
        named = [word for word in words(name) if word in SPLIT_WORDS]
        if len(named) == 1 and (named[0] not in _ONLY_ALONE or name.lower() == named[0]):
            rest = tuple(word for word in words(name) if word != named[0] and word not in _FILLERS)
            mentions[name] = SPLIT_WORDS[named[0]], rest
    splits_with: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for split, rest in mentions.values():
        splits_with[rest].add(split)
    plain = splits_with[()]

    def is_split(split: str, rest: tuple[str, ...]) -> bool:
        if not rest:
            return True
        if split in plain:  # `test_blurred` beside `test` is a variant, and no part of the split.
            return False
        return len(splits_with[rest]) > 1 or (bool(plain) and len(mentions) == len(names))

    return {name: split for name, (split, rest) in mentions.items() if is_split(split, rest)}


def split_of_table(path: str) -> str | None:
    """The one that a table's own name mentions, as `val_labels.csv` and `trainLabels.csv` do."""
    name = path.rpartition("/")[2]
    return split_named_in(name) or split_named_in(" ".join(word for word in words(name) if word not in _ONLY_ALONE))


def is_container(name: str) -> bool:
    """Such as `images`, `images_003` or `scans_images_part_1`."""
    found = words(name)
    if _NUMBERED_PART.search(name):
        return bool(CONTAINERS.intersection(found))
    return bool(CONTAINERS.intersection(found)) and _FILLERS.issuperset(found)


def is_shard(name: str, is_archive: bool) -> bool:
    """Such as `00001`, `part-2` or the archive `birds-000017`."""
    if is_archive and re.search(r"(^|[._-])0\d{3,}$", name):
        return True
    return bool(re.fullmatch(r"00\d{3,}", name) or _NUMBERED_PART.search(name))
