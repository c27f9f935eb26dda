"""Stanford Dogs: `Images/` by class, and one XML file of boxes an image in `Annotation/`."""

from collections.abc import Iterator
from xml.etree import ElementTree

from fsldist.data.images import Box
from fsldist.data.sources.sample import Hints, Label, Sample
from fsldist.data.sources.tree import Tree

BREED = r"n\d{8}-[^/]+"


def _stem(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]


def _first_box(xml: bytes) -> Box:
    box = ElementTree.fromstring(xml).findall("object/bndbox")[0]
    left, top, right, bottom = (float(box.findtext(edge, "")) for edge in ("xmin", "ymin", "xmax", "ymax"))
    return left, top, right + 1, bottom + 1  # The last row and column are in the box.


def read(tree: Tree, hints: Hints) -> Iterator[Sample] | None:
    images, annotations = tree.find(rf"Images/{BREED}/[^/]+\.jpg"), tree.find(rf"Annotations?/{BREED}/[^/]+")
    if not images or not annotations:
        return None
    tree.used.update(annotations)
    boxes = {_stem(name): _first_box(tree.read(name)) for name in annotations} if hints.crop else {}
    return (
        Sample(name, Label(name.split("/")[-2]), content, boxes.get(_stem(name)))
        for name, content in tree.contents(images)
    )
