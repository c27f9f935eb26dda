"""A user's head and backbone, with the package unchanged."""

import sys

import pytest

from fsldist import Classifier
from fsldist.common.errors import UserError
from tests.helpers import command, evaluate, glyph_photos, tiny_run, write_files

HEAD = """
from fsldist.heads.base import Head, class_means, pooled

class Manhattan(Head):
    def __init__(self, sign=-1):
        super().__init__()
        self.sign = sign

    def classify(self, state, query):
        means = class_means(pooled(state["support"]), state["members"])
        return self.sign * (pooled(query)[:, :, None] - means[:, None]).abs().sum(dim=3)
"""
BACKBONE = """
from torch import nn
from fsldist.models.backbone import Backbone

class Patches(Backbone):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Conv2d(3, round(100 * width), 8, stride=8)

    def forward(self, images):
        return self.layer(images).relu()
"""


@pytest.fixture
def code(tmp_path, monkeypatch):
    folder = write_files(
        tmp_path / "code", {"fsldist_heads/manhattan.py": HEAD, "fsldist_backbones/patches.py": BACKBONE}
    )
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name in [name for name in sys.modules if name.startswith(("fsldist_heads", "fsldist_backbones"))]:
        del sys.modules[name]


def test_both_train_score_and_classify(code, glyphs, tmp_path):
    run = tiny_run("metatrain", glyphs, tmp_path / "run", "--head", "manhattan", "--backbone", "patches")
    near, far = (evaluate(run, "--head", head, "--shots", 5)[0] for head in ("manhattan", "manhattan,sign=1"))
    assert (near["head"], far["settings"]["sign"]) == ("manhattan", 1)
    assert near["accuracy"] != far["accuracy"]
    photos = glyph_photos({"a": 1, "b": 1})
    Classifier.fit(photos, model=run.root).save(tmp_path / "own")
    assert Classifier.load(tmp_path / "own").predict(photos["b"])[0].label == "b"
    pair = tiny_run("pretrain", glyphs, tmp_path / "pair", "--backbone", "patches", "--networks", "local", "local")
    assert evaluate(pair)[0]["networks"] == ["local", "local2"]


def test_edited_code_is_another_experiment_and_another_result(code, glyphs, tmp_path):
    arguments = "metatrain", glyphs, tmp_path / "run", "--head", "manhattan"
    before = evaluate(run := tiny_run(*arguments))[0]["settings"]
    write_files(code, {"fsldist_heads/manhattan.py": HEAD.replace("abs", "square")})
    assert evaluate(run)[0]["settings"] != before
    with pytest.raises(UserError, match="code of its head"):
        tiny_run(*arguments)


def test_a_stored_name_reaches_only_the_users_folders(code, glyphs, tmp_path):
    run = tiny_run("metatrain", glyphs, tmp_path / "run", "--backbone", "patches")
    run.record_file.write(run.record_file.read().replace(b'"patches"', b'"this"'))
    with pytest.raises(UserError, match="Unknown backbone 'this'"):
        evaluate(run)
    assert "this" not in sys.modules


def test_a_file_with_no_head_or_a_shipped_name_is_an_error(code, pretrained):
    write_files(code, {"fsldist_heads/empty.py": "class Empty: ..."})
    with pytest.raises(UserError, match=r"must derive from fsldist\.heads\.base\.Head"):
        command("evaluate", pretrained.root, "--head", "empty")
    write_files(code, {"fsldist_heads/dn4.py": HEAD})
    with pytest.raises(UserError, match="Rename it"):
        command("evaluate", pretrained.root)
