"""The samples of a tree, with no account of them."""

from collections.abc import Iterator

from fsldist.data.sources.sample import Hints, Sample
from fsldist.data.sources.source import Source
from fsldist.data.sources.tree import Tree


def read_source(tree: Tree, hints: Hints) -> Iterator[Sample]:
    with Source(tree.path, hints) as source:
        yield from source.samples()
