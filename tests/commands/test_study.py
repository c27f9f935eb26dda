import json
import subprocess
from dataclasses import replace

import pytest

from fsldist.common.errors import UserError
from fsldist.common.storage import Location, shipped
from fsldist.comparison import grid
from fsldist.comparison.study import load_study
from fsldist.data.cards import benchmark_names
from fsldist.figures.outputs import check_figure
from fsldist.runs.run import Run
from fsldist.runtime import train_run
from tests.helpers import assert_same_weights, command, evaluate, glyph_photos, write_files, write_photos
from tests.runtime.processes import FSLDIST

STUDIES = sorted(path.stem for path in (shipped("tune") / "studies").glob("*.toml"))
RECIPE = """base = "demo"
width = 0.05
queries = 2
validations = 1
val_episodes = 4
test_episodes = 8
precision = "fp32"  # bf16 rounds differently with the number of threads.
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("studies"), {"tiny.toml": RECIPE})


def arguments(name, shared, glyphs, out, *more):
    return [
        "study",
        name,
        "--data",
        glyphs.root,
        "--recipe",
        shared / "tiny.toml",
        "--steps",
        2,
        "--out",
        out,
        "--eager",
        *more,
    ]


def study(*given):
    return json.loads(command(*arguments(*given), "--workers", 0, "--json"))


@pytest.mark.parametrize("name", STUDIES)
def test_every_shipped_study_ends_in_its_table(name, shared, glyphs, tmp_path):
    described, more = load_study(name), []
    if described.test_data:
        photos = write_photos(tmp_path / "photos", glyph_photos(dict.fromkeys("abcde", 7)))
        command("prepare", photos, "--out", tmp_path / "other")
        more = ["--test-data", tmp_path / "other"]
    rows = study(name, shared, glyphs, shared / "runs", *more)
    assert [(row["shots"], row["name"]) for row in rows] == [
        (s, line.name) for s in described.shots for line in described.row
    ]
    assert {(row["data"], row["reported"], row["split"]) for row in rows} == {
        ("photos" if more else "demo (synthetic)", None, described.split)
    }
    assert all(("parameters" in row) == described.costs for row in rows)
    assert {benchmark for line in described.row for benchmark in line.reported} <= set(benchmark_names())


def test_a_run_that_rows_share_is_trained_once_and_the_study_resumes(shared, glyphs, tmp_path, monkeypatch):
    trained, launch = [], train_run.launch_training

    def launch_until_the_fourth(job, *others):
        trained.append(job.run)
        if len(trained) == 4:
            raise KeyboardInterrupt
        launch(job, *others)

    monkeypatch.setattr(train_run, "launch_training", launch_until_the_fourth)
    given = "fusion-stages", shared, glyphs, tmp_path / "runs", "--seeds", 2, "--figure", tmp_path / "chart.svg"
    with pytest.raises(KeyboardInterrupt):
        study(*given)
    rows = {row["name"]: row for row in study(*given) if row["shots"] == 1}
    assert (len(trained), len(set(trained))) == (7, 6)
    assert "both stages, local + local" in (tmp_path / "chart.svg").read_text(encoding="utf-8")
    check_figure(tmp_path / "chart.svg")  # The same command may draw it again.

    apart = [run for run in set(trained) if run.record().recipe["lambda_kl"] == 0]
    alone = [evaluate(run, "--network", "global", "--shots", 1, "--episodes", 8)[0]["accuracy"] for run in apart]
    assert (rows["global"]["accuracy"], rows["global"]["seeds"]) == (pytest.approx(sum(alone) / 2), 2)
    assert rows["both stages"]["difference"] == pytest.approx(
        rows["both stages"]["accuracy"] - rows["concatenated"]["accuracy"]
    )


def test_reported_figures_stand_only_beside_the_papers_benchmark(shared, glyphs, monkeypatch):
    assert grid._benchmark(replace(glyphs, description=replace(glyphs.description, name="cifar-fs"))) is None
    monkeypatch.setattr(grid, "_benchmark", lambda _: "cifar-fs")
    assert [row["reported"] for row in study("fusion-main", shared, glyphs, shared / "runs")] == [77.19, 89.71]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("train = { lamda_kl = 0 }", "Did you mean 'lambda_kl'"),
        ('netwrok = "local"', "netwrok"),
        ('network = "globl"', "Did you mean 'global'"),
        ('head = "dn4,k=99"', "fewer than k = 99"),
        ('against = "b"', "Unknown row 'b'"),
        ("scale = { backbone = 2 }", "no fractional field"),
    ],
)
def test_a_mistake_is_found_before_anything_is_trained(row, message, shared, glyphs, tmp_path):
    write_files(tmp_path, {"mine.toml": f'title = "Mine"\n[[row]]\nname = "a"\n{row}'})
    with pytest.raises(UserError, match=message):
        study(tmp_path / "mine.toml", shared, glyphs, tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


@pytest.mark.ray
@pytest.mark.slow
def test_a_grid_under_ray_tune_trains_the_same_runs(shared, glyphs, tmp_path):
    given = "watf-filter", shared, glyphs
    on_ray = [*FSLDIST, *map(str, arguments(*given, tmp_path / "ray", "--shots", 1, "--json"))]
    rows = json.loads(subprocess.check_output(on_ray, timeout=300))
    assert [row["name"] for row in rows] == [row["name"] for row in study(*given, tmp_path / "here", "--shots", 1)]
    names = Location.of(tmp_path / "here").names()
    assert Location.of(tmp_path / "ray").names() == names
    for name in names:
        there, here = (Run(Location.of(tmp_path / place / name)) for place in ("ray", "here"))
        assert_same_weights(there, here, rtol=0.1, atol=0.02)
        assert there.root.names() == here.root.names()
