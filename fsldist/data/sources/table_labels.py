"""The classes that a source's tables give. They must agree, and none that could matter may be left unread."""

from typing import NamedTuple

from fsldist.common.errors import UserError, few, unknown
from fsldist.data.manifest import SPLITS
from fsldist.data.sources.columns import no_class_column, possible_classes, same_grouping
from fsldist.data.sources.folders import Folders
from fsldist.data.sources.listings import Listing, Row
from fsldist.data.sources.sample import Hints, Label, why_no_class
from fsldist.data.sources.table_files import PLACEHOLDERS, UNRELATED, TableReader
from fsldist.data.sources.tree import Tree


class Listed(NamedTuple):
    label: Label
    by: Listing


class TableLabels:
    def __init__(self, tree: Tree, folders: Folders, hints: Hints) -> None:
        self.tree, self.folders, self.hints = tree, folders, hints
        self.labels: dict[str, Listed] = {}
        self.unusable: dict[str, str] = {}
        """The images whose rows do not give one class, with the reason."""
        self.missing: dict[str, Label] = {}
        """The rows that have no image."""
        listings = [] if hints.labels == "folders" else self._listings()
        self.undecided = [each for each in listings if not each.column]
        self._add_tables([each for each in listings if each.column])
        self._refuse_unread_tables()
        if any(each.label.split for each in self.labels.values()):  # Then a folder beside the splits is none of them.
            kept = (image for image, each in self.labels.items() if each.label.split or not folders.of(image).is_aside)
            self.labels = {image: self.labels[image] for image in kept}

    def _listings(self) -> list[Listing]:
        reader, chosen = TableReader(self.tree, self.folders), self.hints.label_column
        listings = [
            Listing.of(table, reader.finder, self.folders, chosen) for table in reader.tables(self.hints.labels)
        ]
        if chosen and listings and not any(each.column for each in listings):
            raise unknown("column", chosen, {name for each in listings for name in each.table.columns})
        return listings

    def _add_tables(self, listings: list[Listing]) -> None:
        outside_test = {name for each in listings for row in each.rows if row.split != "test" for name in row.marks}
        for each in listings:
            rows = each.labelled_rows(outside_test | self.folders.classes)
            if not rows:
                self.tree.pass_over(each.table.paths, PLACEHOLDERS)
            elif each.is_list_of_classes and (len(listings) > 1 or self.folders.have_classes):
                self.tree.pass_over(each.table.paths, UNRELATED)
            elif not (each.table.has_header or self.hints.chooses_labels) and all(
                map(self.folders.class_of, each.images)
            ):
                self.tree.pass_over(each.table.paths, "no header, and the folders give the classes")
            else:
                each.require_one_image_a_row(self._other_remedy())
                self._add_rows(each, rows)

    def _add_rows(self, listing: Listing, rows: list[Row]) -> None:
        found = [row for row in rows if row.images]
        # The only source of classes must be whole. One that repeats another may list files that were never fetched.
        adds_classes = any(
            row.images[0] not in self.labels and not self.folders.class_of(row.images[0]) for row in found
        )
        for row in rows:
            where, label = listing.table.where(row.number), Label("".join(row.marks), row.split)
            if row.split not in (*SPLITS, None):
                self.tree.pass_over(row.images, f"images of the split {row.split!r}, which is not train, val or test")
            elif not row.images:
                if adds_classes:
                    self.missing[row.file or where] = label
                else:
                    self.tree.pass_over([row.file or where], "listed, but not there")
            elif len(row.marks) != 1:
                self.unusable[row.images[0]] = f"{why_no_class(row.marks)} ({where})"
            else:
                self._add_label(row.images[0], Listed(label, listing), where)

    def _add_label(self, image: str, new: Listed, where: str) -> None:
        earlier = self.labels.setdefault(image, new)
        splits = {earlier.label.split, new.label.split} - {None}
        if earlier.label.name != new.label.name or len(splits) > 1:
            first, second = (f"{each.label.name!r} ({each.label.split or 'no split'})" for each in (earlier, new))
            remedy = "An image has one class." if earlier.by is new.by else "Name the right table with --labels."
            raise UserError(
                f"{image!r} is listed as {first} in {earlier.by.table.name} and as {second} in {where}. {remedy}"
            )
        if new.label.split and not earlier.label.split:
            self.labels[image] = new

    def _refuse_unread_tables(self) -> None:
        """A table with no known class column is passed over only if it could not change the result."""
        for each in self.undecided:
            self.tree.pass_over(each.table.paths, "no column of classes")
            rows = [row for row in each.rows if row.images and row.images[0] not in self.labels]
            by_folder = [self.folders.class_of(row.images[0]) for row in rows]
            if self.hints.label_column or not rows or (all(by_folder) and not each.table.has_header):
                continue
            if not any(by_folder) and all(row.split == "test" for row in rows) and self._has_classes():
                continue
            if not any(by_folder) and each.table.columns and all(row.split in ("train", "val") for row in rows):
                raise no_class_column(each.table.name, each.table.columns, self._other_remedy())
            for marks in possible_classes(each.table.columns).values():
                if not (all(by_folder) and same_grouping([marks[row.number] for row in rows], by_folder)):
                    raise no_class_column(each.table.name, each.table.columns, self._other_remedy())

    def _has_classes(self) -> bool:
        return bool(self.labels) or self.folders.have_classes

    def _other_remedy(self) -> str:
        if self.labels:
            return " Or name the table to follow with --labels."
        if self.folders.have_classes:
            return f" Or, if the folders are the classes ({few(sorted(self.folders.classes))}), pass --labels folders."
        return ""
