"""Prepared data, and the cache."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from fsldist.api.arguments import taking
from fsldist.common.errors import UserError
from fsldist.common.storage import Location, cache_folder, exclusive, local_copy, output_location
from fsldist.data import preparation
from fsldist.data.audit import Audit
from fsldist.data.cards import benchmark_names, load_card
from fsldist.data.class_splits import BenchmarkSplitter, ListedSplitter, Splitter
from fsldist.data.download import download
from fsldist.data.locate import named_folder
from fsldist.data.manifest import Description, open_dataset
from fsldist.data.names import clean
from fsldist.data.sources.sample import Hints
from fsldist.data.writer import check_output
from fsldist.runtime.cluster import Cluster
from fsldist.settings.options import CacheOptions, PrepareOptions

USUAL_SIZE = 84


@dataclass(frozen=True)
class Prepared:
    """It stands for its folder, wherever data is named."""

    root: Location
    title: str
    fingerprint: str
    audit: Audit

    def __fspath__(self) -> str:
        return str(self.root)


@taking(PrepareOptions)
def prepare(options: PrepareOptions) -> Prepared:
    """Turns images into WebDataset shards with a manifest, split by class into train, val and test."""
    with local_copy(str(options.source)) as source:
        return _prepare(source, options)


def _prepare(source: Path, options: PrepareOptions) -> Prepared:
    is_download = options.source in benchmark_names() and not source.exists()
    benchmark = options.benchmark or (options.source if is_download else None)
    if benchmark and options.splits:
        raise UserError("A benchmark has its own split. Give --benchmark or --splits, not both.")
    if options.leave_out and (benchmark or options.splits):
        raise UserError("--benchmark and --splits list the classes themselves, so --leave-out does not go with them.")
    if not (benchmark or options.out):
        raise UserError("Say where the prepared data goes, with --out.")
    card = load_card(str(benchmark)) if benchmark else None
    if not (is_download or source.exists()):
        raise UserError(f"{source} does not exist.")

    splitter = Splitter(options.seed, options.resplit, frozenset(map(clean, options.leave_out)))
    if options.splits:
        splitter = ListedSplitter.from_csv(Path(options.splits), options.resplit)
    if card:
        splitter = BenchmarkSplitter(card, options.resplit)
    name = card.name if card else source.resolve().name
    description = Description(name, options.size or (card.size if card else USUAL_SIZE), cropped=options.crop)
    # The plain name is kept for the benchmark as its card has it.
    if options.crop:
        name += "-cropped"
    if card and description.size != card.size:
        name += f"-{description.size}px"
    out = output_location(str(options.out)) if options.out else named_folder(name)
    check_output(out)
    if card and is_download:
        source = download(card)
    hints = Hints(options.crop, options.nested, options.channels, options.label_column, options.labels)
    with exclusive(out), Cluster() as cluster:
        audit = preparation.prepare(source, out, description, splitter, hints, options.skip_unreadable, cluster.map)
    data = open_dataset(out)
    return Prepared(out, data.description.title, data.fingerprint, audit)


@taking(CacheOptions)
def cache(options: CacheOptions) -> dict[Path, int]:
    """The bytes in this machine's folders of decoded images and of downloads, before any clearing."""
    sizes = {}
    # By name, since the cache may have been pointed at a folder that holds other things too.
    for folder in (cache_folder() / "decoded-images", cache_folder() / "fetched-benchmarks"):
        sizes[folder] = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        if options.clear and folder.exists():
            shutil.rmtree(folder)
    return sizes
