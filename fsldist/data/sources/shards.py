"""Existing WebDataset shards: anyone's, or prepared data that is to be split anew."""

from collections.abc import Iterator

from fsldist.common.storage import Location
from fsldist.data.manifest import MANIFEST, Shard, read_manifest
from fsldist.data.names import split_named_in
from fsldist.data.shards import read_images
from fsldist.data.sources.sample import Hints, Label, Sample
from fsldist.data.sources.tree import Tree


def read_prepared(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    if MANIFEST not in tree.files:
        return None
    root = Location.of(tree.folder)
    header, table = read_manifest(root)
    tree.used.update(tree.files)
    rows = (row for batch in table.to_batches(1024) for row in batch.to_pylist())
    files = (content for shard in header["shards"] for content in read_images(root, Shard(**shard)))
    return (
        Sample(row["source"], Label(row["class"], row["split"]), file) for row, file in zip(rows, files, strict=True)
    )


def _key(name: str) -> str:
    """WebDataset groups the files whose names agree up to the first dot."""
    folder, _, file = name.rpartition("/")
    return f"{folder}/{file.partition('.')[0]}"


def read(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    """Samples of an image and a `.cls` member. A `classnames.txt` or `classes.txt` names the numbers, from 0."""
    members = tree.find(r"[^/]*\.cls")
    if not members or not tree.images:
        return None
    name_files = tree.find(r"class(names|es)\.txt")
    names = tree.lines(name_files[0]) if name_files else None
    labels: dict[str, Label] = {}
    for member in members:
        name = tree.read(member).decode().strip()
        label = Label(names[int(name)] if names else name, split_named_in(member.rpartition("/")[0]))
        if labels.setdefault(_key(member), label) != label:
            raise ValueError(f"the sample {_key(member)} has two classes")
    return (Sample(name, labels.get(_key(name)), content) for name, content in tree.contents(tree.images))
