"""Turn images into WebDataset shards with a manifest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from fsldist.cli.parsing import parse, run
from fsldist.common.bounds import InputSize
from fsldist.common.errors import UserError
from fsldist.common.messages import show
from fsldist.common.storage import exclusive, output_location
from fsldist.data.cards import benchmark_names, load_card

USUAL_SIZE = 84


@dataclass(frozen=True)
class Options:
    """Turn images into WebDataset shards with a manifest, split by class into train, val and test."""

    source: tyro.conf.Positional[str]
    """A folder, an archive or a Parquet file; or the name of a benchmark to download."""
    out: str | None = None
    """A new folder or URI. None, for a benchmark: where `--data NAME` finds it."""
    benchmark: str | None = None
    """The benchmark that the source is, by name or as a card file. It gives the split, and is verified."""
    splits: Path | None = None
    """A CSV with the columns split and class. None: the source's own split by class, or a random one."""
    size: InputSize | None = None
    """The network's input size in pixels. None: the card's, else 84."""
    seed: int = 0
    """Seeds a random split."""
    crop: bool = False
    """Cut each image to its bounding box (CUB, Dogs and Cars)."""
    skip_unreadable: bool = False
    """List the images that cannot be used and go on without them."""
    leave_out: tuple[str, ...] = ()
    """Classes of the source that are not wanted."""
    resplit: bool = False
    """Merge the source's own train, val and test, whatever they are."""
    nested: Literal["top", "leaf", "merged"] | None = None
    """With folders in folders, the classes: the outer ones, each inner one, or inner ones merged by name."""
    channels: Literal["rgb", "bgr"] | None = None
    """The colour order of arrays. Needed for npz files, which come in both."""
    labels: str | None = None
    """Where the classes come from: `folders`, `tables`, or a table's name or pattern. None: all, which must agree."""
    label_column: str | None = None
    """The table's column with the class, where it has no usual name."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Options, "prepare", arguments)
    if "://" in options.source:
        raise UserError(f"The source must be on a local disk. Copy {options.source} to one first.")
    source = Path(options.source).expanduser()
    is_download = options.source in benchmark_names() and not source.exists()
    benchmark = options.benchmark or (options.source if is_download else None)
    if benchmark and options.splits:
        raise UserError("A benchmark has its own split. Give --benchmark or --splits, not both.")
    if options.leave_out and (benchmark or options.splits):
        raise UserError("--benchmark and --splits list the classes themselves, so --leave-out does not go with them.")
    if not (benchmark or options.out):
        raise UserError("Say where the prepared data goes, with --out.")
    card = load_card(benchmark) if benchmark else None
    if not (is_download or source.exists()):
        raise UserError(f"{source} does not exist.")

    from fsldist.data.audit import AUDIT, PREVIEW
    from fsldist.data.class_splits import BenchmarkSplitter, ListedSplitter, Splitter
    from fsldist.data.locate import named_folder
    from fsldist.data.manifest import Description, open_dataset
    from fsldist.data.names import clean
    from fsldist.data.preparation import prepare
    from fsldist.data.sources.sample import Hints
    from fsldist.data.writer import check_output
    from fsldist.runtime.cluster import Cluster

    splitter = Splitter(options.seed, options.resplit, frozenset(map(clean, options.leave_out)))
    if options.splits:
        splitter = ListedSplitter.from_csv(options.splits, options.resplit)
    if card:
        splitter = BenchmarkSplitter(card, options.resplit)
    name = card.name if card else source.resolve().name
    description = Description(name, options.size or (card.size if card else USUAL_SIZE), cropped=options.crop)
    # The plain name is kept for the benchmark as its card has it.
    variant = "-cropped" * options.crop + (f"-{options.size}px" if card and description.size != card.size else "")
    out = output_location(options.out) if options.out else named_folder(name + variant)
    check_output(out)
    if card and is_download:
        from fsldist.data.download import download

        source = download(card)
    hints = Hints(options.crop, options.nested, options.channels, options.label_column, options.labels)
    with exclusive(out), Cluster() as cluster:
        audit = prepare(source, out, description, splitter, hints, options.skip_unreadable, cluster.map)
    data = open_dataset(out)
    show(f"Prepared {data.description.title} in {out}, with the fingerprint {data.fingerprint}\n{audit}")
    show(f"The full lists are in {AUDIT}, and a sample of the images is in {PREVIEW}.")


if __name__ == "__main__":
    run(main)
