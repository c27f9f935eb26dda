"""The sweep of commands: whole programs, start-up included, with one axis changed at a time.

The baselines are timed on a sample and scaled, and their start-up is not counted.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.baselines import PillowImages, fused_features, logistic_accuracy, whole_tensor_dn4
from benchmarks.measuring import Row, once
from benchmarks.programs import fsldist
from benchmarks.setting import Setting
from benchmarks.training import plain_episodes, plain_pretraining
from fsldist.common.hardware import default_device, uses_bf16
from fsldist.data.manifest import Dataset
from fsldist.data.sampling import EpisodeSampler
from fsldist.models.architecture import build_backbones
from fsldist.models.backbone import descriptors
from fsldist.settings.recipe import MetatrainRecipe, PretrainRecipe, Recipe
from fsldist.training.meter import forward_flops
from fsldist.training.recipes import architectures_of

UNSCORED = ["--validations", 0, "--test-episodes", 0, "--groups-per-step"]
BF16 = uses_bf16(default_device(), "auto")


def _data(setting: Setting, size: int) -> Dataset:
    if size == 32:
        return setting.synthetic(32, 40, train=100, val=20, test=100)
    return setting.large_images if size == 84 else setting.synthetic(size, 20, train=5, test=5)


def _flops(recipe: Recipe, size: int) -> int:
    return forward_flops(build_backbones(architectures_of(recipe, size)), size)


def _options(values: dict[str, Any]) -> list[Any]:
    return [word for name, value in values.items() for word in (f"--{name.replace('_', '-')}", value)]


def _label(command: str, change: dict[str, Any]) -> str:
    return ", ".join(
        [command, *(f"{value} px" if name == "size" else f"{name} {value}" for name, value in change.items())]
    )


def startup(setting: Setting) -> Iterator[Row]:
    data = _data(setting, 32)
    yield Row("pretrain --help", None, fsldist("pretrain", "--help").seconds, "s")
    yield Row("a misspelt option", None, fsldist("pretrain", "--lamda-kl", 1, fails=True).seconds, "s")
    mistake = fsldist("pretrain", "--data", data.root, "--ways", 999, fails=True)
    yield Row("more ways than the data has", None, mistake.seconds, "s")
    small = fsldist("evaluate", setting.untrained(PretrainRecipe(width=setting.width), data).root, "--episodes", 10)
    yield Row("evaluate, 10 episodes", None, small.seconds, "s", megabytes=small.megabytes)
    for workers in sorted({0, setting.workers}):
        out, began = setting.fresh_path(), time.time()
        whole = fsldist(
            "pretrain", "--data", data.root, "--recipe", "demo", "--steps", 1, "--workers", workers, "--out", out
        )
        first_step = (out / "checkpoints" / "latest.safetensors").stat().st_mtime - began
        yield Row(f"to the first step, workers {workers}", None, first_step, "s", megabytes=whole.megabytes)


def training(setting: Setting) -> Iterator[Row]:
    on_ray = [{"workers": setting.workers}] if setting.workers else []
    for change in [{}, {"size": 84}, {"size": 224}, *on_ray]:
        size, workers = change.get("size", 32), change.get("workers", 0)
        data, recipe = _data(setting, size), PretrainRecipe(width=setting.width, batch_size=8 if size == 224 else 32)
        groups = {32: 80, 84: 12, 224: 8}[size]
        plain = groups * recipe.batch_size / plain_pretraining(data, recipe, max(1, groups // 12))
        options = {"width": setting.width, "batch_size": recipe.batch_size}
        flops = 12 * recipe.batch_size * _flops(recipe, size)
        yield _train(setting, "pretrain", change, data, options, groups, workers, plain, flops)
    changes: list[dict[str, Any]] = [
        {},
        {"size": 84},
        {"size": 224, "queries": 2},
        {"shots": 20},
        {"ways": 100, "queries": 1},
    ]
    for change in [*changes, {"head": "frn"}, {"head": "prototypes"}, *on_ray]:
        size, workers = change.get("size", 32), change.get("workers", 0)
        options = {name: value for name, value in change.items() if name not in ("size", "workers")}
        data, episodic = _data(setting, size), replace(MetatrainRecipe(backbone="conv4"), **options)  # type: ignore[arg-type]
        groups = 30 if size > 32 or "ways" in change else 120 if "shots" in change else 300
        has_baseline = "head" not in change
        plain = groups / plain_episodes(data, episodic, max(1, groups // 30)) if has_baseline else 0
        (positions, channels), images = (
            architectures_of(episodic, size)["backbone"].shape(size),
            episodic.ways * (episodic.shots + episodic.queries),
        )
        pairs = episodic.ways**2 * episodic.shots * episodic.queries * positions**2
        flops = 3 * images * _flops(episodic, size) + 2 * pairs * channels * has_baseline
        yield _train(setting, "metatrain", change, data, options, groups, workers, plain, flops)


def _train(
    setting: Setting,
    command: str,
    change: dict[str, Any],
    data: Dataset,
    options: dict[str, Any],
    groups: int,
    workers: int,
    plain: float,
    flops_of_a_group: int,
) -> Row:
    each = max(1, workers)
    places = {"data": data.root, "out": setting.fresh(), "workers": workers, "actors": 0, "steps": groups // each}
    seconds, memory = fsldist(command, *_options(options | places), *UNSCORED, each)
    return Row(
        _label(command, change),
        plain,
        seconds,
        "s",
        f"{groups} groups",
        memory,
        groups * flops_of_a_group / seconds,
        BF16,
    )


def evaluating(setting: Setting) -> Iterator[Row]:
    changes: list[dict[str, Any]] = [{}, {"size": 84}, {"size": 224}, {"shots": 1}, {"shots": 20}]
    changes += [{"ways": 20}, {"ways": 100, "episodes": 100}, {"episodes": 20_000}]
    changes += [{"head": name} for name in ("prototypes", "simpleshot", "tim", "watf", "dn4", "frn")]
    changes += [{"crops": 4}, {"support_copies": 5}]
    if setting.workers:
        changes.append({"actors": setting.workers})
    recipe = PretrainRecipe(width=setting.width)
    for change in changes:
        options = {"shots": 5, "ways": 5, "episodes": 2000} | change
        size = options.pop("size", 32)
        data = _data(setting, size)
        seconds, memory = fsldist("evaluate", setting.untrained(recipe, data).root, *_options(options))
        sampler, head = EpisodeSampler(data.split("test"), options["ways"], options["shots"], 15, 0), change.get("head")
        has_baseline = head in (None, "watf", "dn4") and not {"crops", "support_copies"} & set(change)
        plain = options["episodes"] * _plain_episode(recipe, sampler, bool(head)) if has_baseline else None
        views = change.get("crops", 1) + change.get("support_copies", 0)
        flops = views * len(sampler.split) * _flops(recipe, size)
        yield Row(_label("evaluate", change), plain, seconds, "s", "", memory, flops / seconds)


@torch.no_grad()
def _plain_episode(recipe: Recipe, sampler: EpisodeSampler, local: bool) -> float:
    device, images = default_device(), PillowImages(sampler.split, training=False)
    backbones = build_backbones(architectures_of(recipe, sampler.split.data.size)).eval().to(device).values()

    def episode(rows: np.ndarray) -> object:
        batch = torch.stack([images[row][0] for row in rows]).to(device)
        if not local:
            return logistic_accuracy(fused_features(backbones, batch), sampler.labels, sampler.support_size)
        features = torch.cat([descriptors(backbone(batch)) for backbone in backbones], dim=2)
        return whole_tensor_dn4(features[: sampler.support_size], features[sampler.support_size :], sampler.ways)

    with threadpool_limits(1, "blas"):
        times = [once(lambda: episode(sampler.rows([0])[0]))]
        while sum(times) < 0.7:
            times.append(once(lambda: episode(sampler.rows([len(times)])[0])))
    return float(np.median(times))


def comparing(setting: Setting) -> Iterator[Row]:
    data = _data(setting, 32)
    first, second = (setting.untrained(PretrainRecipe(width=setting.width, lr=lr), data).root for lr in (0.1, 0.2))
    (recipe := Path(setting.scratch, "short.toml")).write_text('base = "demo"\nsteps = 20\nvalidations = 1')
    study = ["study", "fusion-stages", "--data", data.root, "--recipe", recipe, "--workers"]
    commands: dict[str, list[Any]] = {
        "compare, 2 runs": ["compare", first, second],
        "compare, their stored results": ["compare", first, second],
        "compare, 4 heads": ["compare", first, "--heads", "logistic,c=3", "prototypes", "simpleshot", "tim"],
        "tune c --run": ["tune", "c", "--run", first, "--out", setting.fresh()],
        "report, every figure": ["report", first, "--out", f"{setting.fresh()}.html"],
    }
    for workers in {0, min(1, setting.workers)}:
        commands[f"study, 3 runs of 20 steps, workers {workers}"] = [*study, workers, "--out", setting.fresh()]
    for task, arguments in commands.items():
        seconds, memory = fsldist(*arguments)
        yield Row(task, None, seconds, "s", megabytes=memory)
