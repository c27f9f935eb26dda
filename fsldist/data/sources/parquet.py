"""Parquet files that hold the images themselves, as on Hugging Face."""

import re
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from fsldist.common.errors import UserError, few, unknown
from fsldist.data.images import UnreadableImage
from fsldist.data.manifest import SPLITS
from fsldist.data.names import split_named_in
from fsldist.data.sources.columns import class_column, no_class_column, splits_in
from fsldist.data.sources.sample import Hints, Label, Sample, why_no_class
from fsldist.data.sources.table_files import is_chosen, plain_columns
from fsldist.data.sources.tree import Tree, folder_of
from fsldist.data.sources.vocabulary import splits_among

IMAGE_COLUMNS = ("image", "img", "jpg", "png", "webp", "image_bytes")
SHARD_NUMBER = re.compile(r"(^|[._-])(part[._-]?)?\d+([._-].*)?\.parquet$|\.parquet$", re.IGNORECASE)


def _image_column(schema: pa.Schema) -> str | None:
    """One with a usual name comes first, as there may be masks too."""
    found = []
    for column in schema:
        is_struct = pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0
        if is_struct or (column.name.lower() in IMAGE_COLUMNS and "binary" in str(column.type)):
            found.append(str(column.name))
    return min(found, key=lambda name: name.lower() not in IMAGE_COLUMNS, default=None)


def read(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    image_columns = {}
    for name in tree.find(r"[^/]*\.parquet"):
        if hints.labels == "folders" or not is_chosen(name, hints.labels):
            continue
        with tree.open(name) as file:
            try:
                column = _image_column(pq.read_schema(file))
            except pa.ArrowException as error:
                raise UserError(f"{name} is cut short or is no Parquet file: {error}") from None
        tree.used.discard(name)
        if column:
            image_columns[name] = column
    if not image_columns:
        return None
    splits = _splits_of_files(list(image_columns), hints)
    tree.pass_over([name for name in image_columns if name not in splits], "of a split that is not train, val or test")
    return (sample for name in splits for sample in _read_file(tree, name, image_columns[name], splits[name], hints))


def _splits_of_files(files: list[str], hints: Hints) -> dict[str, str | None]:
    """The files to read. A split is named in the file, as in train-00000-of-00002.parquet, or by its folder."""
    stems = {file: SHARD_NUMBER.sub("", file.rpartition("/")[2]) for file in files}
    names: dict[str, tuple[str, str]] = {}
    for file, stem in stems.items():
        above, _, folder = folder_of(file).rpartition("/")
        is_named_by_folder = not stem or (splits_among([folder]) and not split_named_in(stem))
        names[file] = (above, folder) if is_named_by_folder else (folder_of(file), stem)
    known = splits_among({name for _, name in names.values()})
    if not known or hints.labels not in (None, "tables"):
        return {file: split_named_in(file) for file in files}
    folders_of: dict[str, set[str]] = defaultdict(set)
    for folder, name in names.values():
        if name in known:
            folders_of[known[name]].add(folder)
    for split, folders in folders_of.items():
        if len(folders) > 1 and not hints.labels:
            raise UserError(
                f"There is a {split} split in each of {few(sorted(folders))}. If they are versions of one data set, "
                "give one of those folders as the source. If they are parts of it, pass --labels tables."
            )
    return {file: known[name] for file, (_, name) in names.items() if name in known}


def _read_file(tree: Tree, name: str, image_column: str, split_of_file: str | None, hints: Hints) -> Iterator[Sample]:
    with tree.open(name) as file:
        table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        columns = plain_columns(table)
        column = class_column(name, columns, hints.label_column)
        if not (column and any(column.marks)) and (column or split_of_file == "test"):
            tree.pass_over([name], "images with no classes")
            return
        if not column:
            raise (
                unknown("column", hints.label_column, columns) if hints.label_column else no_class_column(name, columns)
            )
        if column.title not in tree.labels_from:
            tree.labels_from.append(column.title)
        splits = splits_in(name, columns, len(column.marks))
        images = (image for batch in table.iter_batches(64, columns=[image_column]) for image in batch[0].to_pylist())
        for number, (image, marks, split) in enumerate(zip(images, column.marks, splits, strict=True)):
            content, path = (image["bytes"], image.get("path")) if isinstance(image, dict) else (image, None)
            source = f"{name}#{number}" + (f" {path}" if path else "")
            if split not in (*SPLITS, None):
                tree.pass_over([source], f"images of the split {split!r}, which is not train, val or test")
            elif len(marks) != 1:
                yield Sample(source, None, UnreadableImage(why_no_class(marks)))
            else:
                content = UnreadableImage("the row holds no image bytes") if content is None else content
                yield Sample(source, Label(marks[0], split or split_of_file), content)
