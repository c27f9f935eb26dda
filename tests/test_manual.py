"""The tutorials' code, made small and with no download; and the pages that are made from the code."""

import json
import re
import shlex
from pathlib import Path

import pytest

from docs import write_reference
from fsldist import api
from tests.helpers import command, file_of, glyph_photos, write_files, write_photos

TUTORIALS = Path(__file__).parents[1] / "docs" / "tutorials"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FSLDIST_HOME", str(tmp_path / "home"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (TUTORIALS / page).read_text(), re.DOTALL)


def test_the_tutorial_on_photos(pretrained, tmp_path, capsys):
    for folder, count, first in (("photos", 6, 0), ("test", 2, 50), ("more", 1, 70)):
        write_photos(tmp_path / folder, glyph_photos(dict.fromkeys(["crow", "gull", "wren"], count), first))
    write_files(
        tmp_path / "new", {f"{n}.png": file_of(image) for n, image in enumerate(glyph_photos({"x": 7}, 90)["x"])}
    )
    for line in "".join(blocks("photos.md", "sh")).splitlines():
        smaller = ["--model", pretrained.root, "--distinct-photos"] if "--out birds.fsl" in line else []
        assert command(*shlex.split(line)[1:], *smaller)
    assert len(api.photos("birds.fsl")) == 21
    exec(*blocks("photos.md", "python"))
    assert len(re.findall(r"new/\d.png (crow|gull|wren) \d+%", capsys.readouterr().out)) == 7


def test_the_tutorial_on_a_table(glyphs, tmp_path):
    """The job runs in this process. `tests/runtime` submits one."""
    recipe = write_files(
        tmp_path, {"tiny.toml": "width = 0.1\nsteps = 1\nqueries = 1\nvalidations = 0\ntest_episodes = 2"}
    )
    smaller = {
        "ray job submit -- python -m fsldist.": "fsldist ",
        "/shared": str(tmp_path),
        "stanford-dogs": f"{glyphs.root} --size 32",
        "--recipe fast": f"--recipe {recipe}/tiny.toml --workers 0",
        "--steps 20 --episodes 50": f"--recipe {recipe}/tiny.toml --shots 1",
    }
    script = "".join(blocks("table.md", "sh"))
    for usual, small in smaller.items():
        script = script.replace(usual, small)
    *_, listed, latex = (command(*shlex.split(line)[1:]) for line in script.splitlines())
    assert listed.count("finished") == 12
    assert r"\toprule" in latex and "over seeds" in latex


def test_the_notebook(glyphs, capsys):
    cells = json.loads((TUTORIALS / "method.ipynb").read_text())["cells"]
    first, *others = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    exec(first, names := {"__name__": "__main__"})
    names |= {"DATA": str(glyphs.root), "STEPS": 1, "EPISODES": 5}
    for cell in others:
        exec(cell.replace("workers=0", "workers=0, width=0.1, validations=0"), names)
    assert capsys.readouterr().out.count("(of 3)") == 8


def test_the_reference_is_that_of_the_docstrings():
    assert write_reference.PAGE.read_text() == write_reference.page(), "Run `python -m docs.write_reference`."
