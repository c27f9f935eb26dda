import itertools

import pytest

from fsldist.common.storage import Location
from fsldist.data.manifest import open_dataset
from tests.data import layouts
from tests.helpers import command, write_files


@pytest.fixture
def card(tmp_path):
    return write_files(tmp_path, {"plants.toml": layouts.card()}) / "plants.toml"


@pytest.fixture
def prepare(tmp_path):
    """Writes files as a new source, prepares it, and returns the data. What was printed is in `prepare.output`."""
    numbers = itertools.count()

    def prepare(files, *arguments):
        number = next(numbers)
        source, prepare.out = tmp_path / f"source-{number}", tmp_path / f"out-{number}"
        prepare.output = command("prepare", write_files(source, files), "--out", prepare.out, *arguments)
        return open_dataset(Location.of(prepare.out))

    return prepare
