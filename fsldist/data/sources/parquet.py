"""Hugging Face-style Parquet: a column of image files and a column of labels."""

import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from fsldist.common.errors import UserError, unknown
from fsldist.data.images import UnreadableImage
from fsldist.data.names import split_named_in
from fsldist.data.sources.sample import Hints, Label, Sample
from fsldist.data.sources.tree import Tree

LABEL_COLUMNS = ("fine_label", "label", "labels", "class", "class_name", "category")


def _image_column(schema: pa.Schema) -> str | None:
    for column in schema:
        is_struct = pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0
        if is_struct or (column.name.lower() in ("image", "img") and "binary" in str(column.type)):
            return str(column.name)
    return None


def _label_column(name: str, schema: pa.Schema, hints: Hints) -> str:
    if hints.label_column and hints.label_column not in schema.names:
        raise unknown("column", hints.label_column, schema.names)
    usual = (column for wanted in LABEL_COLUMNS for column in schema.names if column.lower() == wanted)
    if not (column := hints.label_column or next(usual, None)):
        raise UserError(f"{name} has the columns {', '.join(schema.names)}. Name the class's with --label-column.")
    return column


def read(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    tables = []
    for name in tree.find(r"[^/]*\.parquet"):
        with tree.open(name) as file:
            try:
                schema = pq.read_schema(file)
            except pa.ArrowException as error:
                raise UserError(f"{name} is cut short or is no Parquet file: {error}") from None
        if images := _image_column(schema):
            tables.append((name, images, _label_column(name, schema, hints)))
        else:
            tree.used.discard(name)
    return (sample for table in tables for sample in _read_table(tree, *table)) if tables else None


def _read_table(tree: Tree, name: str, images: str, labels: str) -> Iterator[Sample]:
    with tree.open(name) as file:
        table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        info = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", b"{}")).get("info", {})
        names = info.get("features", {}).get(labels, {}).get("names")
        split = split_named_in(name)
        rows = (row for batch in table.iter_batches(64, columns=[images, labels]) for row in batch.to_pylist())
        for number, row in enumerate(rows):
            image, label = row[images], row[labels]
            content, path = (image["bytes"], image.get("path")) if isinstance(image, dict) else (image, None)
            if not isinstance(label, int | str | None):
                raise UserError(f"The column {labels!r} of {name} holds {label!r}, which is not one class.")
            if isinstance(label, int):  # Hugging Face gives -1 to an image with no label.
                label = None if label < 0 else names[label] if names else str(label)
            yield Sample(
                f"{name}#{number}" + (f" {path}" if path else ""),
                Label(label, split) if label else None,
                UnreadableImage("the row holds no image bytes") if content is None else content,
            )
