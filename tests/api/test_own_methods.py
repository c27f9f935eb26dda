"""Heads and methods from outside the package: the manual's own, and those that stretch the design."""

import json
import subprocess
import sys
from typing import ClassVar

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fsldist import Classifier, api
from fsldist.common.plugins import name_of_class
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.heads import DN4, Head, Prototypes, Ridge
from fsldist.heads.base import class_means, pooled
from fsldist.methods import Fusion, Method
from fsldist.runs.board import read_scalars
from fsldist.runs.checkpoints import Checkpoint
from fsldist.training.recipes import changed_recipe, load_recipe
from tests.helpers import assert_same_weights, command, glyph_photos, write_files, write_photos
from tests.runtime.processes import FSLDIST


def weights_of(run):
    return Checkpoint.load(run.latest).weights


def stop(step, values):
    if step == 10 and "train/loss" in values:
        raise InterruptedError


def test_the_manuals_examples_are_short(code):
    assert [len(file.read_text().splitlines()) < 50 for file in code.glob("*/*.py")] == [True] * 4


def test_mixup_has_its_settings_its_log_and_its_groups_and_resumes_exactly(small, tmp_path):
    options = small["pretrain"] | {"method": "mixup", "steps": 12, "checkpoint_seconds": 0}
    run = api.pretrain(**options, alpha=0.4)
    assert (run.recipe.method, run.recipe.networks) == ("mixup,alpha=0.4", ("local",))
    assert "train/share" in read_scalars(run.tensorboard / "train")
    broken = options | {"method": "mixup,alpha=0.4", "out": tmp_path / "broken"}
    with pytest.raises(InterruptedError):
        api.pretrain(**broken, callback=stop)
    assert_same_weights(api.pretrain(**broken), run)

    frozen = (options | {"out": tmp_path / str(steps), "steps": steps} for steps in (1, 2))
    short, long = (weights_of(api.pretrain(**each, classifier_lr=0)) for each in frozen)
    still = {name for name in short if torch.equal(short[name], long[name])}
    assert still == {"classifier.weight", "classifier.bias"}
    with pytest.raises(api.UserError, match="lambda_kl would have no effect, since the method is mixup"):
        api.pretrain(**options, lambda_kl=1)


def test_a_heads_loss_is_trained_and_init_keeps_its_weights(small, pretrained, tmp_path):
    run = api.metatrain(**small["metatrain"], head="attention,balance=0.5")
    curves = {tag: points[-1][1] for tag, points in read_scalars(run.tensorboard / "train").items()}
    assert curves["train/loss"] == pytest.approx(curves["train/query_loss"] + curves["train/head_loss"])
    assert {"temperature": 64, "balance": 0.5}.items() < run.test[0]["settings"].items()
    options = {key: value for key, value in small["metatrain"].items() if key != "width"}
    again = api.metatrain(**options | {"out": tmp_path / "again", "seed": 1}, head="attention", init=run)
    assert again.validation[0]["accuracy"] == max(row["accuracy"] for row in run.validation)
    with pytest.raises(api.UserError, match="starts with random weights"):
        api.evaluate(pretrained, head="attention")


class Declaring(Prototypes):
    def __init__(self, temperature=64, k=10, transductive=False, mode="cosine"):
        super().__init__()


class Inheriting(DN4):
    pass


class Passing(DN4):
    def __init__(self, power=2, **keywords):
        super().__init__(**keywords)


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        (Declaring, {}, {"temperature": 64, "k": 10, "transductive": False, "mode": "cosine"}),
        (Declaring, {"temperature": 0.01, "k": 3, "mode": "dot"}, {"temperature": 0.01, "k": 3, "mode": "dot"}),
        (Inheriting, {}, {"temperature": 0.01, "k": 3}),
        (Inheriting, {"k": 5}, {"k": 5}),
        (Passing, {"k": 5, "head.power": 1}, {"k": 5, "power": 1}),
    ],
)
def test_a_head_keeps_its_own_defaults_and_inherited_arguments_count(kind, given, expected):
    name = name_of_class(kind)
    recipe = changed_recipe(load_recipe("metatrain", "cpu"), {"head": name} | given, "test", strict=True)
    at_test = HeadChoice.of(load_recipe("metatrain", "cpu")).changed(
        name, **{k.removeprefix("head."): v for k, v in given.items()}
    )
    for head in (HeadChoice.of(recipe), at_test):
        assert expected.items() <= head.resolved.items()


def test_one_experiment_has_one_recipe_however_it_is_spelt():
    base = load_recipe("metatrain", "cpu")
    spellings = [{"head": "dn4", "k": 5}, {"head": "dn4,K=5"}, {"head": "dn4,tile=none", "head.k": 5}]
    assert len({changed_recipe(base, each, "test") for each in spellings}) == 1
    assert changed_recipe(base, {"head": "watf", "method": "episodic"}, "test") == base


class Stepping(Head):
    """Prototypes after a step of gradient descent on the support set."""

    def condition(self, support, members):
        with torch.enable_grad():
            means = class_means(pooled(support), members).detach().requires_grad_()
            loss = F.cross_entropy((pooled(support) @ means.mT).mT, members.float().mT, reduction="sum")
            return {"means": means - 0.1 * torch.autograd.grad(loss, means)[0]}

    def classify(self, state, query):
        return pooled(query) @ state["means"].mT


class OnImages(Head):
    uses_images = needs_gradients = True

    def __init__(self, spoil=False):
        super().__init__()
        self.spoil = spoil

    def adapt(self, backbone, support, members, query):
        assert torch.is_grad_enabled()
        logits = -torch.cdist(backbone(query), class_means(backbone(support)[None], members[None])[0])
        for weight in backbone.parameters() if self.spoil else []:
            weight.detach().zero_()
        return logits


def test_a_head_may_take_gradients_or_images_at_test(pretrained, small):
    assert api.evaluate(pretrained, head=Stepping, shots=5)[0]["accuracy"] > 22
    assert (
        Classifier.fit(
            glyph_photos({"a": 2, "b": 2}), model=pretrained, head=Stepping, distinct_photos=True
        ).review.tried
        == 4
    )
    options = {"network": "local", "shots": 1, "queries": 3, "episodes": 3}
    rows = [api.evaluate(pretrained, head=head, **options)[0] for head in (Prototypes, OnImages, "onimages,spoil")]
    assert len({row["accuracy"] for row in rows}) == 1
    assert api.metatrain(**small["metatrain"], head=OnImages).test
    with pytest.raises(api.UserError, match="takes images"):
        Classifier.fit(glyph_photos({"a": 1, "b": 1}), model=pretrained, head=OnImages)


class LazyHead(Prototypes):
    def __init__(self):
        super().__init__()
        self.layer = nn.LazyLinear(4)

    def judge(self, support, members, query):
        return super().judge(self.layer(support), members, self.layer(query))


class LazyMethod(Method):
    recipe_changes: ClassVar = {"networks": ["local"], "head": "prototypes"}

    def __init__(self, setup):
        super().__init__(setup)
        self.classifier = nn.LazyLinear(setup.classes)

    def forward(self, images, labels, progress):
        return F.cross_entropy(self.classifier(self.features(images)), labels)


def test_lazy_layers_get_their_weights_from_the_seed_and_a_method_may_name_its_head(small, tmp_path):
    for train, options in ((api.pretrain, {"method": LazyMethod}), (api.metatrain, {"head": LazyHead})):
        first, second = (
            train(**small[train.__name__] | {"out": tmp_path / f"{train.__name__}{n}"}, **options) for n in (0, 1)
        )
        assert_same_weights(first, second)
        assert first.test[0]["head"] == ("prototypes" if "method" in options else "lazyhead")


def test_a_subclass_of_fusion_that_changes_nothing_trains_the_same_and_one_that_is_wrong_is_told(small, tmp_path):
    class Same(Fusion):
        pass

    class Unreduced(LazyMethod):
        def forward(self, images, labels, progress):
            return self.classifier(self.features(images))

    ours = api.pretrain(**small["pretrain"])
    assert_same_weights(api.pretrain(**small["pretrain"] | {"out": tmp_path / "same"}, method=Same), ours)
    with pytest.raises(api.UserError, match="must return one loss"):
        api.pretrain(**small["pretrain"] | {"out": tmp_path / "wrong"}, method=Unreduced)


def test_a_class_that_is_defined_again_is_the_same_code_until_it_is_edited(small):
    def cell(factor):
        source = f"def scale(): return {factor}\nclass Mine(Prototypes):\n"
        source += "    def classify(self, state, query): return scale() * super().classify(state, query)"
        exec(source, names := {"Prototypes": Prototypes, "__name__": "notebook"})
        return names["Mine"]

    run = api.metatrain(**small["metatrain"], head=cell(1))
    assert api.metatrain(**small["metatrain"], head=cell(1)).test == run.test
    with pytest.raises(api.UserError, match="code of its head"):
        api.metatrain(**small["metatrain"], head=cell(2))


def test_after_a_backbone_is_edited_nothing_stale_is_used(small, code, tmp_path, capsys):
    file = code / "fsldist_backbones/patches.py"
    write_files(code, {"fsldist_backbones/_sign.py": "def signed(x): return x"})
    file.write_text(
        "from fsldist_backbones._sign import signed\n"
        + file.read_text().replace("(images).relu()", "(signed(images)).relu()")
    )
    run = api.metatrain(**small["metatrain"], backbone="patches", head="prototypes")
    api.fit(
        photos := write_photos(tmp_path / "photos", glyph_photos({"a": 1, "b": 1})),
        model=run,
        out=tmp_path / "mine.fsl",
    )
    before = api.compare(run, heads=["prototypes", "logistic"], shots=1)
    write_files(code, {"fsldist_backbones/_sign.py": "def signed(x): return x * 0"})
    capsys.readouterr()
    assert [row["accuracy"] for row in api.compare(run, heads=["prototypes", "logistic"], shots=1)] == [20, 20]
    assert [row["accuracy"] for row in before] != [20, 20]
    assert "The code of the backbone patches has changed" in capsys.readouterr().err
    with pytest.raises(api.UserError, match="code of your backbone has changed"):
        api.predict(tmp_path / "mine.fsl", photos)


def test_a_users_head_keeps_a_name_that_is_shipped_later_and_ours_never_stands_in(code, small):
    file = code / "fsldist_heads/ridge.py"
    file.write_text((code / "fsldist_heads/manhattan.py").read_text())
    run = api.metatrain(**small["metatrain"], head="ridge,power=2")
    assert api.evaluate(run, shots=1)[0]["settings"]["power"] == 2
    with pytest.raises(api.UserError, match="hides fsldist's Ridge"):
        api.evaluate(run, head=Ridge)
    file.unlink()
    record = json.loads(run.record_file.read())
    for stored in (record, {key: value for key, value in record.items() if key != "code"}):
        run.record_file.write(json.dumps(stored).encode())
        with pytest.raises(api.UserError, match="needs your own head ridge"):
            api.evaluate(run)
        assert api.evaluate(run, head="lda", shots=2)[0]["head"] == "lda"


STUDY = """
title = "Two stages"
command = "metatrain"
shots = [1]
[[row]]
name = "mixup"
pretrain = { method = "mixup", alpha = 0.5 }
metatrain = false
[[row]]
name = "mixup, then attention"
pretrain = { method = "mixup", alpha = 0.5 }
train = { head = "attention", balance = 0.2 }
"""
RECIPE = 'base = "demo"\nqueries = 2\nvalidations = 1\nval_episodes = 3\ntest_episodes = 3\n'
FILES = {"study.toml": STUDY, "second.toml": RECIPE, "first.toml": RECIPE + "width = 0.05\nbatch_size = 4"}


def test_a_study_holds_both_stages_and_compare_pools_the_seeds_of_the_pipeline(glyphs, tmp_path):
    write_files(tmp_path, FILES)
    options = {"data": glyphs.root.path, "recipe": tmp_path / "second.toml", "steps": 2, "workers": 0}
    rows = api.study(
        tmp_path / "study.toml", **options, pretrain_recipe=tmp_path / "first.toml", seeds=2, out=tmp_path / "runs"
    )
    assert [(row["head"], row["seeds"]) for row in rows] == [("logistic", 2), ("attention", 2)]
    runs = sorted((tmp_path / "runs").iterdir(), reverse=True)
    assert [run.name.split("-")[0] for run in runs] == ["pretrain"] * 2 + ["metatrain"] * 2
    again = api.compare(runs, shots=1, episodes=3)
    assert [(row["accuracy"], row["seeds"]) for row in again] == [(row["accuracy"], 2) for row in rows]
    assert r"mixup, then attention & " in api.table(rows, "latex")

    write_files(tmp_path, {"from.toml": 'title = "t"\ncommand = "metatrain"\nshots = [1]\n[[row]]\nname = "a"'})
    api.study(tmp_path / "from.toml", **options, init=runs[0], out=tmp_path / "from")
    assert api.open_run(next((tmp_path / "from").iterdir())).record().init["run"] == str(runs[0])


NOTEBOOK = """
import sys
import torch.nn.functional as F
from torch import nn
from fsldist import api
from fsldist.heads import Prototypes
from fsldist.methods import Episodic

class Projected(Prototypes):
    def __init__(self, channels, width=4):
        super().__init__()
        self.layer = nn.Linear(channels, width)

    def judge(self, support, members, query):
        return super().judge(self.layer(support), members, self.layer(query))

class Mirrored(Episodic):
    def views(self, images):
        return images.flip(3)

data, init, folder = sys.argv[1:]
options = dict(data=data, recipe=f"{folder}/second.toml", init=init, head=Projected, method=Mirrored, steps=2)
ranking = api.tune(f"{folder}/space.toml", **options, out=f"{folder}/search")
assert sorted(row["values"]["head.width"] for row in ranking.rows if row["finished"]) == [2, 8], ranking.table
seen = []
options |= {"recipe": str(ranking.recipe)}
run = api.metatrain(**options, workers=2, out=f"{folder}/run", callback=lambda step, values: seen.extend(values))
assert {"train/loss", "val/accuracy", "test/accuracy_1shot"} <= set(seen), seen
print(run.test[0]["settings"]["width"] == ranking.rows[0]["values"]["head.width"])
"""


@pytest.mark.ray
@pytest.mark.slow
def test_classes_with_no_file_are_searched_from_a_pretraining_run_and_trained_on_ray(pretrained, glyphs, tmp_path):
    write_files(tmp_path, FILES | {"space.toml": 'command = "metatrain"\n[space]\n"head.width" = [2, 8]'})
    program = [sys.executable, "-c", NOTEBOOK, str(glyphs.root), str(pretrained.root), tmp_path]
    assert subprocess.check_output(program, text=True, timeout=500) == "True\n"


@pytest.mark.ray
@pytest.mark.slow
def test_the_manuals_examples_are_a_study_on_ray(glyphs, tmp_path):
    write_files(tmp_path, FILES)
    options = ["--data", str(glyphs.root), "--recipe", "second.toml", "--pretrain-recipe", "first.toml", "--steps", "2"]
    program = [*FSLDIST, "study", "study.toml", *options, "--out", tmp_path / "runs", "--json"]
    rows = json.loads(subprocess.check_output(program, cwd=tmp_path, timeout=500))
    assert [row["head"] for row in rows] == ["logistic", "attention"]
    assert "attention" in command("evaluate", next((tmp_path / "runs").glob("metatrain-*")), "--shots", 1)
