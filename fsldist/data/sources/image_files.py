"""Image files, with classes from their folders, from tables, or from both. Where those differ, the user decides."""

from collections.abc import Iterator
from typing import NamedTuple

from fsldist.common.errors import UserError, few, unknown
from fsldist.data.images import UnreadableImage
from fsldist.data.manifest import SPLITS
from fsldist.data.names import Matcher
from fsldist.data.sources.columns import no_class_column, possible_classes, same_grouping
from fsldist.data.sources.folders import Folders
from fsldist.data.sources.label_tables import PLACEHOLDERS, UNRELATED, TableReader
from fsldist.data.sources.listings import Listing, Row
from fsldist.data.sources.sample import Hints, Label, Sample, why_no_class
from fsldist.data.sources.tree import Tree, folder_of

NO_CLASS = "images that no folder or table gives a class"
ASIDE = "images outside train, val and test, or beside the folder of images"
UNLISTED = "images that the tables do not list"
EITHER = "Pass --labels tables to follow the tables, or --labels folders to follow the folders."


class Listed(NamedTuple):
    label: Label
    by: Listing


def read(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    if not tree.images:
        return None
    labelling = _Labelling(tree, hints)
    classes = {label.name for label in labelling.labels.values()}
    # A few loose images may be mere previews of those in archives.
    if tree.archives() and (len(classes) < 2 or len(labelling.missing) > len(labelling.labels)):
        return None
    if not classes:
        labelling.explain_lack_of_classes()
        return None
    return labelling.samples()


class _Labelling:
    def __init__(self, tree: Tree, hints: Hints) -> None:
        self.tree, self.hints = tree, hints
        self.folders = Folders(tree, hints)
        self.listed: dict[str, Listed] = {}
        self.unusable: dict[str, str] = {}
        """The images that should have a class and have none, with the reason."""
        self.missing: dict[str, Label] = {}
        self.unmatched: set[str] = set()
        """The tables' classes that no folder has."""
        self.listings = [] if hints.labels == "folders" else self._listings()
        self.undecided = [each for each in self.listings if not each.column]
        self._add_tables([each for each in self.listings if each.column])
        self._refuse_unread_tables()
        self.labels = self._joined()

    def _listings(self) -> list[Listing]:
        reader, chosen = TableReader(self.tree, self.folders), self.hints.label_column
        listings = [
            Listing.of(table, reader.finder, self.folders, chosen) for table in reader.tables(self.hints.labels)
        ]
        if chosen and listings and not any(each.column for each in listings):
            raise unknown("column", chosen, {name for each in listings for name in each.table.columns})
        return listings

    @property
    def _is_told(self) -> bool:
        return bool(self.hints.labels or self.hints.label_column)

    def _folder_class(self, image: str) -> str | None:
        """A single folder is no evidence against a table."""
        return self.folders.of(image).class_name if len(self.folders.classes) > 1 else None

    def _add_tables(self, listings: list[Listing]) -> None:
        outside_test = {name for each in listings for row in each.rows if row.split != "test" for name in row.marks}
        for each in listings:
            rows = each.labelled_rows(outside_test | self.folders.classes)
            if not rows:
                self.tree.pass_over(each.table.paths, PLACEHOLDERS)
            elif each.is_list_of_classes and (len(listings) > 1 or len(self.folders.classes) > 1):
                self.tree.pass_over(each.table.paths, UNRELATED)
            elif not (each.table.has_header or self._is_told) and all(map(self._folder_class, each.images)):
                self.tree.pass_over(each.table.paths, "no header, and the folders give the classes")
            else:
                each.require_one_image_a_row(self._other_remedy())
                self._add_rows(each, rows)

    def _add_rows(self, listing: Listing, rows: list[Row]) -> None:
        found = [row for row in rows if row.images]
        # The only source of classes must be whole. One that repeats another may list files that were never fetched.
        adds_classes = any(row.images[0] not in self.listed and not self._folder_class(row.images[0]) for row in found)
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
        earlier = self.listed.setdefault(image, new)
        splits = {earlier.label.split, new.label.split} - {None}
        if earlier.label.name != new.label.name or len(splits) > 1:
            first, second = (f"{each.label.name!r} ({each.label.split or 'no split'})" for each in (earlier, new))
            remedy = "An image has one class." if earlier.by is new.by else "Name the right table with --labels."
            raise UserError(
                f"{image!r} is listed as {first} in {earlier.by.table.name} and as {second} in {where}. {remedy}"
            )
        if new.label.split and not earlier.label.split:
            self.listed[image] = new

    def _refuse_unread_tables(self) -> None:
        """A table with no known class column is passed over only if it could not change the result."""
        for each in self.undecided:
            self.tree.pass_over(each.table.paths, "no column of classes")
            rows = [row for row in each.rows if row.images and row.images[0] not in self.listed]
            by_folder = [self._folder_class(row.images[0]) for row in rows]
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
        return bool(self.listed) or len(self.folders.classes) > 1

    def _other_remedy(self) -> str:
        if self.listed:
            return " Or name the table to follow with --labels."
        if len(self.folders.classes) > 1:
            return f" Or, if the folders are the classes ({few(sorted(self.folders.classes))}), pass --labels folders."
        return ""

    def _joined(self) -> dict[str, Label]:
        """The label of each image that is used."""
        has_splits = any(each.label.split for each in self.listed.values())
        for image in [image for image, each in self.listed.items() if has_splits and not each.label.split]:
            if self.folders.of(image).is_aside:
                del self.listed[image]
        if not self.listed:
            return {} if self._is_told and self.hints.labels != "folders" else self._by_folders(self.tree.images, {})
        used = {each.by.title: each.by for each in self.listed.values()}
        self.tree.labels_from += used
        if len(self.folders.classes) < 2 or self.hints.labels:
            return {image: each.label for image, each in self.listed.items()}

        if not self.hints.label_column:
            self._refuse_guesses()
        by_table, by_folder = self._common_names()
        labels = {image: Label(by_table[each.label.name], each.label.split) for image, each in self.listed.items()}
        return labels if by_folder is None else labels | self._by_folders(self._left_to_folders(), by_folder)

    def _refuse_guesses(self) -> None:
        for image, each in self.listed.items():
            if each.by.is_guess and not self._folder_class(image):
                raise UserError(
                    f"{each.by.table.name} looks like a classifier's answers, and {image!r} has no other class. "
                    "Pass --labels folders to follow the folders alone, or --labels tables to follow the tables."
                )

    def _common_names(self) -> tuple[dict[str, str], dict[str, str] | None]:
        """One name for each class of the tables and of the folders. None for the folders, if they are overruled."""
        match = Matcher(self.folders.classes)
        names = {each.label.name: each.label.name for each in self.listed.values()}
        folder_for = {name: folder for name in names if (folder := match(name))}
        taken = set(folder_for.values())
        pairs = {(each.label.name, self.folders.of(image)): image for image, each in self.listed.items()}
        for (name, place), image in pairs.items():
            if not place.class_name or (len(place.names) > 1 and Matcher(place.names)(name) and name not in folder_for):
                continue  # Of folders in folders, the table may mean any level.
            is_taken = name not in folder_for and place.class_name in taken
            taken.add(place.class_name)
            if is_taken or folder_for.setdefault(name, place.class_name) != place.class_name:
                if self.hints.label_column:
                    return names, None
                raise UserError(
                    f"{self.listed[image].by.title} and the folders give different classes: {image!r} is {name!r} "
                    f"in the table, and lies in {place.class_name!r}.\n"
                    f"The tables give {few(sorted(names))}; the folders give {few(sorted(self.folders.classes))}."
                    f"\n{EITHER}"
                )
        self.unmatched = names.keys() - folder_for.keys()
        # A table's name for a class is kept, unless it is a mere number.
        common = {
            folder: folder if name.isdigit() and not folder.isdigit() else name for name, folder in folder_for.items()
        }
        return names | {name: common[folder] for name, folder in folder_for.items()}, common

    def _left_to_folders(self) -> list[str]:
        """The images of the splits that no table is about."""
        touched = {self.folders.of(image).split for image in self.listed if self._folder_class(image)}
        taken = self.listed.keys() | self.unusable.keys() | self.tree.reasons.keys()
        rest = [image for image in self.tree.images if image not in taken and self._folder_class(image)]
        unlisted = [image for image in rest if self.folders.of(image).split in touched]
        # Lists of each split's images are a selection on purpose: miniImageNet's are, of ImageNet's folders.
        is_selection = len({each.label.split for each in self.listed.values()} - touched - {None}) > 1
        if unlisted and not (is_selection or self.hints.label_column):
            tables = ", ".join(dict.fromkeys(each.by.table.name for each in self.listed.values()))
            raise UserError(
                f"{tables} and the folders differ: the tables list {len(self.listed):,} images, and the class folders "
                f"hold {len(unlisted):,} more, such as {unlisted[0]!r}.\n{EITHER}"
            )
        self.tree.pass_over(unlisted, UNLISTED)
        return [image for image in rest if self.folders.of(image).split not in touched]

    def _by_folders(self, images: list[str], common_names: dict[str, str]) -> dict[str, Label]:
        places = {image: place for image in images if (place := self.folders.of(image)).class_name}
        if not places:
            return {}
        if self.folders.is_ambiguous:
            raise self.folders.ambiguity()
        self._refuse_numbers_beside_names()
        self.tree.labels_from.insert(0, "folders")
        # One split alone says nothing of how the classes are to be split.
        is_split = bool(self.listed) or len({place.split for place in places.values()}) > 1
        labels = {
            place: Label(common_names.get(name, name), place.split if is_split else None)
            for place in set(places.values())
            if (name := place.class_name)
        }
        return {image: labels[place] for image, place in places.items()}

    def _refuse_numbers_beside_names(self) -> None:
        names = sorted(self.unmatched)
        if names and all(map(str.isdigit, names)) != all(map(str.isdigit, self.folders.classes)):
            raise UserError(
                f"The classes are {few(names)} in {next(iter(self.listed.values())).by.title}, and "
                f"{few(sorted(self.folders.classes))} in the folders. Nothing says which number is which name. {EITHER}"
            )

    def explain_lack_of_classes(self) -> None:
        """Raises an error, if there is more to say than that no classes were found."""
        for each in self.undecided:
            if each.table.columns:
                raise no_class_column(each.table.name, each.table.columns)
        shards = self.folders.shards
        if shards and not self._is_told and len(self.tree.files) < 2 * len(self.tree.images):
            raise UserError(
                f"{few(shards)} look like numbered parts of a data set, and no table gives the images' classes. "
                "Add a CSV with the columns filename and class. Only if each part is one class, pass --labels folders."
            )

    def samples(self) -> Iterator[Sample]:
        strays = {}
        for image in self.tree.images:
            if image in self.labels or image in self.unusable or image in self.tree.reasons:
                continue
            folder = folder_of(image)
            if folder not in strays:
                strays[folder] = not self.listed and self.folders.is_stray(image)
            if strays[folder]:
                self.unusable[image] = "it is in no class's folder"
            elif self.folders.of(image).is_aside:
                self.tree.pass_over([image], ASIDE)
            else:
                self.tree.pass_over([image], UNLISTED if self._folder_class(image) else NO_CLASS)
        for image, content in self.tree.contents(self.labels):
            below = () if image in self.listed else self.folders.of(image).below_class
            yield Sample(image, self.labels[image], content, file="/".join([*below, image.rpartition("/")[2]]))
        for image, reason in self.unusable.items():
            if image not in self.labels:
                self.tree.used.add(image)
                yield Sample(image, None, UnreadableImage(reason))
        for file, label in self.missing.items():
            yield Sample(file, label if label.name else None, UnreadableImage("listed, but not there"))
