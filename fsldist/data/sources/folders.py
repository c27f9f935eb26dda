"""One folder a class, perhaps under train, val and test."""

from collections.abc import Iterable, Iterator

from fsldist.common.errors import UserError, listing
from fsldist.data.names import SPLIT_WORDS
from fsldist.data.sources.sample import Hints, Label, Sample
from fsldist.data.sources.tree import Tree


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def folder_labels(folders: Iterable[str], hints: Hints) -> dict[str, Label | None]:
    """The class that each folder of images stands for. A folder above the classes stands for none."""
    paths = {folder: folder.split("/") if folder else [] for folder in folders}
    splits: dict[str, str] = {}
    # A level with one name, or with the names of splits alone, names no class. CIFAR-100 has a class `train`.
    level = 0
    while level < max(map(len, paths.values())) and max(map(len, paths.values())) > 1:
        here = {folder: path[level] for folder, path in paths.items() if len(path) > level}
        are_splits = all(name.lower() in SPLIT_WORDS for name in here.values())
        is_one = len(set(here.values())) == 1
        if not (are_splits or is_one) or (level and len(here) < sum(map(bool, paths.values()))):
            level += 1
            continue
        for folder, name in here.items():
            del paths[folder][level]
            if are_splits and not is_one:
                splits[folder] = SPLIT_WORDS[name.lower()]
    for path in paths.values():
        if len(path) > 1 and path[0] == path[1]:  # An archive that holds one folder of its own name.
            del path[0]

    if hints.nested is None and (deep := [folder for folder, path in paths.items() if len(path) > 1]):
        raise UserError(
            f"Folders of images lie within other folders:{listing(map(repr, deep), 3)}\n"
            "Pass --nested top if each outer folder is one class, or --nested leaf if each inner one is."
        )
    depth = 1 if hints.nested == "top" else None
    return {folder: Label("/".join(p[:depth]), splits.get(folder)) if p else None for folder, p in paths.items()}


def read(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    folders = dict.fromkeys(map(folder_of, tree.images))
    if not any(folders):
        return None
    labels = folder_labels(folders, hints)
    return (Sample(name, labels[folder_of(name)], content) for name, content in tree.contents(tree.images))
