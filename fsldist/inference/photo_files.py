"""The image files in a folder, an archive or an object store."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fsldist.common.errors import UserError, listing
from fsldist.common.messages import say
from fsldist.common.storage import Location, local_copy, without_keys
from fsldist.data.images import IMAGE_NAME, UnreadableImage
from fsldist.data.sources.archives import ARCHIVE
from fsldist.data.sources.tree import LITTER, MAX_FILE_BYTES, Tree

File = tuple[str, Callable[[], object]]
"""Its name, and what reads it. That may return the reason why it cannot be read."""


def holding(content: object) -> Callable[[], object]:
    return lambda: content


def files_at(place: str) -> Iterator[File]:
    """As in `prepare`, a folder's archives are entered only if it has no loose images."""
    is_remote = not Location.of(place).is_local
    name = without_keys(place) if is_remote else str(Path(place.removeprefix("file://")).expanduser())
    try:
        yield from _in_a_store(Location.of(place), name) if is_remote else _on_a_disk(Path(name), name)
    except (OSError, UserError) as error:
        yield name, holding(UnreadableImage(str(error)))


def _on_a_disk(path: Path, shown_as: str) -> Iterator[File]:
    if not path.exists():
        raise OSError("no such file or folder")
    with Tree(path) as tree:
        if path.is_file() and not tree.archives():
            yield shown_as, functools.partial(tree.read, path.name)
        elif tree.images:
            _tell_of_others(list(tree.files), tree.images, shown_as)
            yield from ((str(Path(shown_as, name)), functools.partial(tree.read, name)) for name in tree.images)
        elif path.is_dir() and tree.archives():
            _tell_of_others(list(tree.files), tree.archives(), shown_as)
            for archive in tree.archives():
                yield from files_at(str(path / archive))
        else:
            tree.enter_archives()
            if not tree.images:
                raise OSError(f"{'a folder' if path.is_dir() else 'an archive'} with no images")
            _tell_of_others(list(tree.files), tree.images, shown_as)
            # Read here and in order, since threads cannot share an archive.
            yield from (
                (f"{shown_as}/{name.partition('/')[2]}", holding(content))
                for name, content in tree.contents(tree.images)
            )


def _in_a_store(root: Location, shown_as: str) -> Iterator[File]:
    if not root.exists():
        raise OSError("no such file or folder")
    if root.info().is_file:
        files = {shown_as: root}
    else:
        files = {f"{shown_as.rstrip('/')}/{name}": root / name for name in root.files() if not LITTER.search(name)}
    images = [name for name in files if IMAGE_NAME.search(name)]
    archives = [] if images else [name for name in files if ARCHIVE.search(name)]
    if not (used := images or archives or list(files) * root.info().is_file):
        raise OSError("a folder with no images")
    _tell_of_others(list(files), used, shown_as)
    for name in used:
        if archives:
            with local_copy(files[name]) as path:
                yield from _on_a_disk(path, name)
        else:
            yield name, functools.partial(_download, files[name])


def _download(file: Location) -> bytes:
    with file.open() as opened:
        if opened.size() > MAX_FILE_BYTES:
            raise OSError(f"past the limit of {MAX_FILE_BYTES:,} bytes")
        return opened.read()


def _tell_of_others(files: Sequence[str], used: Sequence[str], place: str) -> None:
    if others := sorted(set(files) - set(used)):
        say(f"Passed over {len(others):,} file(s) in {place}, which are no images:{listing(map(repr, others))}")
