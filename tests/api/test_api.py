"""The functions behind the commands, as a program calls them."""

import inspect
import json
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.utils.data import DataLoader

from fsldist import api
from fsldist.__main__ import COMMANDS, dispatch
from fsldist.heads import TIM, Prototypes
from tests.helpers import assert_same_weights, command, evaluate, glyph_photos, write_photos


def test_each_command_has_a_function_with_named_arguments():
    names = COMMANDS.keys() - {"runs"} | {"list_runs", "delete_runs"}
    for name in names:
        assert "options" not in inspect.signature(getattr(api, name)).parameters
        assert getattr(api, name).__doc__
    assert names < set(dir(api))


def test_a_call_trains_what_the_command_trains_and_returns_what_it_prints(pretrained, small):
    run = api.pretrain(**small["pretrain"] | {"steps": 6, "validations": 2, "queries": 15, "val_episodes": 20})
    assert_same_weights(run, pretrained)
    assert [row["step"] for row in run.validation] == [0, 3, 6]
    assert run.test == api.evaluate(run) == api.open_run(run).test
    rows = api.evaluate(run, head=TIM, shots=1, episodes=np.int64(5))
    assert rows == evaluate(run, "--head", "tim", "--shots", 1, "--episodes", 5)
    assert (rows[0]["settings"]["steps"], rows[0]["precision"]) == (50, "fp32")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: api.evaluate(run, shot=1), "Did you mean 'shots'"),
        (lambda run: api.evaluate(run, ways=1), "ways = 1"),
        (lambda run: api.evaluate(run, head="tim,steps=many"), "steps of the tim head cannot be 'many'"),
        (lambda run: api.evaluate(run, head=int), "must derive from"),
        (lambda run: api.pretrain(lamda_kl=1), "Did you mean 'lambda_kl'"),
        (lambda run: api.pretrain(method="episodic"), "is for `metatrain`"),
        (lambda run: api.pretrain(workers=0, gpus_per_worker=1), "no workers to give GPUs to"),
        (lambda run: api.open_run(run).backbone(), "several networks"),
        (lambda run: api.open_run("/no/such"), "is not a run"),
    ],
)
def test_a_mistake_is_raised(call, message, pretrained):
    with pytest.raises(api.UserError, match=message):
        call(pretrained)


def test_the_callback_gets_every_logged_value_on_the_callers_thread(small):
    calls, thread = [], threading.current_thread()

    def callback(step, values):
        assert threading.current_thread() is thread
        calls.extend((tag, step, value) for tag, value in values.items())

    run = api.metatrain(**small["metatrain"], head="dn4", callback=callback)
    assert [(step, value) for tag, step, value in calls if tag == "val/accuracy"] == [
        (row["step"], row["accuracy"]) for row in run.validation
    ]
    assert {"train/loss", "train/learning_rate", "val/loss"} < {tag for tag, _, _ in calls}
    assert calls[-1] == ("test/accuracy_1shot", 4, pytest.approx(run.test[0]["accuracy"]))


def test_a_loop_of_ones_own_gets_the_accuracy_of_evaluate(pretrained, glyphs):
    network = api.open_run(pretrained).backbone("local")
    episodes, right = api.episodes(glyphs.root.path, shots=2, queries=3, episodes=8, seed=4), []
    for support, labels, query, truth, _ in DataLoader(episodes, batch_size=None, num_workers=1):
        logits = Prototypes()(network(support)[None, :, None], labels[None], network(query)[None, :, None])
        right.append((logits[0].argmax(dim=1) == truth).float().mean())
    (row,) = api.evaluate(pretrained, network="local", head="prototypes", shots=2, queries=3, episodes=8, seed=4)
    assert 100 * torch.stack(right).mean() == pytest.approx(row["accuracy"])

    features, labels = api.features(pretrained, network="local")
    first = episodes[0]
    nearest = torch.cdist(network(first.support), features).min(dim=1)
    assert nearest.values.max() < 1e-2 * features.norm(dim=1).mean()
    assert torch.equal(labels[nearest.indices], first.classes[first.support_labels])
    augmented = api.episodes(glyphs.root.path, shots=2, queries=3, seed=4, augment=True)[0]
    assert torch.equal(augmented.classes, first.classes)
    assert not torch.equal(augmented.support, first.support)


@pytest.mark.parametrize("maps", [False, True])
def test_a_file_of_features_scores_as_its_run_does(maps, pretrained, tmp_path):
    features, labels = api.features(pretrained, maps=maps)
    # Classes in another order, with names, and maps as torch has them.
    order = np.argsort(-labels.numpy(), kind="stable")
    saved = features.mT.unflatten(2, (4, 4)) if maps else features
    np.savez(tmp_path / "a.npz", features=saved[order].numpy(), labels=np.array(list("abcdef"))[labels[order]])
    safetensors.torch.save_file({"features": features, "labels": labels}, tmp_path / "b.safetensors")
    options = {"head": "dn4" if maps else "logistic", "episodes": 10}
    expected = [row["accuracy"] for row in api.evaluate(pretrained, **options)]
    for name in ("a.npz", "b.safetensors"):
        assert [row["accuracy"] for row in api.evaluate(tmp_path / name, **options)] == expected
    with pytest.raises(api.UserError, match="not on the same images"):
        api.compare([tmp_path / "a.npz", tmp_path / "b.safetensors"])


def test_files_of_features_are_compared_and_centred(pretrained, tmp_path):
    for name in ("local", "global"):
        features, labels = api.features(pretrained, network=name)
        mean = api.features(pretrained, "train", network=name)[0].mean(dim=0)
        np.savez(tmp_path / f"{name}.npz", features=features, labels=labels, train_mean=mean)
    options = ("--heads", "simpleshot", "--episodes", 10, "--json")
    ours = json.loads(command("compare", tmp_path / "local.npz", tmp_path / "global.npz", *options))
    theirs = json.loads(command("compare", pretrained.root, "--networks", "local", "global", *options))
    assert [row["difference"] for row in ours] == [row["difference"] for row in theirs]


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"features": np.ones((40, 3))}, {}, "needs the arrays features and labels"),
        ({"features": np.ones((40, 3)), "labels": np.ones(39)}, {}, "a label for each row"),
        ({"features": np.full((40, 3), np.nan), "labels": np.ones(40)}, {}, "must be finite"),
        ({"features": np.ones((40, 3)), "labels": np.array([print] * 40)}, {}, "cannot be read"),
        ({"features": np.ones((100, 3)), "labels": np.arange(100) % 5}, {"head": "simpleshot"}, "train_mean"),
        ({"features": np.ones((100, 3)), "labels": np.arange(100) % 5}, {"crops": 2}, "need the images"),
    ],
)
def test_a_wrong_file_of_features_is_named(arrays, options, message, tmp_path):
    np.savez(tmp_path / "f.npz", **arrays)
    with pytest.raises(api.UserError, match=message):
        api.evaluate(tmp_path / "f.npz", **options)


def test_training_and_testing_have_their_own_episodes_and_results_state_them(small, glyphs):
    protocol = {"ways": 6, "shots": 3, "queries": 1, "test_ways": 3, "test_shots": [2, 1], "test_queries": 4}
    run = api.metatrain(**small["metatrain"] | protocol)
    kinds = [(row["ways"], row["shots"], row["queries"]) for row in run.validation[:1] + run.test]
    assert kinds == [(3, 2, 4), (3, 1, 4), (3, 2, 4)]
    assert "3-way 1-shot" in (printed := command("evaluate", run.root)) and "4 queries a class" in printed
    assert "3-way, 4 queries a class" in api.table(api.compare(run, heads=["watf", "dn4"], shots=1))


def test_help_gives_each_recipes_value_and_no_single_default(capsys):
    with pytest.raises(SystemExit):
        dispatch(["pretrain", "--help"])
    text = " ".join(capsys.readouterr().out.replace("│", " ").split())
    assert "Multiplies the channels of every block. (paper, fast, quick: 1; cpu, demo: 0.25)" in text


def test_photos_are_prepared_fitted_and_classified(pretrained, tmp_path):
    photos = write_photos(tmp_path / "photos", glyph_photos({"a": 2, "b": 2}))
    data = api.prepare(photos, out=tmp_path / "data", size=32)
    assert len(api.features(pretrained, data=data)[0]) == 4
    assert api.fit(photos, model=pretrained, head=Prototypes, out=tmp_path / "mine.fsl").classes == ["a", "b"]
    assert len([each.label for each in api.predict(tmp_path / "mine.fsl", photos) if not each.error]) == 4
