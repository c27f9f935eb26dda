"""The fusion paper's evaluation: 2,000 episodes at 1 and at 5 shots."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader

from benchmarks.baselines import PillowImages, fused_features, logistic_accuracy
from benchmarks.measuring import Row, now, once, seconds
from benchmarks.programs import fsldist
from benchmarks.setting import Setting
from fsldist.common.hardware import autocast, default_device
from fsldist.common.parallel import usable_cores
from fsldist.common.storage import Location
from fsldist.data.cache import decoded
from fsldist.data.sampling import EpisodeSampler
from fsldist.data.transforms import evaluation_transform
from fsldist.evaluation.embedding import FeatureRequest, embed
from fsldist.evaluation.episodes import EmbeddedTask, Task, score
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model
from fsldist.evaluation.pool import Pool
from fsldist.evaluation.scoring import evaluate
from fsldist.models.architecture import build_backbones
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.run import Run
from fsldist.settings.recipe import PretrainRecipe

EPISODES = 2000
ON_GPU = torch.cuda.is_available()
SAMPLED = 100 if ON_GPU else 25
SAMPLED_ON_FEATURES = 400


def _run(setting: Setting) -> Run:
    """A run in the scratch folder, with the weights of `--run` or random ones."""
    if not setting.run:
        return setting.untrained(PretrainRecipe(width=setting.width), setting.dataset)
    run, given = Run(setting.fresh()), Run(Location.of(setting.run))
    run.create(given.record())
    run.latest.write(given.chosen().read())
    return run


def _plain_scoring(features: NDArray[np.float32], samplers: list[EpisodeSampler]) -> float:
    """Seconds for all episodes, from a sample. BLAS gets the number of threads that does best."""
    features = features[:, 0] / np.linalg.norm(features[:, 0], axis=1, keepdims=True)
    drawn = [
        (sampler, sampler.labels, rows) for sampler in samplers for rows in sampler.rows(range(SAMPLED_ON_FEATURES))
    ]
    times = []
    for threads in (1, None):
        with threadpool_limits(threads):
            times.append(once(lambda: [logistic_accuracy(features[rows], y, s.support_size) for s, y, rows in drawn]))
    return min(times) * EPISODES / SAMPLED_ON_FEATURES


def _our_scoring(features: NDArray[np.float32], trials: list[Task]) -> float:
    jobs = [
        EmbeddedTask(trial, Model({}, {}, 0, 0, ready_features=features), features, np.arange(len(features)))
        for trial in trials
    ]
    return seconds(lambda: [score(job, range(EPISODES)) for job in jobs])


@torch.no_grad()
def evaluation(setting: Setting) -> Iterator[Row]:
    run, split, device = _run(setting), setting.dataset.split("test"), default_device()
    checkpoint = Checkpoint.load(run.latest)
    model = Model.of(run.record(), checkpoint)
    samplers = [EpisodeSampler(split, 5, shots, 15, 0) for shots in (1, 5)]
    trials = [Task(HeadChoice(), sampler) for sampler in samplers]
    backbones = build_backbones(model.networks).eval().to(device)
    for name, backbone in backbones.items():
        backbone.load_state_dict(checkpoint.backbone(name))
    images = PillowImages(split, training=False)

    def per_episode(workers: int, bf16: bool) -> tuple[float, float]:
        elapsed, accuracies = 0.0, []
        for sampler in samplers:
            loader = DataLoader(images, batch_sampler=sampler.rows(range(SAMPLED + 1)).tolist(), num_workers=workers)
            for number, (batch, _) in enumerate(loader):
                with autocast(device, bf16):
                    features = fused_features(backbones.values(), batch.to(device))
                accuracies.append(logistic_accuracy(features, sampler.labels, sampler.support_size))
                if not number:
                    began = now()
            elapsed += now() - began
        return elapsed * EPISODES / SAMPLED, 100 * float(np.mean(accuracies))

    loaders = usable_cores() if ON_GPU else 1
    with threadpool_limits(1, "blas"):  # Its idle threads would spin against torch's.
        plain, accuracy = min(per_episode(workers, False) for workers in (0, loaders))
        with_bf16 = per_episode(loaders, True)[0] if ON_GPU else None
    decoded(split, evaluation_transform(model.size))
    sample = 100 * np.mean([result.accuracies for result in evaluate(model, trials, SAMPLED + 1, Pool())])
    ours = once(lambda: evaluate(model, trials, EPISODES, Pool()))
    task = f"evaluation, {EPISODES:,} episodes at 1 and 5 shots"
    yield Row(
        task,
        plain,
        ours,
        "s",
        f"baseline scaled from {SAMPLED}, on which it scores {accuracy:.2f}% and we {sample:.2f}%",
    )
    if with_bf16:
        yield Row("the same, baseline in bf16", with_bf16, ours, "s", "scaled")

    for actors in sorted({0, setting.workers}):
        whole = fsldist("evaluate", run.root, "--data", split.root, "--episodes", EPISODES, "--actors", actors)
        task = f"the same, as `fsldist evaluate --actors {actors}`"
        yield Row(task, plain, whole.seconds, "s", "only our side counts its start-up", whole.megabytes)

    features = embed(FeatureRequest(model, split, False), np.arange(len(split)))
    scoring = _plain_scoring(features, samplers)
    loader = DataLoader(images, batch_size=128, num_workers=loaders * ON_GPU)
    embedding = once(lambda: [fused_features(backbones.values(), batch.to(device)) for batch, _ in loader])
    yield Row("the same, baseline with cached features", embedding + scoring, ours, "s", "its scoring is scaled")

    scaled = f"baseline scaled from {SAMPLED_ON_FEATURES}"
    yield Row(f"scoring alone, {features.shape[2]} channels", scoring, _our_scoring(features, trials), "s", scaled)
    if features.shape[2] < 1280:
        # A random isometry keeps the problem, and gives it the size of the full-width pair's.
        basis = np.linalg.qr(np.random.default_rng(0).normal(size=(1280, features.shape[2])))[0]
        wide = (features[:, 0] @ basis.T.astype(np.float32))[:, None]
        yield Row(
            "scoring alone, 1,280 channels", _plain_scoring(wide, samplers), _our_scoring(wide, trials), "s", scaled
        )
