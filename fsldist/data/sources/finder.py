"""The image that a table's row means. Rows give paths of other machines, URLs, bare names, or names with no suffix."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from urllib.parse import unquote

from fsldist.data.names import clean, split_named_in
from fsldist.data.sources.folders import Folders
from fsldist.data.sources.tree import folder_of

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
"""Labelling tools put one before the name of each file that is uploaded."""
SUFFIX = re.compile(r"\.[a-z][a-z0-9]{2,3}$")


def _plain(path: str) -> str:
    return clean(path).replace("\\", "/").lower()


class Finder:
    def __init__(self, images: Sequence[str], folders: Folders) -> None:
        self.folders = folders
        self.by_ending: dict[str, list[str]] = defaultdict(list)
        """By file name, and by that with its folder's: many classes may each have a 001.jpg."""
        self.by_path: dict[str, list[str]] = defaultdict(list)
        self.folder_names = {name for folder in folders.places for name in _plain(folder).split("/")} - {""}
        for image in images:
            path = _plain(image)
            self.by_path[path].append(image)
            self.by_path[path.rpartition(".")[0]].append(image)
            for ending in {path.rpartition("/")[2], "/".join(path.split("/")[-2:])}:
                self.by_ending[ending].append(image)
                self.by_ending[ending.rpartition(".")[0]].append(image)

    def _known_name(self, path: str) -> str | None:
        name = path.rpartition("/")[2]
        if name in self.by_ending:
            return name
        from_url = _plain(unquote(path.partition("?")[0] if "://" in path else path)).rpartition("/")[2]
        spellings = (from_url, UPLOAD_PREFIX.sub("", from_url), SUFFIX.sub("", from_url))
        return next((spelling for spelling in spellings if spelling in self.by_ending), None)

    def knows(self, cell: str) -> bool:
        return bool(cell and self._known_name(_plain(cell)))

    def namesake(self, file: str) -> str | None:
        """The one image that a file is named after, as 17.json may be after 17.jpg."""
        stem = file.rpartition("/")[2].rpartition(".")[0]
        found = self._find(folder_of(file), stem, split_named_in(file), "", lambda image, split: True)
        return found[0] if len(found) == 1 else None

    def images_of(self, table: str, files: list[str], splits: list[str | None], classes: list[str]) -> list[list[str]]:
        """For each row, the images that it may mean: none, one, or several that are equally near.

        A table that is mostly about its own folder, or its own split, is about nothing else. A row whose file is
        missing there then does not take a namesake from elsewhere.
        """
        home = folder_of(table)
        class_folders = [name if name in self.folder_names else "" for name in map(_plain, classes)]
        rows = list(zip(files, splits, class_folders, strict=True))
        named = sum(map(self.knows, files))
        scopes: list[Callable[[str, str | None], bool]] = [
            lambda image, split: image.startswith(f"{home}/"),
            lambda image, split: self.folders.of(image).split in (split, None) or not split,
            lambda image, split: True,
        ]
        for is_within in scopes if home else scopes[1:]:
            meanings = {row: self._find(home, *row, is_within) for row in set(rows)}
            found = [meanings[row] for row in rows]
            if sum(map(bool, found)) > 0.5 * named and self._fills_every_split(found, splits):
                break
        return found

    @staticmethod
    def _fills_every_split(found: list[list[str]], splits: list[str | None]) -> bool:
        """Not so if, say, the rows of val were drawn from the folder train."""
        return {split for split, images in zip(splits, found, strict=True) if images} == set(splits)

    def _find(
        self, home: str, file: str, split: str | None, class_folder: str, is_within: Callable[[str, str | None], bool]
    ) -> list[str]:
        path = _plain(file)
        if exact := self.by_path.get(posixpath.normpath(posixpath.join(_plain(home), path))):
            return [image for image in exact if image.endswith(file)][:1] or exact
        if not (name := self._known_name(path)):
            return []
        folders = path.split("/")[:-1]
        parent = folders[-1] if folders else class_folder
        for ending in (f"{parent}/{name}", name):
            if found := [image for image in self.by_ending.get(ending, []) if is_within(image, split)]:
                break
        if folders and parent in self.folder_names:  # cat/1.jpg is never dog/1.jpg.
            found = [image for image in found if parent in _plain(image).split("/")]
        if len(found) < 2:
            return found

        def nearness(image: str) -> tuple[int, int, bool]:
            own = _plain(image).split("/")[:-1]
            shared_ending, shared_start = _shared(own[::-1], folders[::-1]), _shared(own, _plain(home).split("/"))
            return shared_ending, shared_start, self.folders.of(image).split == split

        nearest = max(map(nearness, found))
        # Some hosts hold each folder twice, in two letter cases.
        return list({_plain(image): image for image in reversed(found) if nearness(image) == nearest}.values())


def _shared(first: list[str], second: list[str]) -> int:
    return len(posixpath.commonprefix([first, second]))
