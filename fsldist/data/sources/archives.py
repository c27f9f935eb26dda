"""The members of tar and zip archives. Their names are only ever labels, never paths to write to."""

import functools
import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from fsldist.common.errors import UserError

ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
# zipfile raises RuntimeError for a password, and NotImplementedError (a kind of it) for an unknown compression.
ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

Openers = dict[str, Callable[[], IO[bytes]]]


def members(path: Path, stack: ExitStack) -> tuple[Openers, list[str]]:
    """What opens each file, for as long as `stack` lasts; and the folders that the archive lists."""
    try:
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path, metadata_encoding="utf-8"))
            named = {_tidy(info.filename.replace("\\", "/")): info for info in archive.infolist()}
            files = {name: functools.partial(archive.open, info) for name, info in named.items() if not info.is_dir()}
            return dict(files), [name for name in named if name not in files]
        return _Tar(path, stack).members()
    except UnicodeDecodeError:
        raise UserError(f"The names in {path} are not UTF-8. Unpack it, and give the folder.") from None
    except ARCHIVE_ERRORS as error:
        raise UserError(f"{path} is cut short, damaged or no archive: {str(error).splitlines()[0]}") from None


def _tidy(name: str) -> str:
    return posixpath.normpath("/" + name).lstrip("/")


@functools.lru_cache(8)
def _open_tar(path: Path) -> tarfile.TarFile:
    """Few are open at once, since a source may have thousands."""
    return tarfile.open(path)


class _Tar:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path = path
        stack.callback(_open_tar.cache_clear)

    def members(self) -> tuple[Openers, list[str]]:
        openers: Openers = {}
        links, folders = {}, []
        with tarfile.open(self.path) as archive:
            while info := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # A header is ten times what we need of it.
                name = _tidy(info.name)
                if info.isreg():
                    openers[name] = functools.partial(self._open, info.offset_data, info.size)
                elif info.islnk() or info.issym():
                    start = posixpath.dirname(name) if info.issym() else ""
                    links[name] = _tidy(posixpath.join(start, info.linkname))
                elif info.isdir():
                    folders.append(name)
            # tarfile takes a cut at a header for the end of the archive. A whole one ends in zeros.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it has no end marker")
        return openers | {name: openers.get(target, _link_to_nothing) for name, target in links.items()}, folders

    def _open(self, offset: int, size: int) -> IO[bytes]:
        info = tarfile.TarInfo()
        info.offset_data, info.size = offset, size
        return tarfile.ExFileObject(_open_tar(self.path), info)


def _link_to_nothing() -> IO[bytes]:
    raise OSError("a link to something outside the archive")
