import json
import shutil
import signal
import subprocess

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.evaluation import scoring
from fsldist.runs.checkpoints import steps_done
from fsldist.runs.results import load_results
from fsldist.runs.run import Run
from fsldist.training.recipes import load_recipe
from tests.helpers import command, evaluate, write_files
from tests.runtime.processes import FSLDIST, wait_until

RECIPE = 'base = "demo"\nwidth = 0.5\nqueries = 3\nvalidations = 4\nval_episodes = 60\nepisodes = 50'


@pytest.mark.ray
def test_a_search_resumes_stops_weak_trials_survives_a_failed_one_and_writes_a_recipe(glyphs, tmp_path):
    # Two cores hold two trials, so the last ones run only if stopped and failed ones give theirs back.
    space = 'command = "metatrain"\n[space]\nlr = [0.003, 0.004, 1e-9, 1e37, 1e-10]'
    write_files(tmp_path, {"space.toml": space, "recipe.toml": RECIPE})
    data, out = shutil.copytree(glyphs.root.path, tmp_path / "data"), tmp_path / "search"
    shutil.rmtree(data / "test")
    arguments = [
        "tune",
        tmp_path / "space.toml",
        "--data",
        data,
        "--recipe",
        tmp_path / "recipe.toml",
        "--out",
        out,
        "--steps",
        "120",
        "--eager",
    ]
    runs = [Run(Location.of(out / "trials" / str(number))) for number in range(5)]

    with subprocess.Popen([*FSLDIST, *arguments]) as first:
        try:
            wait_until(lambda: steps_done(runs[0]) or first.poll())
        finally:
            first.send_signal(signal.SIGINT)
    assert first.returncode == 130
    output = subprocess.check_output([*FSLDIST, *arguments], text=True, timeout=400)

    steps = [steps_done(run) for run in runs]
    assert max(steps[:2]) == 120
    assert (steps[2], steps[4]) == (30, 30)
    assert "stopped being finite" in json.loads((out / "trials" / "3.json").read_text())["error"]
    assert len({result.conditions.fingerprint for run in runs for result in load_results(run, "validation")}) == 1
    assert not any(load_results(run, "test") for run in runs)
    assert EventAccumulator(str(runs[2].tensorboard)).Reload().PluginTagToContent("hparams")

    best = load_recipe("metatrain", str(out / "best.toml"))
    assert (best.lr in (0.003, 0.004), best.steps, best.episodes, best.test_episodes) == (True, None, 50, 600)
    assert f"lr = {best.lr}" in output.splitlines()[2]
    assert command(*arguments) == output
    with pytest.raises(UserError, match="steps of a trial: the run has 120"):
        command(*arguments, "--steps", 7)


def test_a_head_search_embeds_once_trains_nothing_and_agrees_with_evaluate(pretrained, tmp_path, monkeypatch):
    run = Run(Location.of(shutil.copytree(pretrained.root.path, tmp_path / "run")))
    calls, embed = [], scoring.embed
    monkeypatch.setattr(scoring, "embed", lambda *arguments: calls.append(1) or embed(*arguments))
    for space in ("k", "c"):
        calls.clear()
        lines = command("tune", space, "--run", run.root, "--out", tmp_path / space).splitlines()
        assert len(calls) == 1
        options = next(line for line in lines if line.startswith("Test the best")).split()[6:]
        (row,) = evaluate(run, *options, "--split", "val", "--shots", 1, "--episodes", 20)
        assert f"{row['accuracy']:.2f} ± {row['ci95']:.2f}" in lines[2]
    assert load_recipe("pretrain", str(tmp_path / "c" / "best.toml")).c == row["settings"]["C"]
    assert len(load_results(run, "test")) == len(load_results(pretrained, "test"))
    assert run.latest.read() == pretrained.latest.read()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("lamda_kl = [1]", "Did you mean 'lambda_kl'"),
        ("lr = [0.1, -1]", "lr = -1"),
        ("queries = [3, 5]", "same val episodes"),
        ("drop_factor = [0.1, 0.5]", "would have no effect"),
    ],
)
def test_a_mistake_in_a_space_is_found_before_anything_starts(space, message, glyphs, tmp_path):
    write_files(tmp_path, {"space.toml": f"[space]\n{space}"})
    with pytest.raises(UserError, match=message):
        command(
            "tune", tmp_path / "space.toml", "--data", glyphs.root, "--recipe", "demo", "--out", tmp_path / "search"
        )
    assert not (tmp_path / "search").exists()
