"""CUB-200-2011 as Caltech ships it. Only the images that `images.txt` lists belong to it."""

from collections.abc import Iterator

from fsldist.data.images import Box
from fsldist.data.sources.sample import Hints, Label, Sample
from fsldist.data.sources.tree import Tree


def read(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    found = tree.find(r"image_class_labels\.txt")
    if not found:
        return None
    root = found[0].removesuffix("image_class_labels.txt")

    def table(name: str) -> dict[str, str]:
        return dict(line.split(maxsplit=1) for line in tree.lines(f"{root}{name}.txt"))

    def box(text: str) -> Box:
        x, y, width, height = map(float, text.split())
        return x, y, x + width, y + height

    ids = {f"{root}images/{path}": number for number, path in table("images").items()}
    classes, labels = table("classes"), table("image_class_labels")
    boxes = table("bounding_boxes") if hints.crop else None
    return (
        Sample(name, Label(classes[labels[ids[name]]]), content, box(boxes[ids[name]]) if boxes else None)
        for name, content in tree.contents(ids)
    )
