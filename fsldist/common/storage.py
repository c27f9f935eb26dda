"""Files on a local disk or in an object store, behind one small path type."""

import functools
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from fsldist.common.errors import UserError

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem

LOCK = ".lock"


@functools.cache
def _connect(root: str) -> tuple["FileSystem", str]:
    from pyarrow import ArrowException, fs

    if "://" not in root:
        return fs.LocalFileSystem(), root
    try:
        return fs.FileSystem.from_uri(root)
    except ArrowException as error:
        raise UserError(f"Cannot open {root.partition('?')[0]}: {error}") from None


@dataclass(frozen=True)
class Location:
    """An absolute path or a URI, which means the same on every node and in every working folder."""

    root: str
    parts: tuple[str, ...] = ()

    @classmethod
    def of(cls, place: "str | Path | Location") -> "Location":
        if isinstance(place, Location):
            return place
        text = str(place).removeprefix("file://")
        return cls(text if "://" in text else str(Path(text).expanduser().resolve()))

    def __truediv__(self, name: str) -> "Location":
        return Location(self.root, (*self.parts, name))

    def __str__(self) -> str:
        base, mark, options = (self.root, "", "") if self.is_local else self.root.partition("?")
        return "/".join([base.rstrip("/"), *self.parts]) + mark + options

    @property
    def is_local(self) -> bool:
        return "://" not in self.root

    @property
    def filesystem(self) -> "FileSystem":
        return _connect(self.root)[0]

    @property
    def path(self) -> str:
        """The path within `filesystem`."""
        return "/".join([_connect(self.root)[1].rstrip("/"), *self.parts])

    def info(self) -> "FileInfo":
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type.name != "NotFound"

    def names(self) -> list[str]:
        """What a folder holds, without its lock and the files that are still being written."""
        from pyarrow.fs import FileSelector

        entries = self.filesystem.get_file_info(FileSelector(self.path, allow_not_found=True))
        names = (entry.base_name for entry in entries)
        return sorted(name for name in names if name not in (LOCK, ".DS_Store") and not name.endswith(".partial"))

    def open(self) -> Any:
        return self.filesystem.open_input_file(self.path)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write(self, content: bytes) -> None:
        """Readers see the old content or the new, never a part."""
        if self.is_local:
            with replacing(Path(self.path)) as file:
                file.write(content)
        else:  # An object appears only when its upload is complete.
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(content)

    def remove(self) -> None:
        if self.info().is_file:
            self.filesystem.delete_file(self.path)
        elif self.exists():
            self.filesystem.delete_dir(self.path)


@contextmanager
def replacing(path: Path) -> Iterator[Any]:
    """A file to write, which takes the place of `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def exclusive(folder: Location, wait: bool = False) -> Iterator[None]:
    """Keeps a second command out of a local folder. The lock ends with its process, however that ends."""
    if not folder.is_local:
        yield
        return
    from filelock import FileLock, Timeout

    lock = FileLock(Path(folder.path) / LOCK)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise UserError(f"Another command is working on {folder}. Wait for it, or stop it.") from None
    try:
        for left_by_a_kill in Path(folder.path).glob("*/**/.*.partial"):
            left_by_a_kill.unlink()
        yield
    finally:
        lock.release()


def output_location(place: str | Path | Location) -> Location:
    """A place to write, unless Ray will delete it."""
    location = Location.of(place)
    if location.is_local and "/runtime_resources/" in location.root:
        raise UserError(
            f"{location} is inside the job's uploaded folder, which Ray deletes. "
            "Give an absolute path or a URI that every node can reach."
        )
    return location


def output_file(path: str | Path) -> Path:
    """As `output_location`, for what is written only to a local disk."""
    if re.match(r"\w+:/", str(path)):  # A Path has lost the second slash.
        raise UserError(f"{path} must be on a local disk.")
    return Path(output_location(path).root)


def home() -> Location:
    """Where runs and prepared benchmarks go by default."""
    return Location.of(os.environ.get("FSLDIST_HOME") or platformdirs.user_data_dir("fsldist"))


def cache_folder() -> Path:
    """This node's folder for what can be made again."""
    return Path(os.environ.get("FSLDIST_CACHE") or platformdirs.user_cache_dir("fsldist")).expanduser()


def shipped(folder: str) -> Path:
    """A data folder of the project: inside the package in a wheel, beside it in a checkout or upload."""
    package = Path(__file__).parents[1]
    in_wheel = package / "shipped" / folder
    return in_wheel if in_wheel.is_dir() else package.parent / folder
