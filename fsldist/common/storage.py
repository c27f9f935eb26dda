"""Files on a local disk or in an object store, behind one small path type."""

import fcntl
import functools
import os
import re
import shutil
import stat
import tempfile
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any

import platformdirs

from fsldist.common.errors import UserError
from fsldist.common.messages import progress, say

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem

LOCK = ".lock"
DOWNLOADS_AT_ONCE = 8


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

    def files(self) -> dict[str, "FileInfo"]:
        """The files in a folder at any depth, by their relative paths, in order."""
        from pyarrow.fs import FileSelector

        entries = self.filesystem.get_file_info(FileSelector(self.path, recursive=True))
        files = sorted((entry for entry in entries if entry.is_file), key=lambda entry: entry.path)
        return {file.path.removeprefix(self.path).lstrip("/"): file for file in files}

    def open(self) -> Any:
        return self.filesystem.open_input_file(self.path)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write(self, content: bytes) -> None:
        """Readers see the old content or the new, never a part, however the writer is stopped."""
        if self.is_local:
            with replacing(Path(self.path)) as file:
                file.write(content)
        elif threading.current_thread() is threading.main_thread():
            # Closing a stream commits what it has so far, and pyarrow cannot abandon one. Signals raise their
            # exceptions only in the main thread, so another one uploads, and an interrupt waits for it.
            with ThreadPoolExecutor(1) as uploader:
                uploader.submit(self._upload, content).result()
        else:
            self._upload(content)

    def _upload(self, content: bytes) -> None:
        whole = memoryview(content)  # What is not bytes must fail before there is a stream to close.
        with self.filesystem.open_output_stream(self.path, compression=None) as stream:
            stream.write(whole)

    def remove(self) -> None:
        if self.info().is_file:
            self.filesystem.delete_file(self.path)
        elif self.exists():
            self.filesystem.delete_dir(self.path)


@contextmanager
def local_copy(place: "str | Path | Location") -> Iterator[Path]:
    """A file or folder on this disk. One in an object store is downloaded, for as long as the block lasts."""
    if (location := Location.of(place)).is_local:
        yield Path(str(place).removeprefix("file://")).expanduser()
        return
    shown = without_keys(str(location))
    if not location.exists():
        raise UserError(f"{shown} does not exist.")
    is_file = location.info().is_file
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="source-", dir=cache_folder()) as folder:
        root = Path(folder, PurePosixPath(location.path).name)
        targets = {location: root} if is_file else {location / name: root / name for name in location.files()}
        # A key is any text, and may spell a path that leads elsewhere.
        if any(".." in target.relative_to(folder).parts for target in targets.values()):
            raise UserError(f"{shown} has a name with `..` in it, which cannot be a file's.")
        with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool, progress("Downloading file", len(targets)) as advance:
            for done, _ in enumerate(pool.map(_download, targets, targets.values()), start=1):
                advance(done)
        yield root


def _download(source: Location, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open() as opened, target.open("wb") as file:
        shutil.copyfileobj(opened, file, 1 << 24)


def without_keys(uri: str) -> str:
    """For showing. A URI may hold a secret, before its host or among its options."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", uri)


def _open_locked(path: Path, needs_lock: bool) -> IO[bytes]:
    """Creates a file if need be, and holds its lock until it is closed or the process ends."""
    while True:
        file = path.open("wb")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another command, which holds {path}")
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:  # Some cluster file systems have no locks.
            if needs_lock:
                raise UserError(f"Cannot lock {path}: {error}. Work on a copy on a local disk.") from None
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        file.close()  # The last holder removed it, so its lock keeps no one out.


def _remove_abandoned_partials(path: Path) -> None:
    """Those that a killed writer left. A live writer holds the lock of its own."""
    is_partial = re.compile(rf"\.{re.escape(_short_name(path))}\.[0-9a-f]{{8}}\.partial").fullmatch
    for name in filter(is_partial, os.listdir(path.parent)):  # noqa: PTH208  # Much quicker in a full folder.
        with suppress(OSError), path.with_name(name).open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.with_name(name).unlink()


def _short_name(path: Path) -> str:
    """Leaves room for a suffix within the 255 bytes of a name."""
    return os.fsencode(path.name)[:200].decode(errors="ignore")


def _copy_permissions(path: Path, file: IO[bytes]) -> None:
    with suppress(FileNotFoundError, PermissionError):  # It is new; or the disk, like FAT, has no permissions.
        old = path.stat()
        os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
        os.fchown(file.fileno(), -1, old.st_gid)


@contextmanager
def replacing(path: Path) -> Iterator[Any]:
    """A file to write, which takes the place and the permissions of `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_partials(path)
    partial = path.with_name(f".{_short_name(path)}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with _open_locked(partial, needs_lock=False) as file:
            _copy_permissions(path, file)
            yield file
            file.flush()
            os.fsync(file.fileno())
            partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def updating(path: Path) -> Iterator[None]:
    """Hold this from reading a file until it is replaced. A second updater waits, and then reads the new file."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{_short_name(path)}{LOCK}")
    with _open_locked(lock, needs_lock=True):
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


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


def is_held(folder: Location) -> bool:
    """Whether a command has it `exclusive` now. In an object store that cannot be known."""
    if not (folder.is_local and (folder / LOCK).exists()):
        return False
    with Path(folder.path, LOCK).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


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
