import csv
import re
from html.parser import HTMLParser

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.data.manifest import open_dataset
from fsldist.figures import reconstruction
from fsldist.figures.gallery import FIGURES
from tests.helpers import command, glyph_photos, tiny_run, write_files, write_photos

AWKWARD = ["<b>=1+1", "=cmd()", "$\\frac", "_雀", "a&b"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_one_page_holds_every_figure_and_class_names_stay_text(glyphs, tmp_path, monkeypatch):
    splits = {"train": list("abcde"), "val": list("fghij"), "test": AWKWARD}
    photos = write_photos(tmp_path / "photos", glyph_photos({name: 8 for names in splits.values() for name in names}))
    write_files(tmp_path, {"s.csv": "split,class\n" + "".join(f"{s},{n}\n" for s in splits for n in splits[s])})
    command("prepare", photos, "--out", tmp_path / "data", "--splits", tmp_path / "s.csv", "--size", 32)
    run = tiny_run("pretrain", open_dataset(Location.of(tmp_path / "data")), tmp_path / "<i>run", "--queries", 3)
    on_other_data = tiny_run("metatrain", glyphs, tmp_path / "other")
    monkeypatch.setattr(reconstruction, "STEPS", 2)
    command("report", run.root, on_other_data.root, "--out", tmp_path / "report.html")

    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    page, files = Page(text), tmp_path / "report-files"
    assert page.tags.count("img") == 2 * len(FIGURES)
    assert not {"b", "i", "script"} & set(page.tags)
    assert {"<b>=1+1", "<i>run", "lambda_kl"} <= set(page.texts)
    assert all(re.match("data:|#", link) for link in page.links)
    assert str(tmp_path) not in text

    with (files / "run-1" / "confused.csv").open(encoding="utf-8") as file:
        assert {"<b>=1+1", "'=cmd()"} <= {cell for row in csv.reader(file) for cell in row}
    assert r"\textless{}b\textgreater{}=1+1" in (files / "run-1" / "confused.tex").read_text(encoding="utf-8")
    assert {path.stem for path in (files / "run-2").glob("*.png")} == set(FIGURES)
    images = EventAccumulator(str(run.tensorboard / "figures")).Reload().Tags()["images"]
    assert set(images) == {f"figures/{name}" for name in FIGURES}


def test_only_an_html_file_is_written(pretrained, tmp_path):
    with pytest.raises(UserError, match=r"ends in \.html"):
        command("report", pretrained.root, "--out", tmp_path / "thesis.tex")
