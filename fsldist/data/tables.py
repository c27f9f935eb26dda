"""CSV files, as people and spreadsheets save them."""

import csv
import io
from collections.abc import Iterator

from fsldist.common.errors import UserError
from fsldist.data.names import SPLIT_WORDS, loose

# What a header may call each column. An earlier name is preferred.
COLUMNS = {
    "file": (
        "filename",
        "filepath",
        "imagepath",
        "imagename",
        "path",
        "file",
        "image",
        "img",
        "imageid",
        "fname",
        "id",
    ),
    "class": ("class", "classname", "label", "labelname", "category", "wnid", "classes", "labels", "classid"),
    "split": ("split", "set", "subset", "partition", "phase"),
}
SEPARATORS = ",;\t|"
HEADER_WITHIN = 20


def as_text(name: str, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text. Save it as “CSV UTF-8”.") from None


def csv_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with its line number."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells


def _places(header: list[str]) -> dict[str, int]:
    cells = [loose(cell.lstrip("#")) for cell in header]
    found = {column: [cells.index(name) for name in names if name in cells] for column, names in COLUMNS.items()}
    return {column: places[0] for column, places in found.items() if places}


def read_table(name: str, content: bytes, required: tuple[str, ...]) -> list[tuple[str, dict[str, str]]]:
    """Each row under the header, with where it stands for messages. Title rows and empty rows are passed over."""
    text = as_text(name, content)
    try:
        for separator in SEPARATORS:
            rows = csv_rows(text, separator)
            for _, (_, header) in zip(range(HEADER_WITHIN), rows, strict=False):
                places = _places(header)
                if set(required) <= set(places):
                    body = ((line, cells) for line, cells in rows if cells != header)
                    return [_row(f"{name}, line {line}", cells, places, required) for line, cells in body]
    except csv.Error as error:
        raise UserError(f"{name} is not a CSV file: {error}") from None
    raise UserError(f"{name} needs a header row with the columns {' and '.join(COLUMNS[c][0] for c in required)}.")


def _row(where: str, cells: list[str], places: dict[str, int], required: tuple[str, ...]) -> tuple[str, dict[str, str]]:
    row = {column: cells[place] for column, place in places.items() if place < len(cells) and cells[place]}
    for column in required:
        if column not in row:
            raise UserError(f"{where} has no {column}: {', '.join(cells)!r}.")
    if "split" in row:
        if loose(row["split"]) not in SPLIT_WORDS:
            raise UserError(f"{where}: the split {row['split']!r} is not train, val or test.")
        row["split"] = SPLIT_WORDS[loose(row["split"])]
    return where, row
