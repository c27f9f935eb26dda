"""Scoring trials: each image is embedded once for all that take the same features."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from fsldist.common.errors import UserError
from fsldist.data.manifest import Split
from fsldist.data.sampling import EpisodeSampler, Rows
from fsldist.evaluation.embedder import images_per_batch
from fsldist.evaluation.embedding import Embedding, embed
from fsldist.evaluation.episodes import Episodes, draw, score, within_memory
from fsldist.evaluation.model import Model
from fsldist.evaluation.pool import Pool
from fsldist.evaluation.trial import Trial
from fsldist.runs.results import Result

IMAGES_FOR_THE_CENTRE = 2048


def feature_budget() -> int:
    """Bytes of features held at once. Past it, episodes go in rounds that each embed what they need."""
    return min(psutil.virtual_memory().total // 8, 8 << 30)


def evaluate(model: Model, trials: Sequence[Trial], episodes: int, pool: Pool) -> list[Result]:
    """Scores episodes 0 to `episodes` - 1 of each trial. The trials are on one split."""
    scores = (np.concatenate(parts).T for parts in over_episodes(score, model, trials, episodes, pool))
    results = [Result(trial.conditions(model, episodes), *of) for trial, of in zip(trials, scores, strict=True)]
    for result in results:
        if result.losses is not None and np.isnan(result.losses).any():
            raise UserError(f"The {result.conditions.head} head gives logits that are not numbers.")
    return results


def over_episodes(
    work: Callable[[Episodes, range], Any], model: Model, trials: Sequence[Trial], episodes: int, pool: Pool
) -> list[list[Any]]:
    """For each trial, what `work` returns for consecutive ranges of its episodes."""
    outputs: list[list[Any]] = [[] for _ in trials]
    fitting_work = functools.partial(within_memory, work)
    by_features: dict[tuple[bool, int], dict[int, Trial]] = defaultdict(dict)
    for number, trial in enumerate(trials):
        by_features[trial.head.kind.uses_descriptors, trial.head.crops][number] = trial
    for (local, crops), alike in by_features.items():
        samplers = [trial.sampler for trial in alike.values()]
        job = Embedding(model, samplers[0].split, local, crops)
        views = 1 + max(trial.head.support_copies for trial in alike.values())
        most_images = feature_budget() // (4 * views * math.prod(model.feature_shape(local)))
        centre_of = functools.cache(functools.partial(_centre, job, pool))
        for numbers, images in _rounds(samplers, range(episodes), most_images):
            features = _embedded([replace(job, copy=copy) for copy in range(views)], images, pool)
            for number, trial in alike.items():
                centre = centre_of(trial.base) if trial.head.is_centred else None
                shared = Episodes(trial, replace(model, weights={}), features, images, centre)
                outputs[number] += pool.map(fitting_work, shared, pool.divide(numbers, shared.per_call))
    return outputs


def _embedded(jobs: list[Embedding], rows: Rows, pool: Pool) -> NDArray[np.float32]:
    model = jobs[0].model
    parts = [part for job in jobs for part in pool.map(embed, job, pool.divide(rows, images_per_batch(model.size)))]
    features = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if not np.isfinite(features.sum()):
        raise UserError(f"The checkpoint of step {model.step} gives features that are not finite.")
    return features


def _centre(job: Embedding, pool: Pool, base: Split) -> NDArray[np.float32]:
    """The mean feature of evenly spaced training images."""
    every = math.ceil(len(base) / IMAGES_FOR_THE_CENTRE)
    features = _embedded([replace(job, split=base, every=every)], np.arange(math.ceil(len(base) / every)), pool)
    return features.mean(axis=(0, 1), dtype=np.float64).astype(np.float32)


def _rounds(samplers: Sequence[EpisodeSampler], numbers: range, most_images: int) -> Iterator[tuple[range, Rows]]:
    """Ranges of episodes, each with the images that it uses: at most `most_images`, or one episode's."""
    used = np.zeros(len(samplers[0].split), bool)
    for rows in (rows for sampler in samplers for rows in draw(sampler, numbers)):
        used[rows] = True
        if used.all():
            break
    if used.sum() <= most_images or len(numbers) == 1:
        yield numbers, np.flatnonzero(used)
    else:
        yield from _rounds(samplers, numbers[: len(numbers) // 2], most_images)
        yield from _rounds(samplers, numbers[len(numbers) // 2 :], most_images)
