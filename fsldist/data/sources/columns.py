"""Which of a table's columns give an image's class and its split."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from fsldist.common.errors import UserError
from fsldist.data.names import SPLIT_WORDS, clean, loose
from fsldist.data.sources.vocabulary import NO_CLASS, words
from fsldist.data.tables import COLUMNS

Columns = Mapping[str, Sequence[object]]
Marks = tuple[str, ...]
"""The classes that a row gives. Only a row with one can be used."""

ONE_HOT = "one-hot"
CLASS_NAMES = ("finelabel", *COLUMNS["class"])
MISSING = {"", "nan", "NaN", "NA", "N/A", "#N/A", "<NA>", "null", "NULL"}
MOST = 0.8
"""The share of the rows that must fit, for columns to be taken as one-hot."""
MEASURES = {"width", "height", "size", "x", "y", "xmin", "xmax", "ymin", "ymax", "date", "time"}


class ClassColumn(NamedTuple):
    title: str
    marks: list[Marks]


def cell_text(value: object) -> str:
    """Empty where the value is missing."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = clean(str(value)).strip()
    return "" if text in MISSING else text


def marks_in(values: Iterable[object]) -> list[Marks]:
    cells = [tuple(value) if isinstance(value, list) else (value,) for value in values]
    rows = {cell: tuple(filter(None, map(cell_text, cell))) for cell in set(cells)}
    names = {name for row in rows.values() for name in row}
    spelling = {name: name for name in names}
    if all(re.fullmatch(r"-?\d+(\.0+)?", name) for name in names):  # pandas writes 1.0 in a column with gaps.
        spelling = {name: name.partition(".")[0] for name in names}
        if not {"1"} <= set(spelling.values()) <= {"-1", "0", "1"}:  # Unless it is a sign, -1 stands for no class.
            spelling = {name: number for name, number in spelling.items() if number != "-1"}
    marks = {cell: tuple(spelling[name] for name in row if name in spelling) for cell, row in rows.items()}
    return [marks[cell] for cell in cells]


def same_grouping(first: Iterable[Hashable], second: Iterable[Hashable]) -> bool:
    """Whether the two differ at most in what they call each group."""
    pairs = set(zip(first, second, strict=True))
    return len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})


def possible_classes(columns: Columns) -> dict[str, list[Marks]]:
    """The columns that sort the rows into groups, as a class does."""
    found, split_column = {}, _split_column(columns)
    for name, values in columns.items():
        is_measure = MEASURES.intersection(words(name)) and re.search(r"\d", cell_text(values[0]))
        if is_measure or name == split_column:
            continue
        marks = marks_in(values)
        filled = list(filter(None, marks))
        if 2 <= len(set(filled)) <= (len(filled) + 1) / 2:
            found[name] = marks
    return found


def class_column(table: str, columns: Columns, chosen: str | None) -> ClassColumn | None:
    """The chosen column, else one with a usual name, else one-hot columns. None if the table has no such thing."""
    if chosen:
        names = [chosen] if chosen in columns else [name for name in columns if loose(name) == loose(chosen)]
    else:
        names = [name for usual in CLASS_NAMES for name in columns if loose(name) == usual]
    readings = {name: marks_in(columns[name]) for name in names}
    readings = {name: marks for name, marks in readings.items() if any(marks)} or readings
    if not readings:
        return _one_hot(table, columns, bool(chosen)) if chosen in (None, ONE_HOT) else None
    (first, marks), *others = readings.items()
    for other, other_marks in others:
        if not same_grouping(marks, other_marks):
            raise UserError(
                f"The columns {first!r} and {other!r} of {table} give different classes. Choose with --label-column."
            )
    return ClassColumn(f"column {first!r}", marks)


def _bit(cell: str) -> bool | None:
    """None if it is neither 0 nor 1."""
    text = cell_text(cell).lower()
    try:
        number = float({"": "0", "none": "0", "false": "0", "true": "1"}.get(text, text.replace(",", ".")))
    except ValueError:
        return None
    return bool(number) if number in (0, 1) else None


def _one_hot(table: str, columns: Columns, is_chosen: bool) -> ClassColumn | None:
    bits = {}
    for name, values in columns.items():
        counts = Counter(map(str, values))
        meaning = {text: _bit(text) for text in counts}
        # A stray cell spoils its own row, and not the whole class.
        if any(meaning.values()) and sum(n for text, n in counts.items() if meaning[text] is not None) >= MOST * len(
            values
        ):
            bits[name] = [meaning[str(value)] for value in values]
    rows = [tuple(name for name, bit in zip(bits, row, strict=True) if bit) for row in zip(*bits.values(), strict=True)]
    if not is_chosen:
        mark_splits = all(SPLIT_WORDS.keys() & words(name) for name in bits)
        is_one_flag = len(bits) == 1 and not _are_all_bits(columns)
        if mark_splits or is_one_flag or sum(len(row) == 1 for row in rows) < MOST * len(rows):
            return None
    marks = [tuple(clean(name) for name in row if name.lower() not in NO_CLASS) for row in rows]
    rivals = possible_classes({name: values for name, values in columns.items() if name not in bits})
    if not is_chosen and (differing := [name for name in rivals if not same_grouping(rivals[name], marks)]):
        raise UserError(
            f"In {table}, the class may be the column {differing[0]!r} or the columns of 0 and 1 ({', '.join(bits)}). "
            f"Pass --label-column with a column's name, or --label-column {ONE_HOT}."
        )
    return ClassColumn("one-hot columns", marks) if bits else None


def _are_all_bits(columns: Columns) -> bool:
    """As in a split that holds a single class: one column is all 1, and the others are all 0."""
    constants = [set(map(_bit, map(str, values))) for values in columns.values()]
    return len(columns) > 1 and all(constant in ({False}, {True}) for constant in constants)


def _split_column(columns: Columns) -> str | None:
    for name, values in columns.items():
        has_usual_name = loose(name) in (*COLUMNS["split"], "dataset", "usage")
        if has_usual_name and any(loose(text) in SPLIT_WORDS for text in set(map(cell_text, values))):
            return name
    return None


def splits_in(table: str, columns: Columns, rows: int) -> list[str | None]:
    """Each row's train, val or test; or the other word that it has; or None."""
    if not (column := _split_column(columns)):
        for name, values in columns.items():
            if loose(name) in ("split", "partition") and (example := next(filter(None, map(cell_text, values)), "")):
                raise UserError(
                    f"The column {name!r} of {table} holds {example!r}, not train, val or test. "
                    "Correct it, or rename it."
                )
        return [None] * rows
    meaning = {text: SPLIT_WORDS.get(loose(text), text) or None for text in set(map(cell_text, columns[column]))}
    return [meaning[cell_text(value)] for value in columns[column]]


def no_class_column(table: str, columns: Columns, more: str = "") -> UserError:
    """Lists the columns, each with a value, so that the user can choose."""
    shown = [f"\n  {name!r}, such as {cell_text(next(iter(values), ''))[:40]!r}" for name, values in columns.items()]
    flags = [name for name, values in columns.items() if {cell_text(value) for value in values} == {"0", "1"}]
    if len(flags) > 1:
        more = f" If each column of 0 and 1 is a class, pass --label-column {ONE_HOT}.{more}"
    return UserError(
        f"{table} names the images, but no column is known to be their class. It has:{''.join(shown[:60])}\n"
        f"Name the class's column with --label-column.{more}"
    )
