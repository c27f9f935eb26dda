"""The tables of a source that name its images: CSV and text, JSON, JSON Lines, Parquet, and JSON beside each image."""

import csv
import fnmatch
import functools
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fsldist.common.errors import UserError, few
from fsldist.data.images import IMAGE_NAME
from fsldist.data.names import loose
from fsldist.data.sources.archives import ARCHIVE_ERRORS
from fsldist.data.sources.columns import cell_text
from fsldist.data.sources.finder import Finder
from fsldist.data.sources.folders import Folders
from fsldist.data.sources.tree import Tree, folder_of
from fsldist.data.sources.vocabulary import BESIDE_IMAGES, words
from fsldist.data.tables import COLUMNS, HEADER_WITHIN, SEPARATORS, as_text, csv_rows

TABLE_NAME = r"[^/]*\.(csv|tsv|txt|json|jsonl|ndjson|parquet|xlsx|ods)"
SIDECARS = "the JSON beside each image"
PLACEHOLDERS = "placeholders, not classes"
UNRELATED = "not a table of these images and their classes"
WORKBOOKS = ("xlsx", "ods")
WORKBOOK_TEXT = re.compile(r"xl/(sharedStrings|worksheets/sheet1)\.xml|content\.xml")
WORKBOOK_BYTES = 1 << 20
SAMPLED_ROWS = 2000
"""Of a large file, this many rows spread over it say whether it is about the images."""


@dataclass
class LabelTable:
    name: str
    files: list[str]
    """What each row calls its image."""
    columns: dict[str, list[Any]]
    """The other columns. With no header, they are called 1, 2, 3 and so on."""
    lines: Sequence[int]
    paths: list[str]
    """The source's files that it was read from."""
    has_header: bool = True

    def where(self, row: int) -> str:
        return self.paths[row] if self.name == SIDECARS else f"{self.name}, line {self.lines[row]}"


def is_chosen(name: str, labels: str | None) -> bool:
    """Whether --labels allows a table."""
    if labels in (None, "tables"):
        return True
    return any(f"/{name}".endswith(f"/{labels}") or fnmatch.fnmatch(name, start + str(labels)) for start in ("", "*/"))


class TableReader:
    def __init__(self, tree: Tree, folders: Folders) -> None:
        self.tree, self.folders = tree, folders

    @functools.cached_property
    def finder(self) -> Finder:
        # A mask has the name of its image, and may lie nearer to the table.
        masks = {
            folder
            for folder, place in self.folders.places.items()
            if place.is_aside and BESIDE_IMAGES.intersection(words(folder))
        }
        return Finder([image for image in self.tree.images if folder_of(image) not in masks], self.folders)

    def tables(self, labels: str | None) -> Iterator[LabelTable]:
        """Those that name images. Any other is passed over."""
        names = [name for name in self.tree.find(TABLE_NAME) if is_chosen(name, labels)]
        if labels and labels != "tables" and not names and Path(labels).expanduser().is_file():
            names = [self.tree.include(Path(labels).expanduser())]
        if labels in (None, "tables"):
            submissions = {name for name in names if "submission" in name.rpartition("/")[2].lower()}
            self.tree.pass_over(sorted(submissions), PLACEHOLDERS)
            names = [name for name in names if name not in submissions]
        if not names:
            return
        sidecars = {name: self.finder.namesake(name) for name in names if name.lower().endswith(".json")}
        described = {name: image for name, image in sidecars.items() if image}
        if described:
            records = [_record(_parsed(self.tree.read(name))) for name in described]
            yield LabelTable(SIDECARS, list(described.values()), _columns(records), [], list(described))
        saved_as_csv = {name[:-4] for name in names if name.lower().endswith(".csv")}
        for name in names:
            if name.lower().endswith(WORKBOOKS) and name.rpartition(".")[0] in saved_as_csv:
                continue
            # Text that is named after an image is its caption or its boxes.
            if name in described or (name.lower().endswith(".txt") and self.finder.knows(name[:-4])):
                continue
            try:
                table = self._read(name)
            except (*ARCHIVE_ERRORS, csv.Error, pa.ArrowException) as error:
                self.tree.pass_over([name], f"cannot be read ({error})")
                continue
            if table:
                yield table
            else:
                self.tree.pass_over([name], UNRELATED)

    def _read(self, name: str) -> LabelTable | None:
        kind = name.rpartition(".")[2].lower()
        if kind == "parquet":
            with self.tree.open(name) as file:
                return self._from_columns(name, plain_columns(pq.ParquetFile(file)))
        content = self.tree.read(name)
        if kind in WORKBOOKS:
            self._refuse_workbook_of_images(name, content)
            return None
        if kind in ("json", "jsonl", "ndjson"):
            return self._from_json(name, content)
        return self._from_text(name, content, SEPARATORS + " ")

    def _refuse_workbook_of_images(self, name: str, content: bytes) -> None:
        with zipfile.ZipFile(io.BytesIO(content)) as workbook:
            for part in filter(WORKBOOK_TEXT.fullmatch, workbook.namelist()):
                with workbook.open(part) as file:
                    texts = set(re.findall(r">([^<>]+)<", file.read(WORKBOOK_BYTES).decode(errors="ignore")))
                if sum(self.finder.knows(text) and not text.isdigit() for text in texts) > 1:
                    classes = few(sorted(self.folders.classes))
                    remedy = f" Or, if the folders are the classes ({classes}), pass --labels folders."
                    raise UserError(
                        f"{name} names the images, but workbooks are not read. Save it there as “CSV UTF-8”."
                        + (remedy if self.folders.have_classes else "")
                    )

    def _from_json(self, name: str, content: bytes) -> LabelTable | None:
        whole = _parsed(content)
        if isinstance(whole, dict) and any(map(self.finder.knows, whole)):  # From file to class, or to a record.
            whole = [{"filename": file} | (_record(value) or {"label": value}) for file, value in whole.items()]
        for records in whole.values() if isinstance(whole, dict) else [whole]:  # The list may stand under any key.
            if isinstance(records, list) and (table := self._from_columns(name, _columns(list(map(_record, records))))):
                return table
        if isinstance(whole, list) or (whole is not None and b"\n" in content.strip()):
            return None
        rows = {number: _parsed(line) for number, line in enumerate(content.splitlines(), 1) if line.strip()}
        table = self._from_columns(name, _columns([_record(row) for row in rows.values()]), list(rows))
        if table and (broken := [number for number, row in rows.items() if not isinstance(row, dict)]):
            raise UserError(f"{name}, line {broken[0]} is not a JSON object in UTF-8.")
        return table

    def _from_columns(
        self, name: str, columns: dict[str, list[Any]], lines: Sequence[int] | None = None, has_header: bool = True
    ) -> LabelTable | None:
        scores = {title: self._score(title, _spread(values), has_header) for title, values in columns.items()}
        if not scores or not max(scores.values())[0]:
            return None
        files = list(map(cell_text, columns.pop(max(scores, key=scores.__getitem__))))
        return LabelTable(name, files, columns, lines or range(1, len(files) + 1), [name], has_header)

    def _score(self, title: str, values: Sequence[object], has_header: bool) -> tuple[bool, bool, int, int]:
        """Whether a column names images; then how well, to choose among several."""
        cells = {str(value) for value in values if isinstance(value, str | int)}
        known = list(filter(self.finder.knows, cells))
        are_numbers = all(map(str.isdigit, known))
        # Any count or class number may equal the name of an image, and any text may mention one.
        is_most = 2 * len(known) > len(cells)
        if are_numbers:
            names_images = is_most and bool(re.search("id|im|file|name|path|photo|key", title.lower()))
        else:
            names_images = has_header or is_most
        preference = COLUMNS["file"].index(loose(title)) if loose(title) in COLUMNS["file"] else len(COLUMNS["file"])
        return names_images, not are_numbers, len(known), -preference

    def _from_text(self, name: str, content: bytes, separators: str) -> LabelTable | None:
        # Read loosely at first: a file in another encoding is an error only if it is about the images.
        lines = content.replace(b"\0", b"").decode("utf-8-sig", errors="ignore").splitlines()
        sample = "\n".join(lines[:HEADER_WITHIN] + list(_spread(lines[HEADER_WITHIN:])))
        trials = {mark: self._from_rows(name, list(csv_rows(sample, mark))) for mark in separators if mark in sample}
        found = {mark: table for mark, table in trials.items() if table}
        if not found:
            return None

        def fit(mark: str) -> tuple[int, int]:
            table = found[mark]
            return sum(map(self.finder.knows, table.files)), sum(map(any, zip(*table.columns.values(), strict=True)))

        return self._from_rows(name, list(csv_rows(as_text(name, content), max(found, key=fit))))

    def _from_rows(self, name: str, rows: list[tuple[int, list[str]]]) -> LabelTable | None:
        place = self._header_row([cells for _, cells in rows[:HEADER_WITHIN]])
        header = [] if place is None else rows[place][1]
        body = [(line, cells) for line, cells in rows[0 if place is None else place + 1 :] if cells != header]
        body = [(line, cells) for line, cells in body if cells[0][:1] != "#" or any(map(self.finder.knows, cells))]
        width = len(header) or max((len(cells) for _, cells in body), default=0)
        columns: dict[str, list[Any]] = {}
        for number in range(width):
            title = header[number].lstrip("# ") if header else ""
            title = title if title and title not in columns else str(number + 1)
            columns[title] = [cells[number] if number < len(cells) else "" for _, cells in body]
        return self._from_columns(name, columns, [line for line, _ in body], bool(header))

    def _header_row(self, rows: list[list[str]]) -> int | None:
        """Among the rows above the first image's, one with a usual name for files; else the fullest."""
        above: dict[int, tuple[bool, int]] = {}
        for number, cells in enumerate(rows):
            has_usual_name = any(loose(cell.lstrip("#")) in COLUMNS["file"] for cell in cells)
            names_a_file = (
                IMAGE_NAME.search(cell) or (self.finder.knows(cell) and not cell.isdigit()) for cell in cells
            )
            if not has_usual_name and any(names_a_file):
                break
            if len(cells) > 1:
                above[number] = has_usual_name, sum(map(bool, cells))
        return max(above, key=above.__getitem__, default=None)


def plain_columns(file: pq.ParquetFile) -> dict[str, list[Any]]:
    """Those of text and numbers, and of lists of text or integers. Images and embeddings are not read."""

    def is_plain(kind: pa.DataType) -> bool:
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return is_plain(kind.value_type) and not pa.types.is_floating(kind.value_type)
        return not pa.types.is_nested(kind) and "binary" not in str(kind)

    names = [column.name for column in file.schema_arrow if is_plain(column.type)]
    columns: dict[str, list[Any]] = file.read(names).to_pydict()
    # Hugging Face keeps the names of numbered classes in the schema, and gives -1 to an image with none.
    info = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}")).get("info", {})
    for name, feature in info.get("features", {}).items():
        if name in columns and isinstance(feature, dict) and (classes := feature.get("names")):
            columns[name] = [None if number is None or number < 0 else classes[number] for number in columns[name]]
    return columns


def _spread(values: Sequence[Any]) -> Sequence[Any]:
    return values[:: 1 + len(values) // SAMPLED_ROWS]


def _parsed(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def _record(value: object, prefix: str = "") -> dict[str, object]:
    """An object's fields. Those of an object within it are called `outer.inner`."""
    record: dict[str, object] = {}
    for key, inner in value.items() if isinstance(value, dict) else ():
        if isinstance(inner, dict):
            record |= _record(inner, f"{prefix}{key}.")
        elif not isinstance(inner, list) or all(isinstance(each, str | int) for each in inner):
            record[prefix + key] = inner
    return record


def _columns(records: Sequence[Mapping[str, object]]) -> dict[str, list[Any]]:
    counts = Counter(name for record in records for name in record)
    # A field that few records have is no column. Keeping each would take memory by the square.
    return {name: [record.get(name) for record in records] for name, n in counts.items() if 100 * n >= len(records)}
