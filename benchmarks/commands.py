"""The sweep of commands, with one axis changed at a time. The baselines are timed on a sample and scaled."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader

from benchmarks.baselines import PLAIN_DN4, PillowImages
from benchmarks.interfaces import Change, Task, data_of_size, timed
from benchmarks.measuring import Row, once
from benchmarks.programs import fsldist
from benchmarks.setting import Setting
from benchmarks.training import plain_episodes, plain_pretraining
from fsldist.common.hardware import default_device, uses_bf16
from fsldist.data.manifest import Split
from fsldist.data.protocols import samplers_of
from fsldist.data.sampling import EpisodeSampler
from fsldist.models.architecture import build_backbones
from fsldist.models.backbone import descriptors
from fsldist.settings.recipe import MetatrainRecipe, PretrainRecipe, Protocol, Recipe
from fsldist.training.meter import forward_flops
from fsldist.training.recipes import architectures_of

BF16 = uses_bf16(default_device(), "auto")
SAMPLED_SECONDS = 0.5


def _flops(recipe: Recipe, size: int) -> int:
    return forward_flops(build_backbones(architectures_of(recipe, size)), size)


def startup(setting: Setting) -> Iterator[Row]:
    data = data_of_size(setting, 32)
    yield Row("pretrain --help", None, fsldist("pretrain", "--help").seconds, "s")
    yield Row("a misspelt option", None, fsldist("pretrain", "--lamda-kl", 1, fails=True).seconds, "s")
    mistake = fsldist("pretrain", "--data", data.root, "--ways", 999, fails=True)
    yield Row("more ways than the data has", None, mistake.seconds, "s")
    small = fsldist("evaluate", setting.untrained(PretrainRecipe(width=setting.width), data).root, "--episodes", 10)
    yield Row("evaluate, 10 episodes", None, small.seconds, "s", megabytes=small.megabytes)
    one_step = ["pretrain", "--data", data.root, "--recipe", "demo", "--steps", 1]
    alone = min(fsldist(*one_step, "--workers", 0, "--out", setting.fresh()) for _ in range(2))
    yield Row("a run of one step, workers 0", None, alone.seconds, "s", megabytes=alone.megabytes)
    if setting.workers:
        seconds, memory = min(
            fsldist(*one_step, "--workers", setting.workers, "--out", setting.fresh()) for _ in range(2)
        )
        note = f"{seconds / alone.seconds:.1f} times as long"
        yield Row(f"a run of one step, workers {setting.workers}", None, seconds, "s", note, memory)


def training(setting: Setting) -> Iterator[Row]:
    on_ray: list[Change] = [{"workers": setting.workers}] if setting.workers else []
    methods: list[Change] = [{"method": name} for name in ("baseline++", "turned-classes", "manifold-mixup", "distill")]
    for change in [{}, {"size": 84}, {"size": 224}, *methods, {"pooling": "bdc"}, *on_ray]:
        yield from timed(setting, _pretraining(setting, change))
    sizes: list[Change] = [{"size": 84}, {"size": 224, "queries": 2}, {"shots": 20}, {"ways": 100, "queries": 1}]
    for change in [{}, *sizes, *on_ray]:
        yield from timed(setting, _metatraining(setting, change))


def _training_options(setting: Setting, change: Change, groups: int) -> dict[str, Any]:
    options = {"workers": 0, "actors": 0, "validations": 0, "test_episodes": 0} | change
    data, each = data_of_size(setting, options.pop("size", 32)), max(1, options["workers"])
    return options | {"data": str(data.root), "steps": groups // each, "groups_per_step": each}


def _pretraining(setting: Setting, change: Change) -> Task:
    size, is_another_method = change.get("size", 32), bool({"method", "pooling"} & set(change))
    data, recipe = data_of_size(setting, size), PretrainRecipe(width=setting.width, batch_size=8 if size == 224 else 32)
    groups = 20 if is_another_method else {32: 40, 84: 8, 224: 6}[size]
    options = _training_options(setting, change, groups) | {"width": setting.width, "batch_size": recipe.batch_size}
    if change.get("method") == "distill":
        teacher = options | {"method": "fusion", "steps": 1, "out": setting.fresh()}
        fsldist("pretrain", *(f"--{name.replace('_', '-')}={value}" for name, value in teacher.items()))
        options["teacher"] = teacher["out"]
    if is_another_method:
        return Task("pretrain", change, options, None, 0)
    plain = groups * recipe.batch_size / plain_pretraining(data, recipe, max(1, groups // 12))
    return Task("pretrain", change, options, plain, groups * 12 * recipe.batch_size * _flops(recipe, size), BF16)


def _metatraining(setting: Setting, change: Change) -> Task:
    size, shape = (
        change.get("size", 32),
        {name: change[name] for name in ("ways", "shots", "queries") if name in change},
    )
    data, recipe = data_of_size(setting, size), replace(MetatrainRecipe(backbone="conv4"), **shape)
    groups = 20 if size > 32 or "ways" in change else 60 if "shots" in change else 150
    plain = groups / max(plain_episodes(data, recipe, max(1, groups // 30), form) for form in PLAIN_DN4)
    positions, channels = architectures_of(recipe, size)["backbone"].shape(size)
    pairs = recipe.ways**2 * recipe.shots * recipe.queries * positions**2
    flops = 3 * recipe.ways * (recipe.shots + recipe.queries) * _flops(recipe, size) + 2 * pairs * channels
    return Task("metatrain", change, _training_options(setting, change, groups), plain, groups * flops, BF16)


def evaluating(setting: Setting) -> Iterator[Row]:
    changes: list[Change] = [{}, {"size": 84}, {"size": 224}, {"shots": 1}, {"shots": 20}]
    changes += [{"ways": 20}, {"ways": 100, "episodes": 100}, {"episodes": 20_000}]
    changes += [{"protocol": "imbalanced"}, {"protocol": "open-set"}]
    changes += [{"protocol": "variable", "episodes": 600}, {"protocol": "all-way", "episodes": 20}]
    changes += [{"head": "watf"}, {"head": "dn4"}, {"crops": 4}]
    if setting.workers:
        changes.append({"actors": setting.workers})
    recipe = PretrainRecipe(width=setting.width)
    for change in changes:
        options = {"episodes": 2000} | ({} if change.get("protocol") == "variable" else {"shots": 5}) | change
        data = data_of_size(setting, options.pop("size", 32))
        protocol = Protocol(change.get("ways", 5), options.get("shots", 5), 15, name=change.get("protocol", "fixed"))
        (sampler,) = samplers_of(data.split("test"), [protocol])
        embedding, features = _plain_features(recipe, sampler.split, local="head" in change)
        views = change.get("crops", 1)
        plain = views * embedding + options["episodes"] * _plain_episode(sampler, features)
        flops, run = views * len(sampler.split) * _flops(recipe, data.description.size), setting.untrained(recipe, data)
        yield from timed(setting, Task("evaluate", change, options, plain, flops, runs=[str(run.root)]))


@functools.cache
@torch.no_grad()
def _plain_features(recipe: Recipe, split: Split, local: bool) -> tuple[float, Tensor]:
    """The seconds that embedding the whole split once takes, and its features [images, positions, channels]."""
    device, images = default_device(), PillowImages(split, training=False)
    backbones = build_backbones(architectures_of(recipe, split.data.size)).eval().to(device).values()
    parts = []

    def embed() -> None:
        for batch, _ in DataLoader(images, batch_size=max(1, (1 << 17) // split.data.size**2)):
            maps = [descriptors(backbone(batch.to(device))) for backbone in backbones]
            parts.append(torch.cat([F.normalize(each if local else each.mean(1, True), dim=2) for each in maps], dim=2))

    return once(embed), F.normalize(torch.cat(parts), dim=2)


def _plain_episode(sampler: EpisodeSampler, features: Tensor) -> float:
    """The seconds of one on cached features: with scikit-learn or, on maps, with the faster form of DN4."""
    points = features[:, 0].cpu().numpy()

    def logistic(support: np.ndarray, labels: np.ndarray, query: np.ndarray) -> object:
        return LogisticRegression(max_iter=1000).fit(points[support], labels).predict(points[query])

    def on_maps(form: Callable[..., Tensor], support: np.ndarray, _: np.ndarray, query: np.ndarray) -> object:
        return form(features[support], features[query], sampler.ways)

    def seconds_of(scorer: Callable[..., object]) -> float:
        times: list[float] = []
        while sum(times[1:]) < SAMPLED_SECONDS:
            drawn = sampler.episodes(range(len(times), len(times) + 1))
            times.append(once(functools.partial(scorer, drawn.support[0], drawn.support_labels[0], drawn.query[0])))
        return float(np.mean(times[1:]))

    if features.shape[1] > 1:
        return min(seconds_of(functools.partial(on_maps, form)) for form in PLAIN_DN4)
    with threadpool_limits(1, "blas"):
        on_one_thread = seconds_of(logistic)
    return min(on_one_thread, seconds_of(logistic))


def comparing(setting: Setting) -> Iterator[Row]:
    data = data_of_size(setting, 32)
    first, second = (setting.untrained(PretrainRecipe(width=setting.width, lr=lr), data).root for lr in (0.1, 0.2))
    (recipe := Path(setting.scratch, "short.toml")).write_text('base = "demo"\nsteps = 20\nvalidations = 1')
    study = ["study", "fusion-stages", "--data", data.root, "--recipe", recipe, "--workers"]
    commands: dict[str, list[Any]] = {
        "compare, 2 runs": ["compare", first, second],
        "compare, their stored results": ["compare", first, second],
        "compare, 4 heads": ["compare", first, "--heads", "logistic,c=3", "prototypes", "simpleshot", "tim"],
        "tune c --run": ["tune", "c", "--run", first, "--out", setting.fresh()],
        "report, every figure": ["report", first, "--out", f"{setting.fresh()}.html"],
        "join": ["join", first, second, "--out", setting.fresh()],
        "runs": ["runs", "--folder", setting.scratch],
        "catalogue": ["catalogue"],
    }
    for workers in {0, min(1, setting.workers)}:
        commands[f"study, 3 runs of 20 steps, workers {workers}"] = [*study, workers, "--out", setting.fresh()]
    for task, arguments in commands.items():
        seconds, memory = fsldist(*arguments)
        yield Row(task, None, seconds, "s", megabytes=memory)
