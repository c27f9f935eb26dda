"""Pretraining and episodic training: the product's own loop against a plain one."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader

from benchmarks.baselines import PLAIN_DN4, PillowImages, PlainFusion, whole_tensor_dn4
from benchmarks.measuring import Row, now
from benchmarks.plain_trained import MAML, TRAINED_HEADS, plain_trained
from benchmarks.setting import Setting
from fsldist.common.hardware import autocast, default_device
from fsldist.common.parallel import usable_cores
from fsldist.data.manifest import Dataset
from fsldist.data.sampling import BatchSampler, EpisodeSampler, Sampler
from fsldist.evaluation.scoring import validate
from fsldist.methods import Setup
from fsldist.models.backbone import descriptors
from fsldist.runs.run import Run
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.evaluate_run import ready_node
from fsldist.runtime.resources import Allocation, plan_training
from fsldist.runtime.train_run import launch_training
from fsldist.settings.options import Execution
from fsldist.settings.recipe import MetatrainRecipe, PretrainRecipe, Recipe
from fsldist.settings.shipped import SHIPPED
from fsldist.training.events import Candidate, Event, Progress
from fsldist.training.experiment import Experiment
from fsldist.training.loop import Job
from fsldist.training.recipes import architectures_of, changed_recipe

ON_GPU = torch.cuda.is_available()
HERE = Allocation(0)


def our_rate(
    setting: Setting,
    data: Dataset,
    recipe: Recipe,
    steps: int,
    workers: Allocation = HERE,
    actors: Allocation = HERE,
    **options: Any,
) -> tuple[float, float]:
    """Images a second and TFLOP a second, as the loop logs them, without its first interval. options: of `Job`."""
    recipe = replace(recipe, steps=steps * (10 if ON_GPU else 1), groups_per_step=max(1, workers.count))
    experiment = Experiment(recipe if actors.count else replace(recipe, validations=0), data)
    run = Run(setting.fresh())
    experiment.begin(run, max(1, workers.count))
    usual: dict[str, Any] = {"checkpoint_seconds": 1e9, "compiling_seconds": 0}
    job, events = Job(run, data.split("train"), **usual | options), list[Event]()
    with Cluster() as cluster, ThreadPoolExecutor(1) as thread:
        cluster.on_every_node(ready_node, run.root, experiment.decodings())
        pool, val = cluster.pool(actors), experiment.val_task()

        def emit(event: Event) -> None:
            events.append(event)
            if val and isinstance(event, Candidate):
                thread.submit(validate, run, event.step, val, recipe.val_episodes, pool)

        launch_training(job, cluster, workers, emit)
        thread.shutdown(cancel_futures=True)
    logged = [event for event in events if isinstance(event, Progress)]
    lengths = [later.step - earlier.step for earlier, later in itertools.pairwise(logged)]
    images, flops = (
        statistics.harmonic_mean([event.values[f"speed/{name}_per_second"][0] for event in logged[1:]], lengths)
        for name in ("images", "tflop")
    )
    return images, flops


def plain_rate(
    data: Dataset,
    sampler: Sampler,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss: Callable[[Tensor, Tensor], Tensor],
    steps: int,
    bf16: bool = False,
) -> float:
    """Images a second, with the number of DataLoader workers that does best."""
    device, images = default_device(), PillowImages(data.split("train"), training=True)
    model.to(device).train()
    warmup, steps = (20, 40) if ON_GPU else (1, steps)
    batches = [sampler.group(index)[0].tolist() for index in range(warmup + steps)]
    rates = []
    for workers in {min(4, usable_cores()), usable_cores()} if ON_GPU else {0, 1}:
        for step, (inputs, labels) in enumerate(
            DataLoader(images, batch_sampler=batches, num_workers=workers, pin_memory=ON_GPU)
        ):
            with autocast(device, bf16):
                value = loss(inputs.to(device, non_blocking=True), labels.to(device, non_blocking=True))
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            if step == warmup - 1:
                began = now()
        rates.append(steps * len(batches[0]) / (now() - began))
    return max(rates)


def plain_pretraining(data: Dataset, recipe: PretrainRecipe, steps: int, bf16: bool = False) -> float:
    split, size = data.split("train"), data.description.size
    model = PlainFusion(Setup(recipe, architectures_of(recipe, size), len(split.classes), size))
    optimizer = torch.optim.SGD(model.parameters(), recipe.lr, recipe.momentum, weight_decay=recipe.weight_decay)
    sampler = BatchSampler(split, recipe.batch_size, 0)
    return plain_rate(data, sampler, model, optimizer, lambda x, y: model(model.views(x), y, 1.0)[0], steps, bf16)


def pretraining(setting: Setting) -> Iterator[Row]:
    for data in [setting.dataset, *[setting.large_images] * ON_GPU]:
        yield from _pretraining(setting, data)


def _pretraining(setting: Setting, data: Dataset) -> Iterator[Row]:
    recipe, size = PretrainRecipe(width=setting.width), data.description.size

    def baseline(bf16: bool) -> float:
        return plain_pretraining(data, recipe, 20, bf16)

    task = f"pretraining, {size} px, width {setting.width:g}"
    plain, with_bf16 = baseline(False), baseline(True) if ON_GPU else None
    ours, flops = our_rate(setting, data, recipe, 45)
    yield Row(task, plain, ours, "images/s", f"{flops:.3g} TFLOP/s")
    if with_bf16:
        yield Row(f"{task}, baseline in bf16", with_bf16, ours, "images/s")
    else:
        yield Row(
            f"{task}, both in fp32",
            plain,
            our_rate(setting, data, replace(recipe, precision="fp32"), 35)[0],
            "images/s",
        )
    if setting.workers:
        with Cluster() as cluster:
            workers = plan_training(cluster.nodes(), Execution(workers=setting.workers, actors=0), None).workers
        ours, flops = our_rate(setting, data, recipe, 45, workers)
        yield Row(f"{task}, {setting.workers} Ray workers", plain, ours, "images/s", f"{flops:.3g} TFLOP/s")


def episodes(setting: Setting) -> Iterator[Row]:
    paper = SHIPPED["metatrain"]["paper"]
    assert isinstance(paper, MetatrainRecipe)
    cases = [replace(paper, shots=5), paper, replace(paper, backbone="resnet12", width=setting.width, shots=5)]
    for recipe in cases:
        yield from _episodes(setting, recipe)


def more_episodes(setting: Setting) -> Iterator[Row]:
    data = setting.large_images
    for head in (*TRAINED_HEADS, "maml"):
        recipe = changed_recipe(SHIPPED["metatrain"]["paper"], {"head": head}, "The benchmark")
        assert isinstance(recipe, MetatrainRecipe)
        ours = our_rate(setting, data, recipe, 15)[0] / (recipe.ways * (recipe.shots + recipe.queries))
        yield Row(f"training {head}, Conv-4, 1-shot, 84 px", plain_episodes(data, recipe, 3), ours, "episodes/s")


def plain_episodes(
    data: Dataset, recipe: MetatrainRecipe, steps: int, dn4: Callable[..., Tensor] = whole_tensor_dn4
) -> float:
    """Episodes a second."""
    sampler = EpisodeSampler(data.split("train"), recipe.ways, recipe.shots, recipe.queries, 0)
    (architecture,) = architectures_of(recipe, data.description.size).values()
    backbone, size = architecture.build(), [sampler.support_size]
    channels = architecture.shape(data.description.size, local=False)[1]
    labels, targets = torch.tensor(sampler.labels, device=default_device()).tensor_split(size)
    head: nn.Module = nn.Identity()
    if recipe.head == "maml":
        head = MAML(nn.Sequential(backbone, nn.Flatten(), nn.Linear(channels, recipe.ways)))
    elif recipe.head in TRAINED_HEADS:
        head = plain_trained(recipe.head, channels, recipe.ways)

    def loss(images: Tensor, _: Tensor) -> Tensor:
        if recipe.head in ("watf", "dn4"):
            support, query = descriptors(backbone(images)).tensor_split(size)
            return F.cross_entropy(dn4(support, query, recipe.ways), targets)
        if recipe.head != "maml":
            images = (
                backbone(images)
                if recipe.head in ("relation", "deepemd")
                else backbone.image_features(images, False)[:, 0]
            )
        support, query = images.tensor_split(size)
        return F.cross_entropy(head(support, labels, query), targets)

    model = nn.ModuleList([backbone, head])
    return plain_rate(data, sampler, model, torch.optim.Adam(model.parameters()), loss, steps) / len(sampler.labels)


def _episodes(setting: Setting, recipe: MetatrainRecipe) -> Iterator[Row]:
    data, count = setting.large_images, recipe.ways * (recipe.shots + recipe.queries)
    # On a GPU the loop waits for thousands of launches, as the suite `descriptors` shows.
    plain = max(plain_episodes(data, recipe, 3, dn4) for dn4 in ([whole_tensor_dn4] if ON_GPU else PLAIN_DN4))
    name = "Conv-4" if recipe.backbone == "conv4" else f"ResNet-12 of width {recipe.width:g}"
    for head in ("watf", "dn4") if (recipe.backbone, recipe.shots) == ("conv4", 5) else ("watf",):
        ours = our_rate(setting, data, replace(recipe, head=head), 15)[0] / count
        yield Row(f"training {head.upper()}, {name}, {recipe.shots}-shot, 84 px", plain, ours, "episodes/s")
