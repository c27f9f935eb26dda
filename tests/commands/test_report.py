import base64
import csv
import re
import shutil
from html.parser import HTMLParser

import pytest
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.data.manifest import open_dataset
from fsldist.figures import reconstruction
from fsldist.figures.gallery import FIGURES
from fsldist.figures.outputs import STUDY_MARK, check_figure
from fsldist.figures.picture import Picture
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
    assert page.tags.count("img") == 2 * len(FIGURES) + 1  # The curves of both.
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


def test_a_second_report_holds_no_path_no_earlier_figure_and_keeps_a_users_files(pretrained, tmp_path):
    runs = [shutil.copytree(pretrained.root.path, tmp_path / "secret" / owner / "run") for owner in ("alice", "bob")]
    options, files = ["--out", tmp_path / "report.html", "--shots", 1, "--figures"], tmp_path / "report-files"
    command("report", *runs, *options, "confused", "curves")
    assert (
        "alice/run"
        in base64.b64decode(re.findall('svg.xml;base64,([^"]*)', (tmp_path / "report.html").read_text())[0]).decode()
    )
    assert (files / "curves.pdf").exists()
    for path in (tmp_path / "report.html", files / "results.csv", files / "results.tex"):
        assert "alice/run" in path.read_text(encoding="utf-8")
        assert "secret" not in path.read_text(encoding="utf-8")

    write_files(files, {"run-1/notes.txt": "mine"})
    command("report", runs[0], *options, "curves")
    assert {str(path.relative_to(files)) for path in files.glob("*/*")} == {
        "run-1/notes.txt",
        "run-1/curves.png",
        "run-1/curves.pdf",
    }
    assert not (files / "run-2").exists() and not (files / "curves.pdf").exists()

    (files / "results.tex").write_text("edited")
    with pytest.raises(UserError, match=r"changed since:\n.*results\.tex\n.*--replace"):
        command("report", runs[0], *options)
    assert (files / "results.tex").read_text() == "edited"
    command("report", runs[0], "--replace", *options)
    assert "tabular" in (files / "results.tex").read_text(encoding="utf-8")

    (files / ".written.json").unlink()  # As the released version left it.
    command("report", runs[0], *options)


@pytest.mark.parametrize("name", ["report.html", "report-files/results.csv"])
def test_a_users_own_file_is_not_replaced(name, pretrained, tmp_path):
    write_files(tmp_path, {name: "mine"})
    with pytest.raises(UserError, match="did not write these"):
        command("report", pretrained.root, "--out", tmp_path / "report.html")
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("kind", ["png", "pdf", "svg"])
def test_a_studys_figure_replaces_only_a_studys_figure(kind, tmp_path):
    picture, path = Picture(Figure((1, 1)), ""), tmp_path / f"chart.{kind}"
    path.write_bytes(picture.encoded(kind))
    with pytest.raises(UserError, match="did not write these"):
        command("study", "watf-k", "--figure", path)
    path.write_bytes(picture.encoded(kind, creator=STUDY_MARK))
    check_figure(path)
