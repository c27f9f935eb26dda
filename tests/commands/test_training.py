"""`pretrain` and `metatrain` as users call them, in this process."""

import functools
import itertools
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fsldist.__main__ import dispatch
from fsldist.cli.parsing import run_with_messages
from fsldist.common import interrupts
from fsldist.common.errors import UserError
from fsldist.common.interrupts import SIGNALS
from fsldist.common.storage import Location
from fsldist.data import writer
from fsldist.data.manifest import open_dataset
from fsldist.data.sampling import EpisodeSampler
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model
from fsldist.runs.checkpoints import Checkpoint, steps_done
from fsldist.runs.results import load_results
from fsldist.runs.run import Run
from fsldist.runtime import evaluate_run, train_run
from fsldist.training.optimizer import Average, Optimizer
from fsldist.training.step import Stepper
from tests.helpers import TINY, assert_same_weights, command, evaluate, tiny_arguments, tiny_run, write_glyphs

on_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="bit for bit only on the CPU")


def board(run, name):
    return EventAccumulator(str(run.tensorboard / name), {"scalars": 0, "histograms": 0, "images": 0}).Reload()


@on_cpu
@pytest.mark.parametrize("name", ["pretrain", "metatrain"])
def test_a_killed_run_resumes_to_the_very_weights_of_an_unbroken_one(name, glyphs, tmp_path):
    more = ("--steps", 60, "--checkpoint-seconds", 0, "--dropout", 0.1, "--precision", "auto")
    more += ("--optimizer", "muon", "--averaging", 0.3) * (name == "metatrain")
    broken = Run(Location.of(tmp_path / "broken"))
    with subprocess.Popen(
        [sys.executable, "-m", "fsldist", *tiny_arguments(name, glyphs, broken.root, *more)]
    ) as process:
        while process.poll() is None and not (broken.latest.exists() and Checkpoint.load(broken.latest).step):
            time.sleep(0.01)
        process.kill()
    assert 0 < Checkpoint.load(broken.latest).step < 60
    time.sleep(1)  # TensorBoard reads event files in the order of their names, which count whole seconds.
    tiny_run(name, glyphs, broken.root, *more)
    whole = tiny_run(name, glyphs, tmp_path / "whole", *more)
    assert_same_weights(broken, whole)
    assert broken.best.read() == whole.best.read()
    curves = [[(e.step, e.value) for e in board(run, "train").Scalars("train/loss")] for run in (broken, whole)]
    assert curves[0] == curves[1]


@on_cpu
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_within_a_step_ends_with_a_last_checkpoint_and_resumes_exactly(
    number, pretrained, glyphs, tmp_path, monkeypatch, request
):
    for each in SIGNALS:
        request.addfinalizer(functools.partial(signal.signal, each, signal.getsignal(each)))
    monkeypatch.setattr(interrupts, "_state", interrupts._State())
    calls, step = itertools.count(1), Optimizer.step

    def signalled_step(optimizer):
        if next(calls) == 4:
            signal.raise_signal(number)
        step(optimizer)

    monkeypatch.setattr(Optimizer, "step", signalled_step)
    with pytest.raises(SystemExit, match="130"):
        run_with_messages(dispatch, tiny_arguments("pretrain", glyphs, tmp_path))
    assert steps_done(Run(Location.of(tmp_path))) == 4
    resumed = tiny_run("pretrain", glyphs, tmp_path)
    assert_same_weights(resumed, pretrained)
    assert resumed.best.read() == pretrained.best.read()


def test_training_goes_on_while_a_checkpoint_is_written(glyphs, tmp_path, monkeypatch):
    save, update, trained_on = Checkpoint.save, Average.update, threading.Event()

    def slow_save(checkpoint, file):
        assert checkpoint.step != 5 or trained_on.wait(30)
        save(checkpoint, file)

    monkeypatch.setattr(Checkpoint, "save", slow_save)
    monkeypatch.setattr(Average, "update", lambda a, step: trained_on.set() if step == 9 else update(a, step))
    run = tiny_run("pretrain", glyphs, tmp_path, "--steps", 10, "--test-episodes", 0)
    assert [result.conditions.step for result in load_results(run, "validation")] == [0, 5, 10]


@on_cpu
def test_a_group_that_cannot_fit_in_memory_is_refused(glyphs, tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16e9))
    with pytest.raises(UserError, match=r"A group needs over \d+ GB of memory, and there are 16.*--batch-size"):
        tiny_run("pretrain", glyphs, tmp_path, "--width", 1, "--batch-size", 4096)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("pretrain", ["--width", 0.15, "--batch-size", 12]),
        ("metatrain", ["--width", 0.5]),
        ("metatrain", ["--width", 0.5, "--head", "frn", "--optimizer", "muon"]),
        (
            "metatrain",
            ["--width", 0.5, "--head", "prototypes", "--optimizer", "muon", "--lr", 0.01, "--pooled-blocks", 4],
        ),
    ],
)
def test_training_learns(name, more, glyphs, tmp_path):
    run = tiny_run(
        name, glyphs, tmp_path, "--steps", 100, "--validations", 1, "--val-episodes", 100, "--precision", "auto", *more
    )
    untrained, trained = (result.accuracies.mean() for result in load_results(run, "validation"))
    assert trained > untrained + 0.1


def test_a_finished_run_prints_its_result_again_and_does_no_work(pretrained, glyphs, monkeypatch):
    monkeypatch.setattr(evaluate_run, "evaluate", None)
    monkeypatch.setattr(train_run, "launch_training", None)
    output = command(*tiny_arguments("pretrain", glyphs, pretrained.root))
    assert "demo (synthetic), test split" in output
    assert "5-way 5-shot" in output
    assert f"tensorboard --logdir {pretrained.tensorboard}" in output


def test_the_best_checkpoint_on_val_is_the_one_tested(pretrained):
    scores = {result.conditions.step: result.accuracies.mean() for result in load_results(pretrained, "validation")}
    assert list(scores) == [0, 3, 6]
    best = max(scores, key=lambda step: (scores[step], step))
    assert {result.conditions.step for result in load_results(pretrained, "test")} == {best}


def test_tensorboard_has_every_curve(pretrained):
    events = board(pretrained, "train")
    losses = {
        f"{net}/{term}_loss" for net in ("local", "global") for term in ("class", "rotation", "instance", "mutual")
    }
    speeds = {"speed/images_per_second", "speed/tflop_per_second", "speed/data_wait_percent"}
    assert set(events.Tags()["scalars"]) == losses | speeds | {"train/loss", "train/learning_rate"}
    assert events.Tags()["images"] == ["train/views"]
    assert [event.step for event in board(pretrained, "val").Scalars("val/accuracy")] == [0, 3, 6]


def test_watf_is_labelled_transductive_and_logs_its_filter(glyphs, tmp_path):
    assert "watf, transductive" in command(*tiny_arguments("metatrain", glyphs, tmp_path))
    events = board(Run(Location.of(tmp_path)), "train")
    assert 50 < events.Scalars("filter/query_kept_percent")[-1].value < 100
    histogram = events.Histograms("filter/weight_over_mean")[-1].histogram_value
    assert histogram.num == pytest.approx(20 * 64)
    assert histogram.sum / histogram.num == pytest.approx(1, abs=0.01)


def test_a_changed_experiment_is_refused_with_the_difference(pretrained, glyphs):
    before = pretrained.latest.read()
    with pytest.raises(UserError, match=r"lambda_kl: the run has 0.5, the command has 0.25"):
        tiny_run("pretrain", glyphs, pretrained.root, "--lambda-kl", 0.25)
    with pytest.raises(UserError, match="command: the run has 'pretrain'"):
        tiny_run("metatrain", glyphs, pretrained.root)
    assert pretrained.latest.read() == before


def test_a_folder_of_other_files_is_left_alone(glyphs, tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(UserError, match="holds other files"):
        tiny_run("pretrain", glyphs, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_the_default_folder_follows_the_experiment_and_not_paths(glyphs, tmp_path):
    def folder(data, *more):
        output = command(
            "pretrain",
            *TINY["pretrain"],
            "--data",
            data,
            "--workers",
            0,
            "--validations",
            0,
            "--test-episodes",
            0,
            *more,
        )
        return output.splitlines()[0]

    moved = shutil.copytree(glyphs.root.path, tmp_path / "moved")
    assert folder(glyphs.root) == folder(moved, "--checkpoint-seconds", 5) != folder(glyphs.root, "--seed", 1)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(glyphs, tmp_path, monkeypatch):
    step, calls = Stepper.step, iter(range(100))
    monkeypatch.setattr(Stepper, "step", lambda self, groups, lr: step(self, groups, lr if next(calls) < 11 else 1e38))
    with pytest.raises(UserError, match="stopped being finite between steps 11 and 15"):
        tiny_run("pretrain", glyphs, tmp_path, "--steps", 40, "--checkpoint-seconds", 0)
    kept = Checkpoint.load(Run(Location.of(tmp_path)).latest)
    assert kept.step == 10
    assert all(tensor.isfinite().all() for tensor in kept.weights.values())


@on_cpu
def test_training_needs_no_test_shards_and_does_not_depend_on_how_data_is_sharded(
    pretrained, tmp_path, cold_cache, monkeypatch
):
    monkeypatch.setattr(writer, "SHARD_IMAGES", 50)
    data = write_glyphs(tmp_path / "data")
    assert [shard.images for shard in data.split("train").shards] == [50, 50, 32]
    shutil.rmtree(tmp_path / "data" / "test")
    run = tiny_run("pretrain", open_dataset(data.root), tmp_path / "run")
    assert_same_weights(run, pretrained)
    assert run.best.read() == pretrained.best.read()
    assert not load_results(run, "test")


def test_overrides_reach_the_sampler(glyphs, tmp_path, monkeypatch):
    drawn, group = set(), EpisodeSampler.group
    monkeypatch.setattr(
        EpisodeSampler, "group", lambda s, i: drawn.add((s.ways, s.shots, s.queries, s.seed)) or group(s, i)
    )
    run = tiny_run(
        "metatrain", glyphs, tmp_path, "--ways", 3, "--shots", 2, "--queries", 4, "--seed", 9, "--head", "dn4", "--k", 5
    )
    assert drawn == {(3, 2, 4, 9)}
    (tested,) = (result.conditions for result in load_results(run, "test"))
    assert (tested.ways, tested.shots, tested.queries, tested.head, tested.settings["k"]) == (3, 2, 4, "dn4", 5)


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("pretrain", ["--queries", 30], "need 31 images a class(.|\n)*'glyph-006' has 22"),
        ("pretrain", ["--ways", 6], "need 6 classes, and the val split"),
        ("pretrain", ["--epochs", 3], "epochs would have no effect"),
        ("pretrain", ["--lambda-id", -1], "lambda_id = -1"),
        ("pretrain", ["--steps", 10**400], "steps = 1000.*less than or equal to"),
        ("pretrain", ["--steps", "None", "--epochs", 1e308], "epochs = 1e.308.*less than or equal to"),
        ("pretrain", ["--workers", 3], "too few for 3 workers"),
        ("pretrain", ["--recipe", "papre"], "Did you mean 'paper'"),
        ("pretrain", ["--data", "cifar_fs"], "Did you mean 'cifar-fs'"),
        ("metatrain", ["--backbone", "resnet12", "--k", 5], "4 descriptor.*fewer than k = 5"),
        ("metatrain", ["--head", "logistic"], "No backbone can be trained through the logistic head"),
        ("metatrain", ["--head", "frn", "--k", 2], "k would have no effect"),
        ("metatrain", ["--backbone", "resnet-12"], "Did you mean 'resnet12'"),
        ("pretrain", ["--no-rotations", "--lambda-id", 1], "there are no rotations"),
        ("metatrain", ["--network", "global"], "--init, which is not given"),
    ],
)
def test_a_mistake_is_found_before_anything_is_trained(name, more, message, glyphs, tmp_path):
    with pytest.raises(UserError, match=message):
        tiny_run(name, glyphs, tmp_path / "run", *more)
    assert not Location.of(tmp_path / "run").names()


@pytest.mark.parametrize(
    ("more", "message"), [(["--lamda-kl", "1"], "--lambda-kl"), (["--data", "/no/such"], "does not exist")]
)
def test_a_mistake_is_one_message_with_no_traceback_and_no_torch(more, message):
    failed = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fsldist.pretrain", *more], capture_output=True, text=True
    )
    assert failed.returncode != 0
    assert message in failed.stderr
    assert "Traceback" not in failed.stderr
    assert not {"torch", "ray"} & {line.rpartition(" ")[2] for line in failed.stderr.splitlines()}


def init_arguments(glyphs, out, source, *more):
    arguments = tiny_arguments("metatrain", glyphs, out, "--init", source.root, *more)
    return [word for n, word in enumerate(arguments) if "--width" not in (word, arguments[n - 1])]


@pytest.mark.parametrize("network", ["local", "global"])
def test_init_starts_from_a_network_of_the_pair_with_its_architecture(network, pretrained, glyphs, tmp_path):
    command(*init_arguments(glyphs, tmp_path, pretrained, "--network", network))
    run = Run(Location.of(tmp_path))
    assert run.record().networks["backbone"] == pretrained.record().networks[network]
    (source,) = evaluate(
        pretrained, "--network", network, "--head", "watf", "--split", "val", "--shots", 1, "--queries", 3
    )
    assert 100 * load_results(run, "validation")[0].accuracies.mean() == pytest.approx(source["accuracy"])
    with pytest.raises(UserError, match="initial weights"):
        command(*init_arguments(glyphs, tmp_path, pretrained, "--network", "global" if network == "local" else "local"))


def test_init_refuses_another_architecture_and_classes_that_it_has_seen(pretrained, glyphs, tmp_path):
    with pytest.raises(UserError, match="--init takes backbone = resnet12"):
        command(*init_arguments(glyphs, tmp_path / "run", pretrained, "--backbone", "conv4"))
    command("prepare", glyphs.root, "--out", tmp_path / "data", "--resplit", "--size", 32)
    with pytest.raises(UserError, match="would not be new to it"):
        command(*init_arguments(open_dataset(Location.of(tmp_path / "data")), tmp_path / "run", pretrained))
    assert not Path(tmp_path / "run").exists()


def test_what_a_head_learnt_is_used_when_it_scores(glyphs, tmp_path):
    run = tiny_run("metatrain", glyphs, tmp_path, "--head", "frn", "--no-validate-untrained")
    checkpoint = Checkpoint.load(run.best)
    model = Model.of(run.record(), checkpoint)
    assert model.head(HeadChoice("frn")).alpha == checkpoint.weights["head.alpha"] != 0
    assert model.head(HeadChoice("prototypes")).log_scale == 0


def test_the_averaged_weights_are_the_ones_kept(glyphs, tmp_path, monkeypatch):
    seen, update = [], Average.update
    name = "backbones.local.blocks.0.first.conv.weight"
    monkeypatch.setattr(Average, "update", lambda a, n: seen.append(a.live[name].double().clone()) or update(a, n))
    run = tiny_run("pretrain", glyphs, tmp_path, "--averaging", 0.5, "--validations", 1, "--no-validate-untrained")
    expected = sum(seen[:3]) / 3
    for weights in seen[3:]:
        expected = expected * 2 / 3 + weights / 3
    torch.testing.assert_close(Checkpoint.load(run.best).weights[name], expected.float())
    assert torch.equal(Checkpoint.load(run.latest).weights[name], seen[-1].float())
