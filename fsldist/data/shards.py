"""WebDataset shards: written reproducibly, and read only once they match the manifest."""

import hashlib
import io
import tarfile
from collections.abc import Iterator, Mapping

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.data.manifest import Shard

REMEDY = "Copy it again, or run `fsldist prepare` again."


def write_shard(root: Location, path: str, samples: Mapping[str, Mapping[str, bytes]]) -> Shard:
    """samples: by key, each member's content by its extension."""
    buffer = io.BytesIO()
    # Not webdataset's own writer, whose import of torch takes as long as a thousand photos.
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for key, members in samples.items():
            for extension, member in members.items():
                header = tarfile.TarInfo(f"{key}.{extension}")
                header.size = len(member)
                tar.addfile(header, io.BytesIO(member))
    content = buffer.getvalue()
    (root / path).write(content)
    return Shard(path, len(samples), len(content), hashlib.sha256(content).hexdigest())


def shard_stamp(root: Location, shard: Shard) -> tuple[str, str, int]:
    """What changes when a shard is rewritten. A missing or cut shard is found here, without reading it."""
    file = root / shard.path
    info = file.info()
    if not info.is_file:
        raise UserError(f"The shard {file} is missing. {REMEDY}")
    if info.size != shard.size:
        raise UserError(f"The shard {file} has {info.size:,} bytes; the manifest says {shard.size:,}. {REMEDY}")
    return str(file), shard.sha256, info.mtime_ns


def verified_bytes(root: Location, shard: Shard) -> bytes:
    content = (root / shard.path).read()
    if hashlib.sha256(content).hexdigest() != shard.sha256:
        raise UserError(f"The shard {root / shard.path} was altered: its hash is not the manifest's. {REMEDY}")
    return content


def read_images(root: Location, shard: Shard) -> Iterator[bytes]:
    """The image files of a shard, in order."""
    # Not `WebDataset(url)`: it runs `pipe:` URLs in a shell, and ends silently on a cut shard.
    from webdataset.tariterators import tar_file_iterator

    stream = io.BytesIO(verified_bytes(root, shard))
    for member in tar_file_iterator(stream, select_files=lambda name: not name.endswith(".cls")):
        yield member["data"]
