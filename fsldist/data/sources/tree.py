"""The files of a source, whether in folders or in archives. Nothing is ever unpacked."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from fsldist.common.errors import UserError
from fsldist.data.images import IMAGE_NAME, UnreadableImage
from fsldist.data.manifest import MANIFEST, UNFINISHED
from fsldist.data.sources.archives import ARCHIVE, ARCHIVE_ERRORS, members

MAX_FILE_BYTES = 1 << 30
LITTER = re.compile(
    r"(^|/)(\._[^/]*|\.DS_Store|__MACOSX|Thumbs\.db|desktop\.ini|@eaDir|\.git\w*|\.cache|\.ipynb_checkpoints"
    r"|\.thumbnails|\.Trash[^/]*|\.lock)(/|$)",
    re.IGNORECASE,
)
UNSUPPORTED_IMAGE = re.compile(
    r"\.(dng|cr[23]|nef|arw|orf|rw2|raf|raw|dcm|jp2|jxl|exr|psd|svg|eps|ico|tga)$", re.IGNORECASE
)


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def _with_parents(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder_of(folder)


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    """The files, and each empty folder with a slash at its end."""
    real = folder.resolve()
    if real in above:  # A link back to a parent.
        return
    with os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir()) for entry in scan if not LITTER.search(entry.name))
    if above and {(MANIFEST, False), (UNFINISHED, False)} & set(entries):  # Earlier output inside the source.
        return
    if above and not entries:
        yield prefix
    for name, is_folder in entries:
        if is_folder:
            yield from _walk(folder / name, f"{prefix}{name}/", above | {real})
        else:
            yield prefix + name


class Tree(ExitStack):
    """Files by their relative path, in the order in which they are quickest to read."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.folder = path if path.is_dir() else path.parent
        names = list(_walk(path, "", frozenset())) if path.is_dir() else [path.name]
        self.files: dict[str, Callable[[], IO[bytes]] | None] = {name: None for name in names if name[-1] != "/"}
        self.empty_folders = [name for name in names if name[-1] == "/"]
        self.archive_folders: set[str] = set()
        # What the readers did, for the source's account.
        self.used: set[str] = set()
        self.reasons: dict[str, str] = {}
        self.labels_from: list[str] = []

    def archives(self) -> list[str]:
        """Those that have not been entered, and could be."""
        return [name for name, in_archive in self.files.items() if not in_archive and ARCHIVE.search(name)]

    def enter_archives(self) -> bool:
        """Puts a folder of each archive's name in its place. Returns whether there were any."""
        if not (archives := self.archives()):
            return False
        for archive in archives:
            del self.files[archive]
            self.archive_folders.add(folder := ARCHIVE.sub("", archive))
            openers, folders = members(self.folder / archive, self)
            openers = {f"{folder}/{name}": opener for name, opener in openers.items() if not LITTER.search(name)}
            self.files |= openers
            paths = [f"{folder}/{name}" for name in folders if name and not LITTER.search(name)]
            filled = {parent for name in {*map(folder_of, [*openers, *paths])} for parent in _with_parents(name)}
            self.empty_folders += [f"{path}/" for path in paths if path not in filled]
        self.__dict__.pop("images", None)
        self.used, self.reasons, self.labels_from = set(), {}, []
        return True

    def include(self, path: Path) -> str:
        """Adds a file from elsewhere, as if it lay at the top. Returns its name."""
        inside = path.resolve().is_relative_to(self.folder.resolve()) and self.path.is_dir()
        name = str(path.resolve().relative_to(self.folder.resolve())) if inside else path.name
        self.files[name] = lambda: path.open("rb")
        return name

    @functools.cached_property
    def images(self) -> list[str]:
        return [name for name in self.files if IMAGE_NAME.search(name)]

    def find(self, pattern: str) -> list[str]:
        """The files whose path ends in a match of a regular expression, after a slash."""
        expression = re.compile(rf"(?:^|/)(?:{pattern})$", re.IGNORECASE)
        return [name for name in self.files if expression.search(name)]

    def open(self, name: str) -> IO[bytes]:
        if name not in self.files:
            raise UserError(f"{self.path} lacks {name}.")
        self.used.add(name)
        if opener := self.files[name]:
            return opener()
        if not (self.folder / name).is_file():
            raise OSError(f"{name} is a broken link or no regular file")
        return (self.folder / name).open("rb")

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            pieces, size = [], 0
            while piece := file.read(1 << 20):
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_FILE_BYTES:
                    raise OSError(f"{name} is past the limit of {MAX_FILE_BYTES:,} bytes a file")
        return b"".join(pieces)

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self.read(name).decode("utf-8-sig").splitlines() if line.strip()]

    def contents(self, names: Iterable[str]) -> Iterator[tuple[str, bytes | UnreadableImage]]:
        """Image files, in the tree's order: a compressed archive can only be read forwards."""
        wanted = dict.fromkeys(names)
        for name in self.files:
            if name in wanted:
                try:
                    yield name, self.read(name)
                except ARCHIVE_ERRORS as error:
                    yield name, UnreadableImage(str(error))
        yield from ((name, UnreadableImage("listed, but not there")) for name in wanted if name not in self.files)

    def pass_over(self, names: Iterable[str], reason: str) -> None:
        self.reasons.update(dict.fromkeys(names, reason))

    def passed_over(self) -> dict[str, str]:
        """All that was not used, with the reason."""
        unused = {name: _why_unused(name) for name in self.files if name not in self.used}
        return dict.fromkeys(self.empty_folders, "empty folders") | unused | self.reasons


def _why_unused(name: str) -> str:
    if IMAGE_NAME.search(name):
        return "images that the layout does not include"
    if ARCHIVE.search(name):
        return "archives that were not opened"
    if UNSUPPORTED_IMAGE.search(name):
        return "images of a kind that is not read"
    return "other files"
