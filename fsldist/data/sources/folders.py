"""What the folders of a source say of its images: their split, and their class."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import get_args

from fsldist.common.errors import UserError, few, listing
from fsldist.data.names import clean
from fsldist.data.sources import vocabulary
from fsldist.data.sources.sample import Hints, Nested
from fsldist.data.sources.tree import Tree, folder_of
from fsldist.data.sources.vocabulary import is_container, is_shard, splits_among

NEVER_CLASSES = {"test", "testing", "val", "validation"}
"""The other words for splits are also things: CIFAR-100 has a class `train`, and `valid` stands beside `invalid`."""


@dataclass(frozen=True)
class Place:
    """What a folder's path says."""

    split: str | None = None
    names: tuple[str, ...] = ()
    """The folders on the path that may name a class."""
    class_name: str | None = None
    below_class: tuple[str, ...] = ()
    is_aside: bool = False
    """Whether it lies beside the splits or the folder of images, and is no part of them."""


class Folders:
    def __init__(self, tree: Tree, hints: Hints) -> None:
        self.tree, self.hints = tree, hints
        self.known = set(hints.known_classes)
        self.with_images = dict.fromkeys(map(folder_of, tree.images))
        self.children: dict[str, dict[str, str]] = defaultdict(dict)
        """Of each folder, the name and path of those in it that lead to images."""
        for folder in self.with_images:
            while folder and (name := folder.rpartition("/")[2]) not in self.children[folder_of(folder)]:
                self.children[folder_of(folder)][name] = folder
                folder = folder_of(folder)
        self.shards: list[str] = []
        self._walked = dict(self._walk("", Place()))
        self.places, self.is_ambiguous = self._with_classes(hints.nested)
        self.classes = {place.class_name for place in self.places.values() if place.class_name}

    def of(self, image: str) -> Place:
        return self.places[folder_of(image)]

    @property
    def have_classes(self) -> bool:
        """A single folder is no evidence against a table."""
        return len(self.classes) > 1

    def class_of(self, image: str) -> str | None:
        return self.of(image).class_name if self.have_classes else None

    def is_beside_classes(self, folder: str) -> bool:
        """Whether the images right in it lie beside class folders, where they may have been dropped by mistake."""
        inner = (self.places.get(child) for child in self.children[folder].values())
        return any(place and place.class_name and place.split == self.places[folder].split for place in inner)

    def _walk(self, folder: str, place: Place) -> Iterator[tuple[str, Place]]:
        if folder in self.with_images:
            yield folder, place
        children = self.children[folder]
        splits, are_only_splits = self._splits(children, place)
        rest = {name: path for name, path in children.items() if name not in splits}
        containers = set() if are_only_splits else self._containers(folder, rest, place)
        for name, path in children.items():
            if name in splits:
                inner = replace(place, split=splits[name])
            elif name in containers:
                inner = place
            elif are_only_splits or containers or name.lower() in vocabulary.NO_CLASS:
                inner = replace(place, is_aside=True)
            else:
                inner = replace(place, names=(*place.names, clean(name)))
            yield from self._walk(path, inner)

    def _splits(self, children: dict[str, str], place: Place) -> tuple[dict[str, str], bool]:
        """The folders that are splits, and whether that leaves the others no room to be classes."""
        splits = {name: split for name, split in splits_among(children).items() if not self._is_known(children[name])}
        others = [path for name, path in children.items() if name not in splits]
        if not others or not splits:
            return splits, False
        if place.split:
            return {}, False
        rest = (vocabulary.words(name) for name in children if name not in splits)
        if "train" in splits.values() and all(map(vocabulary.OTHER_SPLITS.intersection, rest)):
            return splits, True
        hold_folders = any(self.children[children[name]] for name in splits)
        if len(set(splits.values())) > 1 and (hold_folders or len(others) <= len(splits)):
            return splits, True
        if (
            hold_folders
            and "train" in splits.values()
            and (len(others) == 1 or not any(map(self.children.get, others)))
        ):
            return splits, True
        certain = (name for name in splits if name.lower() in NEVER_CLASSES or [name.lower()] != vocabulary.words(name))
        return {name: splits[name] for name in certain}, False

    def _containers(self, folder: str, children: dict[str, str], place: Place) -> set[str]:
        """The folders that only hold images, or class folders. Any others beside them are then set aside."""
        if any(map(self._is_known, children.values())):
            return set()
        if len(children) == 1:
            name = next(iter(children)).lower()
            repeats_parent = name == folder.rpartition("/")[2].lower()
            if repeats_parent or name in vocabulary.LONE_CONTAINERS or (name == "unknown" and place.split == "test"):
                return set(children)
        containers = set(filter(is_container, children))
        others = [name for name in children if name not in containers and name.lower() not in vocabulary.BESIDE_IMAGES]
        shards = [name for name in others if is_shard(name, children[name] in self.tree.archive_folders)]
        if shards and shards == others and self.hints.labels != "folders":
            self.shards += [children[name] for name in shards]
            return containers.union(shards)
        return containers if len(others) <= 1 else set()

    def _is_known(self, folder: str) -> bool:
        return clean(folder.rpartition("/")[2]) in self.known and not self.children[folder]

    def _with_classes(self, nested: Nested | None) -> tuple[dict[str, Place], bool]:
        """Also whether the classes depend on a `nested` that was not given."""
        paths = {folder: () if place.is_aside else place.names for folder, place in self._walked.items()}
        level = 0
        while level < (depth := max(map(len, paths.values()))) and depth > 1:
            if self._is_wrapper(set(filter(None, paths.values())), level, nested):
                paths = {folder: path[:level] + path[level + 1 :] for folder, path in paths.items()}
            else:
                level += 1
        deep = [path for path in paths.values() if len(path) > 1]
        if not nested and all(path[0] in self.known and path[-1] not in self.known for path in deep):
            nested = "top"

        def named(place: Place, path: tuple[str, ...]) -> Place:
            if not path:
                return place
            if nested == "top":
                return replace(place, class_name=path[0], below_class=path[1:])
            return replace(place, class_name=path[-1] if nested == "merged" else "/".join(path))

        return {folder: named(self._walked[folder], path) for folder, path in paths.items()}, not nested

    def _is_wrapper(self, paths: set[tuple[str, ...]], level: int, nested: Nested | None) -> bool:
        """A level with one name tells no classes apart. In an update, though, it may be the one class."""
        names = {path[level] if len(path) > level else None for path in paths}
        if len(names) > 1:
            return False
        if level or not self.known:
            return True
        name, inner = names.pop(), {path[1] for path in paths if len(path) > 1}
        if any(known.partition("/")[0] == name for known in self.known):
            return False
        wraps_one_folder = len(inner) == 1 and max(map(len, paths)) > 2
        if wraps_one_folder or inner & self.known or name in self.tree.archive_folders:
            return True
        return nested in ("leaf", "merged")

    def ambiguity(self) -> UserError:
        readings: dict[str, str] = {}
        for nested in get_args(Nested):
            classes = sorted({place.class_name for place in self._with_classes(nested)[0].values() if place.class_name})
            readings.setdefault(f"{len(classes):,}: {few(classes)}", nested)
        return UserError(
            "Folders of images lie within other folders. Say which are the classes:"
            + listing(f"--nested {nested:6}  gives {classes}" for classes, nested in readings.items())
        )
