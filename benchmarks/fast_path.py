"""What each part of the GPU's fast path gains, what several GPUs gain, and what reading from the shards costs."""

import os
from collections.abc import Iterator
from dataclasses import replace
from unittest import mock

import torch

from benchmarks.measuring import Row, now
from benchmarks.setting import Setting
from benchmarks.training import our_rate
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.resources import Allocation
from fsldist.settings.shipped import SHIPPED

STEPS = 15


def parts(setting: Setting) -> Iterator[Row]:
    cases = [("pretrain", "paper"), ("pretrain", "fast"), ("metatrain", "fast")]
    for command, name in cases:
        recipe = SHIPPED[command][name]
        data = setting.dataset if command == "pretrain" else setting.large_images
        task = f"{command} --recipe {name}"
        eager = our_rate(setting, data, recipe, STEPS, eager=True)[0]
        began = now()
        graphs = our_rate(setting, data, recipe, STEPS, compiling_seconds=float("inf"))[0]
        between = now()
        with mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=str(setting.fresh_path())):
            compiled = our_rate(setting, data, recipe, STEPS)[0]
        longer = now() - between - (between - began)
        yield Row(f"{task}: graphs against eager", eager, graphs, "images/s")
        yield Row(
            f"{task}: compiled against graphs alone", graphs, compiled, "images/s", f"{longer:.0f} s longer in all"
        )
    saving = our_rate(setting, setting.dataset, SHIPPED["pretrain"]["paper"], 10 * STEPS, checkpoint_seconds=3)[0]
    plain = our_rate(setting, setting.dataset, SHIPPED["pretrain"]["paper"], 10 * STEPS)[0]
    yield Row("a checkpoint every 3 s against none", plain, saving, "images/s")


def gpus(setting: Setting) -> Iterator[Row]:
    counts = sorted({2, torch.cuda.device_count()})
    with Cluster() as cluster:
        cluster.start()
        for name in ("fast", "paper"):
            recipe = replace(SHIPPED["pretrain"][name], width=setting.width)
            one, *more = (
                our_rate(setting, setting.dataset, recipe, STEPS, Allocation(n, gpus=1))[0] for n in [1, *counts]
            )
            for count, rate in zip(counts, more, strict=True):
                yield Row(f"pretrain --recipe {name}, {count} GPUs against 1", one, rate, "images/s")


def streaming(setting: Setting) -> Iterator[Row]:
    data = setting.dataset if setting.dataset.description.size == 84 else setting.large_images
    for command in ("pretrain", "metatrain"):
        recipe = SHIPPED[command]["cpu"]
        decoded = our_rate(setting, data, recipe, 20)[0]
        no_room = {"FSLDIST_CACHE": str(setting.fresh_path()), "FSLDIST_CACHE_GB": "0"}
        with mock.patch.dict(os.environ, no_room), mock.patch("fsldist.training.feed.DEVICE_MEMORY_SHARE", 0):
            streamed = our_rate(setting, data, recipe, 20)[0]
        yield Row(f"{command} --recipe cpu, 84 px, from the shards against decoded", decoded, streamed, "images/s")
