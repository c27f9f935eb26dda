import sys

import pytest

from fsldist.common import notices, plugins
from tests.manual import write_examples

SMALL = {"recipe": "demo", "steps": 4, "validations": 1, "val_episodes": 4, "test_episodes": 4, "precision": "fp32"}


@pytest.fixture
def small(glyphs, tmp_path):
    """The arguments of a tiny run, by command."""
    common = SMALL | {"data": glyphs.root.path, "workers": 0, "out": tmp_path / "run", "queries": 2}
    return {"pretrain": common | {"width": 0.05, "batch_size": 6}, "metatrain": common | {"width": 0.2}}


@pytest.fixture(autouse=True)
def code(tmp_path, monkeypatch):
    """The manual's examples on Python's path. No class outlives the test."""
    monkeypatch.syspath_prepend(folder := write_examples(tmp_path / "code"))
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
    monkeypatch.setattr(notices, "_shown", set())
    yield folder
    plugins.passed_classes.clear()
    for name in [name for name in sys.modules if name.startswith(plugins.OWN_PACKAGES)]:
        del sys.modules[name]
