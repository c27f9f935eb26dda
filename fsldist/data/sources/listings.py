"""What one table says of each image that it names."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from fsldist.common.errors import UserError, listing
from fsldist.data.names import Matcher, split_named_in
from fsldist.data.sources.columns import ClassColumn, Marks, class_column, marks_in, splits_in
from fsldist.data.sources.finder import Finder
from fsldist.data.sources.folders import Folders
from fsldist.data.sources.table_files import SIDECARS, LabelTable
from fsldist.data.sources.tree import folder_of
from fsldist.data.sources.vocabulary import split_of_table, words

EXAMPLE_WORDS = {"sample", "example", "template", "dummy"}
PLACEHOLDER = re.compile(r"-?\d+|\W+|unknown|none|test", re.IGNORECASE)


class Row(NamedTuple):
    number: int
    file: str
    images: list[str]
    """Those that it may mean: one, if all is well."""
    marks: Marks
    split: str | None


@dataclass
class Listing:
    table: LabelTable
    rows: list[Row]
    column: str | None
    """What gave the classes. None if the table has no column that is known to."""

    @classmethod
    def of(cls, table: LabelTable, finder: Finder, folders: Folders, chosen: str | None) -> "Listing":
        column = class_column(table.name, table.columns, chosen) if table.has_header or chosen else None
        column = column or (None if chosen else _column_by_values(table, folders))
        marks = column.marks if column else [()] * len(table.files)
        in_name = split_of_table(table.name)
        given = splits_in(table.name, table.columns, len(marks)) if column else [None] * len(marks)
        splits = [split or in_name for split in given]
        if table.name == SIDECARS:
            found = [[image] for image in table.files]
        else:
            found = finder.images_of(table.name, table.files, splits, ["".join(row) for row in marks])
        of_table = split_named_in(folder_of(table.name).rpartition("/")[2])
        rows = [
            Row(number, file, images, marks[number], split or (images and folders.of(images[0]).split) or of_table)
            for number, (file, images, split) in enumerate(zip(table.files, found, splits, strict=True))
        ]
        return cls(table, rows, column.title if column else None)

    @property
    def title(self) -> str:
        return f"{self.table.name} ({self.column})"

    @property
    def images(self) -> list[str]:
        return [row.images[0] for row in self.rows if row.images]

    @property
    def is_list_of_classes(self) -> bool:
        """Whether it numbers its classes, which looks like a table of images called 1.jpg, 2.jpg and so on."""
        count = len(self.rows)
        numbers = {int(row.file) if row.file.isdecimal() else None for row in self.rows}
        is_a_count = numbers in (set(range(count)), set(range(1, count + 1)))
        return is_a_count and not split_named_in(self.table.name) and len({row.marks for row in self.rows}) == count

    @property
    def is_guess(self) -> bool:
        """Whether it holds a classifier's answers, as `fsldist predict` writes them."""
        return any(re.fullmatch("probability|confidence", name, re.IGNORECASE) for name in self.table.columns)

    def labelled_rows(self, known_elsewhere: set[str]) -> list[Row]:
        """Without the splits whose classes are withheld. Those are empty, or hold one placeholder throughout."""
        by_split: dict[str | None, set[Marks]] = defaultdict(set)
        for row in self.rows:
            by_split[row.split].add(row.marks)
        withheld = {split for split, marks in by_split.items() if not any(marks)}
        is_example = bool(EXAMPLE_WORDS.intersection(words(self.table.name.rpartition("/")[2])))
        for split, marks in by_split.items():
            if (split == "test" or is_example) and len(marks) == 1 and sum(row.split == split for row in self.rows) > 1:
                name = "".join(*marks)
                # A test split may also be one new class, if the source is split by class.
                if known_elsewhere and (name in known_elsewhere or PLACEHOLDER.fullmatch(name)):
                    withheld.add(split)
        return [row for row in self.rows if row.split not in withheld]

    def require_one_image_a_row(self, other_remedy: str) -> None:
        for row in self.rows:
            if len(row.images) > 1:
                raise UserError(
                    f"{self.table.where(row.number)}: {row.file!r} could be any of:"
                    f"{listing(map(repr, sorted(row.images)), 3)}\nGive each row its folder too.{other_remedy}"
                )


def _column_by_values(table: LabelTable, folders: Folders) -> ClassColumn | None:
    """One that holds the names of the class folders; or, with no header, the only one beside the files."""
    if not table.has_header and len(table.columns) == 1:
        ((name, values),) = table.columns.items()
        # Captions and addresses differ for each image. So may the classes of a small split.
        is_class = len(set(values)) < len(values) or split_named_in(table.name)
        return ClassColumn(f"column {name!r}", marks_in(values)) if is_class else None
    has_loose_images = any(not place.class_name and not place.is_aside for place in folders.places.values())
    if len(folders.classes) < 2 or not has_loose_images:
        return None
    match = Matcher(folders.classes)
    found = []
    for name, values in table.columns.items():
        names = {name for row in marks_in(values) for name in row}
        if len(names) > 1 and all(map(match, names)):
            found.append(ClassColumn(f"column {name!r}", marks_in(values)))
    return found[0] if len(found) == 1 else None
