"""Image files, with classes from their folders, from tables, or from both. Where those differ, the user decides."""

import functools
from collections import defaultdict
from collections.abc import Iterator

from fsldist.common.errors import UserError, few
from fsldist.data.images import UnreadableImage
from fsldist.data.names import Matcher
from fsldist.data.sources.columns import no_class_column
from fsldist.data.sources.folders import Folders
from fsldist.data.sources.sample import Hints, Label, Sample
from fsldist.data.sources.table_labels import TableLabels
from fsldist.data.sources.tree import Tree, folder_of

NO_CLASS = "images that no folder or table gives a class"
ASIDE = "images outside train, val and test, or beside the folder of images"
UNLISTED = "images that the tables do not list"
EITHER = "Pass --labels tables to follow the tables, or --labels folders to follow the folders."


def read(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    if not tree.images:
        return None
    labelling = _Labelling(tree, hints)
    classes = {label.name for label in labelling.labels.values()}
    # A few loose images may be mere previews of those in archives.
    if tree.archives() and (len(classes) < 2 or len(labelling.tables.missing) > len(labelling.labels)):
        return None
    if not classes:
        labelling.explain_lack_of_classes()
        return None
    return labelling.samples()


class _Labelling:
    def __init__(self, tree: Tree, hints: Hints) -> None:
        self.tree, self.hints = tree, hints
        self.folders = Folders(tree, hints)
        self.tables = TableLabels(tree, self.folders, hints)
        self.listed = self.tables.labels
        self.unmatched: set[str] = set()
        """The tables' classes that no folder has."""
        self.labels = self._joined()

    def _joined(self) -> dict[str, Label]:
        """The label of each image that is used."""
        if not self.listed:
            return (
                {}
                if self.hints.chooses_labels and self.hints.labels != "folders"
                else self._by_folders(self.tree.images, {})
            )
        used = {each.by.title: each.by for each in self.listed.values()}
        self.tree.labels_from += used
        if not self.folders.have_classes or self.hints.labels or self._are_folders_batches():
            return {image: each.label for image, each in self.listed.items()}

        if not self.hints.label_column:
            self._refuse_guesses()
        by_table, by_folder = self._common_names()
        labels = {image: Label(by_table[each.label.name], each.label.split) for image, each in self.listed.items()}
        return labels if by_folder is None else labels | self._by_folders(self._left_to_folders(), by_folder)

    def _are_folders_batches(self) -> bool:
        """Whether each folder brings a table of its own, which sorts its images into classes of other names."""
        names: dict[str | None, set[str]] = defaultdict(set)
        for image, (label, listing) in self.listed.items():
            home = folder_of(listing.table.name)
            if listing.is_guess or not (home and image.startswith(f"{home}/")):
                return False
            names[self.folders.of(image).class_name].add(label.name)
        match = Matcher(self.folders.classes)
        are_mixed = all(len(names[folder]) > 1 for folder in self.folders.classes)
        return are_mixed and not any(match(name) for inside in names.values() for name in inside)

    def _refuse_guesses(self) -> None:
        for image, each in self.listed.items():
            if each.by.is_guess and not self.folders.class_of(image):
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
        touched = {self.folders.of(image).split for image in self.listed if self.folders.class_of(image)}
        taken = self.listed.keys() | self.tables.unusable.keys() | self.tree.reasons.keys()
        rest = [image for image in self.tree.images if image not in taken and self.folders.class_of(image)]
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
        for each in self.tables.undecided:
            if each.table.columns:
                raise no_class_column(each.table.name, each.table.columns)
        shards = self.folders.shards
        if shards and not self.hints.chooses_labels and len(self.tree.files) < 2 * len(self.tree.images):
            raise UserError(
                f"{few(shards)} look like numbered parts of a data set, and no table gives the images' classes. "
                "Add a CSV with the columns filename and class. Only if each part is one class, pass --labels folders."
            )

    def _strays(self) -> list[str]:
        """The images that lie loose among class folders."""
        loose = [image for image in self.tree.images if image not in self.labels and not self.listed]
        is_stray = functools.cache(self.folders.is_beside_classes)
        strays = [image for image in loose if is_stray(folder_of(image))]
        if len(strays) > len(self.labels):
            raise UserError(
                f"Most images lie in no class's folder, such as {strays[0]!r}, so the folders beside them may be no "
                "classes. Put each image in its class's folder, or add a CSV with the columns filename and class."
            )
        return strays

    def samples(self) -> Iterator[Sample]:
        unusable = dict.fromkeys(self._strays(), "it is in no class's folder") | self.tables.unusable
        for image in self.tree.images:
            if image in self.labels or image in unusable or image in self.tree.reasons:
                continue
            if self.folders.of(image).is_aside:
                self.tree.pass_over([image], ASIDE)
            else:
                self.tree.pass_over([image], UNLISTED if self.folders.class_of(image) else NO_CLASS)
        for image, content in self.tree.contents(self.labels):
            below = () if image in self.listed else self.folders.of(image).below_class
            yield Sample(image, self.labels[image], content, file="/".join([*below, image.rpartition("/")[2]]))
        for image, reason in unusable.items():
            if image not in self.labels:
                self.tree.used.add(image)
                yield Sample(image, None, UnreadableImage(reason))
        for file, label in self.tables.missing.items():
            yield Sample(file, label if label.name else None, UnreadableImage("listed, but not there"))
