"""Images with CSV files that give their classes: Ravi's, DN4's, FEAT's, EasyFSL's or a user's own."""

from collections import defaultdict
from collections.abc import Iterator

from fsldist.common.errors import UserError, listing
from fsldist.data.names import clean, split_named_in
from fsldist.data.sources.folders import folder_of
from fsldist.data.sources.sample import Hints, Label, Sample
from fsldist.data.sources.tree import Tree
from fsldist.data.tables import NoHeader, read_table


class _Finder:
    """The image that a row means. Rows give whole paths, bare names or names with no suffix."""

    def __init__(self, images: list[str]) -> None:
        self.by_name = defaultdict(list)
        for image in images:
            name = clean(image).rpartition("/")[2].lower()
            self.by_name[name].append(image)
            self.by_name[name.rpartition(".")[0]].append(image)

    def __call__(self, where: str, file: str, label: Label) -> str:
        parts = clean(file).replace("\\", "/").split("/")
        found = self.by_name.get(parts[-1].lower(), [])
        clues = ("/".join(parts[-depth:]) for depth in range(1, len(parts) + 1))
        for clue in [*clues, f"{label.name}/{parts[-1]}"] if len(found) > 1 else []:
            found = [image for image in found if f"/{clean(image)}".endswith(f"/{clue}")] or found
        if len(found) > 1:
            found = [image for image in found if split_named_in(folder_of(image)) == label.split] or found
        if len(found) > 1:
            raise UserError(f"{where}: {file!r} could be any of:{listing(map(repr, found), 3)}")
        return found[0] if found else file


def read(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    files = tree.find(r"[^/]*\.[ct]sv") if tree.images else []
    is_flat = len(set(map(folder_of, tree.images))) == 1
    tables = {}
    for name in files:
        try:
            tables[name] = read_table(name, tree.read(name), ("file", "class"))
        except NoHeader:
            tree.used.discard(name)
            # Among class folders, a CSV may be about anything. Otherwise it is all that gives classes.
            if split_named_in(name.rpartition("/")[2]) or (is_flat and not tables and name == files[-1]):
                raise
    if not tables:
        return None

    find = _Finder(tree.images)
    labels: dict[str, Label] = {}
    for name, rows in tables.items():
        split = split_named_in(name.rpartition("/")[2])
        for where, row in rows:
            label = Label(row["class"], row.get("split", split))
            earlier = labels.setdefault(find(where, row["file"], label), label)
            if earlier != label:
                both = " and as ".join(f"{each.name!r} ({each.split or 'no split'})" for each in (earlier, label))
                raise UserError(f"{where}: {row['file']!r} is listed as {both}.")
    return (Sample(name, labels[name], content) for name, content in tree.contents(labels))
