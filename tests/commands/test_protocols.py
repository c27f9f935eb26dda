"""The protocols, and several test sets, through the commands."""

import json
import shutil

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from fsldist import api
from fsldist.common.errors import UserError
from fsldist.evaluation import episodes
from fsldist.evaluation.head_choice import HEADS
from fsldist.runs.results import load_results
from fsldist.training.recipes import changed_recipe, load_recipe
from tests.helpers import command, evaluate, tiny_run, write_files

OPTIONS = {
    "imbalanced": {"shots": 2, "queries": 3},
    "variable": {},
    "all-way": {"shots": 2},
    "open-set": {"shots": 2, "queries": 3, "ways": 3},
}
each_protocol = pytest.mark.parametrize("protocol", OPTIONS)


@pytest.fixture(scope="module")
def run(glyphs, tmp_path_factory):
    return tiny_run("pretrain", glyphs, tmp_path_factory.mktemp("run"), "--networks", "local", "--width", 0.1)


@each_protocol
def test_scores_are_those_of_a_plain_loop_over_the_episodes(protocol, run, glyphs):
    (row,) = api.evaluate(run, head="prototypes", protocol=protocol, episodes=6, **OPTIONS[protocol])
    network, accuracies, aurocs = api.open_run(run).backbone().double(), [], []
    for episode in api.episodes(glyphs.root.path, protocol=protocol, episodes=6, **OPTIONS[protocol]):
        support, query = (network(images.double()).detach() for images in (episode.support, episode.query))
        means = torch.stack([support[episode.support_labels == way].mean(dim=0) for way in range(len(episode.classes))])
        p, known = (-torch.cdist(query, means).square()).softmax(dim=1), episode.query_labels >= 0
        accuracies.append((p.argmax(dim=1) == episode.query_labels)[known].double().mean())
        aurocs += (
            [] if known.all() else [roc_auc_score(known, -p.sort().values[:, :-1].sum(dim=1))]
        )  # The top one is often 1.
    assert row["accuracy"] == pytest.approx(100 * np.mean(accuracies))
    assert row.get("auroc") == (pytest.approx(100 * np.mean(aurocs), abs=0.3) if aurocs else None)
    assert row["protocol"] == protocol


@each_protocol
def test_every_head_is_compared_and_the_table_states_the_protocol(protocol, run):
    slow = {"maml": "maml,test_steps=1", "tim": "tim,steps=2", "alpha-tim": "alpha-tim,steps=2"}
    heads = [slow.get(name, name) for name in HEADS.shipped() if name not in ("relation", "feat")]
    heads += ["finetune,backbone,steps=1"]
    rows = api.compare([run], heads=heads, protocol=protocol, episodes=2, **OPTIONS[protocol])
    assert [row["name"] for row in rows] == heads
    assert len({row["fingerprint"] for row in rows}) == 1
    assert rows[3]["difference"] == pytest.approx(rows[3]["accuracy"] - rows[0]["accuracy"])
    assert all(f"{protocol} protocol" in api.table(rows, form) for form in ("terminal", "markdown", "latex"))
    assert ("AUROC" in api.table(rows)) == (protocol == "open-set")
    assert api.compare([run], heads=heads, protocol=protocol, episodes=2, **OPTIONS[protocol]) == rows  # As stored.


@pytest.mark.parametrize(("head", "protocol"), [("relation", "variable"), ("feat", "all-way")])
def test_a_run_is_validated_and_tested_by_its_recipes_protocol(head, protocol, glyphs, tmp_path):
    few = ("--val-episodes", 2, "--test-episodes", 2, "--steps", 2)
    run = api.open_run(tiny_run("metatrain", glyphs, tmp_path, "--head", head, "--protocol", protocol, *few))
    assert {row["protocol"] for row in run.validation + run.test + evaluate(run)} == {protocol}
    for other in OPTIONS:
        assert 0 < api.evaluate(run, protocol=other, **OPTIONS[other])[0]["accuracy"] < 100


def test_many_queries_go_in_parts_with_the_same_result(run, monkeypatch):
    def scores():
        heads = ("dn4", "laplacian-shot", "finetune,backbone,steps=1")
        return [api.evaluate(run, head=head, protocol="all-way", shots=1, episodes=2)[0]["accuracy"] for head in heads]

    whole = scores()
    monkeypatch.setattr(episodes, "QUERY_BYTES_AT_ONCE", 50_000)
    monkeypatch.setattr("fsldist.heads.laplacian_shot.TILE", 7)
    monkeypatch.setattr("fsldist.heads.base.PIXELS_AT_ONCE", 50_000)
    assert scores() == whole
    monkeypatch.setattr(episodes, "MOST_PIXELS_TOGETHER", 50_000)
    with pytest.raises(UserError, match="Make it inductive"):
        api.evaluate(run, head="maml", protocol="all-way")


def test_auroc_counts_ties_as_half_and_confidence_is_not_rounded_away():
    known, unknown = torch.randint(4, (2, 3, 9)).float()
    expected = [roc_auc_score([1] * 9 + [0] * 9, torch.cat(both)) for both in zip(known, unknown, strict=True)]
    assert episodes.auroc(known, unknown).tolist() == pytest.approx(expected)
    assert episodes.confidence(torch.tensor([[[900.0, 500.0], [0.0, 0.0]]])).tolist() == [[900, 500]]


def test_what_a_protocol_decides_cannot_be_given(run, glyphs, tmp_path):
    recipe = changed_recipe(load_recipe("pretrain", "paper"), {"protocol": "all-way", "test_episodes": 300}, "test")
    assert (recipe.val_episodes, recipe.test_episodes) == (100, 300)
    with pytest.raises(UserError, match="--shots would have no effect"):
        evaluate(run, "--protocol", "variable", "--shots", 5)
    with pytest.raises(UserError, match="ways would have no effect"):
        tiny_run("pretrain", glyphs, tmp_path, "--protocol", "all-way", "--ways", 3)


def test_several_test_sets_go_into_one_table(run, glyphs, tmp_path):
    sets = [glyphs.root, shutil.copytree(glyphs.root.path, tmp_path / "copy")]
    names = [f"{glyphs.description.title} ({number})" for number in (1, 2)]
    title, header, *lines = command("evaluate", run.root, "--data", *sets).splitlines()
    assert "fixed protocol" in title and header.split() == ["data", "1-shot", "5-shot"]
    assert [line.split("  ")[0] for line in lines] == names

    table = command("compare", run.root, "--heads", "logistic", "lda", "--data", *sets, "--format", "markdown")
    assert [line.split(" | ")[:2] for line in table.splitlines()[4:8]] == [
        [f"| {name}", head] for name in names for head in ("logistic", "lda")
    ]
    page = api.report(
        [run], data=[str(each) for each in sets], protocol="variable", figures=["confused"], out=tmp_path / "a.html"
    )
    assert all(text in page.read_text() for text in (*names, "variable protocol"))


def test_a_search_and_a_study_take_a_protocol(run, glyphs, tmp_path):
    study = 'title = "t"\nprotocol = "variable"\n[[row]]\nname = "a"\n[[row]]\nname = "b"\nhead = "tim"'
    recipe = 'base = "demo"\nwidth = 0.05\nbatch_size = 4\nvalidations = 0\nways = 2'
    write_files(tmp_path, {"space.toml": "[space]\nmarginal = [0, 1]", "study.toml": study, "recipe.toml": recipe})
    ranking = api.tune(tmp_path / "space.toml", run=run, head="tim", protocol="imbalanced")
    assert "imbalanced protocol" in ranking.table and ranking.next_command.endswith("--protocol imbalanced")
    assert ranking.folder != api.tune(tmp_path / "space.toml", run=run, head="tim").folder
    assert {result.conditions.protocol for result in load_results(run, "val")} == {"imbalanced", "fixed"}

    options = ["--data", glyphs.root, "--recipe", tmp_path / "recipe.toml", "--steps", 1, "--episodes", 3]
    options += ["--workers", 0, "--out", tmp_path / "runs"]
    rows = json.loads(command("study", tmp_path / "study.toml", *options, "--json", "--figure", tmp_path / "a.png"))
    assert [(row["protocol"], row["shots"]) for row in rows] == [("variable", None)] * 2
    sets = [glyphs.root, shutil.copytree(glyphs.root.path, tmp_path / "copy")]
    table = command("study", tmp_path / "study.toml", *options, "--protocol", "open-set", "--test-data", *sets)
    assert table.count("open-set protocol") == 1 and table.count("(2)") == 2
    assert len(list((tmp_path / "runs").iterdir())) == 1
