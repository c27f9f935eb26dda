"""The sweep of heads: each on ready features, with one axis changed at a time, beside its peer's loop."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader, Sampler

from benchmarks.baselines import PLAIN_DN4, logistic_accuracy, plain_frn
from benchmarks.measuring import Row, once, peak_megabytes
from benchmarks.plain_heads import PLAIN_HEADS
from benchmarks.plain_trained import TRAINED_HEADS, plain_trained
from benchmarks.setting import Setting
from fsldist.common.hardware import default_device
from fsldist.common.storage import Location
from fsldist.data.manifest import Description, Split
from fsldist.data.sampling import EpisodeSampler, Rows
from fsldist.evaluation.episodes import EmbeddedTask, Task, score
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model, as_arrays
from fsldist.heads.base import as_maps, unit

PEER_SECONDS = 1.0
PEER_BYTES = 1.5e9
TIM_STEPS = 50
EASYFSL: dict[str, tuple[str, dict[str, float]]] = {
    "prototypes": ("PrototypicalNetworks", {}),
    "simpleshot": ("SimpleShot", {"feature_normalization": 2}),
    "tim": ("TIM", {"feature_normalization": 2, "fine_tuning_steps": TIM_STEPS, "fine_tuning_lr": 0.01}),
    "bd-cspn": ("BDCSPN", {"feature_normalization": 2}),
    "laplacian-shot": ("LaplacianShot", {"feature_normalization": 2}),
    "pt-map": ("PTMAP", {"feature_normalization": 2, "fine_tuning_steps": 20}),
    "finetune": ("Finetune", {"feature_normalization": 2, "fine_tuning_steps": 50}),
    "baseline++": ("Finetune", {"feature_normalization": 2, "fine_tuning_steps": 100}),
    "matching": ("MatchingNetworks", {"feature_dimension": 640}),
    "feat": ("FEAT", {}),
    "relation": ("RelationNetworks", {"feature_dimension": 64}),
}

Peer = tuple[Callable[[Rows], object], float, str]
"""What scores an episode, or as many of its queries as fit in memory; the factor to all of them; its name."""


@dataclass(frozen=True)
class Case:
    episodes: int
    ways: int = 5
    shots: int = 5
    queries: int = 15
    shape: tuple[int, int] = (1, 640)


_POOLED, _LOCAL = Case(2000), Case(10, shape=(441, 64))
POOLED_CASES = {
    "": _POOLED,
    "1-shot": replace(_POOLED, shots=1),
    "20-shot": replace(_POOLED, shots=20, episodes=500),
    "20-way": replace(_POOLED, ways=20, episodes=200),
    "100-way": replace(_POOLED, ways=100, episodes=10),
    "10× episodes": replace(_POOLED, episodes=20_000),
}
LOCAL_CASES = {
    "": _LOCAL,
    "1-shot": replace(_LOCAL, shots=1),
    "20-shot": replace(_LOCAL, shots=20, episodes=3),
    "100-way, 1 query": replace(_LOCAL, ways=100, queries=1, episodes=1),
    "32 px": replace(_LOCAL, shape=(64, 64), episodes=200),
    "224 px, 3 queries": replace(_LOCAL, shape=(3136, 64), queries=3, episodes=1),
    "ResNet-12": replace(_LOCAL, shape=(25, 640), episodes=100),
}


def heads(setting: Setting) -> Iterator[Row]:
    for names, cases in (
        (("logistic", "prototypes", "simpleshot", "tim"), POOLED_CASES),
        (("watf", "dn4", "frn"), LOCAL_CASES),
    ):
        for name in names:
            yield from (_timed(name, label, case) for label, case in cases.items())


def more_heads(setting: Setting) -> Iterator[Row]:
    cases = {
        "": replace(_POOLED, episodes=500),
        "1-shot": replace(_POOLED, shots=1, episodes=500),
        "20-way": replace(_POOLED, ways=20, episodes=40),
    }
    on_maps = {"relation": (441, 64), "deepemd": (25, 640)}
    for name in ("bd-cspn", "laplacian-shot", "pt-map", "finetune", "baseline++", *PLAIN_HEADS, *TRAINED_HEADS):
        for label, case in cases.items():
            if name in on_maps:
                case = replace(case, shape=on_maps[name], episodes=max(1, case.episodes // 50))
            yield _timed(name, label, case)


def _features(case: Case) -> tuple[EpisodeSampler, Tensor]:
    """Clusters that overlap, with a common offset, as a network's features do."""
    classes = max(20, case.ways)
    each = 12_000 // classes if case.shape[0] == 1 else case.shots + case.queries
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(classes, each, *case.shape, generator=generator)
    features += 1 + 0.15 * torch.randn(classes, 1, 1, case.shape[1], generator=generator)
    names, shapes = list(map(str, range(classes))), np.zeros((classes * each, 2), np.int32)
    split = Split("test", Location(""), Description("", 0), names, np.full(classes, each), names, shapes, [], "")
    return EpisodeSampler(split, case.ways, case.shots, case.queries, 0), features.flatten(0, 1)


def _timed(name: str, label: str, case: Case) -> Row:
    sampler, features = _features(case)
    head = HeadChoice().changed(f"tim,steps={TIM_STEPS}" if name == "tim" else name)
    built = head.build(case.shape[1]).eval()
    built(features[None, :2], torch.arange(2)[None], features[None, :2])  # Lazy layers get their weights.
    model = Model({}, {}, 0, 0, {head.name: as_arrays(built.state_dict())}, ready_features=features.numpy())
    job = EmbeddedTask(Task(head, sampler), model, features.numpy(), np.arange(len(features)))
    memory = peak_megabytes(lambda: score(job, range(min(case.episodes, job.per_call))))  # It also warms up.
    times = [once(lambda: score(job, range(case.episodes)))]
    while sum(times) < 1:
        times.append(once(lambda: score(job, range(case.episodes))))
    ours = float(np.median(times)) / case.episodes
    peer, note = _peer_seconds(name, sampler, features.to(default_device()))
    if name in EASYFSL:
        bare = "plain torch" if name in TRAINED_HEADS else "its bare calls"
        peer, note = _easyfsl_loop(name, sampler, features), f"EasyFSL; {peer / ours:.1f}× {bare}"
    task, flops = ", ".join(filter(None, [name, label])), _flops(name, case)
    return Row(task, 1000 * peer, 1000 * ours, "ms", note, memory, flops and flops / ours)


def _flops(name: str, case: Case) -> float | None:
    """Of an episode's products. WATF counts as DN4, though it skips the pairs that it drops."""
    (positions, channels), support, queries = case.shape, case.ways * case.shots, case.ways * case.queries
    if name in ("watf", "dn4"):
        return 2 * queries * support * positions**2 * channels
    passes = {"prototypes": 1, "simpleshot": 1, "tim": 2 * TIM_STEPS}
    return 2 * passes[name] * (support + queries) * case.ways * channels if name in passes else None


@torch.no_grad()
def _peer_seconds(name: str, sampler: EpisodeSampler, features: Tensor) -> tuple[float, str]:
    """For one episode, in the peer's fastest form."""
    on_maps = {"watf": PLAIN_DN4, "dn4": PLAIN_DN4, "frn": [plain_frn]}
    peers = [_on_maps(form, sampler, features) for form in on_maps.get(name, [])] or [_peer(name, sampler, features)]
    return min(_with_best_threads(peer, sampler, features) for peer in peers)


def _with_best_threads(peer: Peer, sampler: EpisodeSampler, features: Tensor) -> tuple[float, str]:
    episode, scale, peer_name = peer
    rows, threads, times = sampler.rows(range(2000)), torch.get_num_threads(), []
    for count in {threads, 1 if features.shape[1] == 1 else threads}:
        with threadpool_limits(count):
            torch.set_num_threads(count)
            spent = [once(lambda: episode(rows[0]))]
            while sum(spent) < PEER_SECONDS / 2 and len(spent) < len(rows):
                spent.append(once(lambda: episode(rows[len(spent)])))  # noqa: B023
            times.append(float(np.median(spent)))
    torch.set_num_threads(threads)
    return scale * min(times), peer_name


def _on_maps(form: Callable[..., Tensor], sampler: EpisodeSampler, features: Tensor) -> Peer:
    (_, positions, channels), size = features.shape, sampler.support_size
    queries = len(sampler.labels) - size
    each = 4 * positions * (3 * sampler.ways * channels if form is plain_frn else size * positions)
    fitting = max(1, min(queries, int(PEER_BYTES / each)))
    note = form.__name__.replace("_", " ") + (f", scaled from {fitting} of the queries" if fitting < queries else "")
    return lambda r: form(features[r[:size]], features[r[size:][:fitting]], sampler.ways), queries / fitting, note


def _peer(name: str, sampler: EpisodeSampler, features: Tensor) -> Peer:
    size, all_labels = sampler.support_size, sampler.labels
    labels, truth = torch.tensor(all_labels, device=features.device).tensor_split([size])
    if name == "logistic":
        points = unit(features[:, 0]).cpu().numpy()
        return lambda rows: logistic_accuracy(points[rows], all_labels, size), 1, "scikit-learn"
    if name in PLAIN_HEADS:
        return (
            lambda r: PLAIN_HEADS[name](unit(features[r[:size], 0]), labels, unit(features[r[size:], 0])),
            1,
            "plain torch",
        )

    if name in TRAINED_HEADS:
        head = plain_trained(name, features.shape[2], sampler.ways).to(features.device).eval()
        images = _as_peers_have_them(features)
        return (
            lambda r: (head(images[r[:size]], labels, images[r[size:]]).argmax(dim=1) == truth).sum(),
            1,
            "plain torch",
        )

    from easyfsl.utils import evaluate_on_one_task

    model = _easyfsl_model(name)

    def episode(rows: Rows) -> object:
        drawn = features[:, 0].index_select(0, torch.from_numpy(rows).to(features.device))
        return evaluate_on_one_task(model, drawn[:size], labels, drawn[size:], truth)

    return episode, 1, "EasyFSL"


def _as_peers_have_them(features: Tensor) -> Tensor:
    """Vectors, or maps [images, channels, side, side]."""
    return features[:, 0] if features.shape[1] == 1 else as_maps(features[None]).contiguous()


def _easyfsl_model(name: str) -> torch.nn.Module:
    from easyfsl import methods

    kind, settings = EASYFSL[name][0], dict[str, Any](EASYFSL[name][1])
    if name == "feat":
        settings["attention_module"] = plain_trained(name, 640, 0).attention
    if name == "relation":
        settings["relation_module"] = plain_trained(name, 64, 0).layers
    model = getattr(methods, kind)(**settings)
    if name == "matching":  # Ours has no LSTMs either.
        model.encode_support_features = model.encode_query_features = lambda features: features
    return model.to(default_device())


def _easyfsl_loop(name: str, sampler: EpisodeSampler, features: Tensor) -> float:
    """For one episode of its own loop on ready features, which draws the episodes as ours does."""
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.samplers import TaskSampler
    from easyfsl.utils import evaluate

    dataset = FeaturesDataset(sampler.split.labels.tolist(), _as_peers_have_them(features), sampler.split.classes)
    with mock.patch.object(Sampler, "__init__", return_value=None):  # It passes an argument that torch has dropped.
        tasks = TaskSampler(dataset, sampler.ways, sampler.shots, sampler.queries, 1)
    loader = DataLoader(dataset, batch_sampler=tasks, collate_fn=tasks.episodic_collate_fn)
    loop = functools.partial(evaluate, _easyfsl_model(name), loader, str(default_device()), use_tqdm=False)
    tasks.n_tasks = max(1, int(PEER_SECONDS / once(loop)))
    return once(loop) / tasks.n_tasks
