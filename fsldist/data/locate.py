"""From what a user gives as `--data` to prepared data."""

from fsldist.common.errors import UserError, unknown
from fsldist.common.messages import say
from fsldist.common.storage import Location, exclusive, home, output_location
from fsldist.data.cards import benchmark_names, load_card
from fsldist.data.manifest import MANIFEST, Dataset, Description, open_dataset

DEMO = "demo"


def named_folder(name: str) -> Location:
    return output_location(home() / "data" / name)


def locate(data: str) -> Dataset:
    """A folder or URI; else a name under `$FSLDIST_HOME/data`, which is made once if it is a benchmark or the demo."""
    given = Location.of(data)
    if "/" in data or (given / MANIFEST).exists():
        if not given.exists():
            raise UserError(f"{given} does not exist.")
        return open_dataset(given)
    root = named_folder(data)
    if not (root / MANIFEST).exists():
        if data not in (known := [DEMO, *benchmark_names()]):
            if given.exists():
                return open_dataset(given)
            raise UserError(f"{given} does not exist. {unknown('benchmark', data, known)}")
        with exclusive(root, wait=True):
            if not (root / MANIFEST).exists():
                _make(data, root)
    return open_dataset(root)


def _make(name: str, root: Location) -> None:
    # Late: every command locates its data, and only the first has to make it.
    from fsldist.data import synthetic
    from fsldist.data.class_splits import BenchmarkSplitter, Splitter
    from fsldist.data.download import download
    from fsldist.data.preparation import prepare
    from fsldist.data.sources.sample import Hints
    from fsldist.data.writer import write_dataset

    if name == DEMO:
        say(f"Generating the synthetic demo data in {root}")
        write_dataset(synthetic.samples(), root, synthetic.DESCRIPTION, Splitter())
    else:
        card = load_card(name)
        audit = prepare(download(card), root, Description(card.name, card.size), BenchmarkSplitter(card), Hints())
        say(f"Prepared {name} in {root}\n{audit}")
