"""Scoring tasks and validating checkpoints. Each image is embedded once for all that take the same features."""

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
from fsldist.evaluation.embedding import FeatureRequest, embed, images_at_once, precision_here
from fsldist.evaluation.episodes import EmbeddedTask, Task, draw, score, within_memory
from fsldist.evaluation.model import Model
from fsldist.evaluation.pool import Pool
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.results import VALIDATION, Conditions, Result, save_result
from fsldist.runs.run import Run

IMAGES_FOR_THE_CENTRE = 2048


def feature_budget() -> int:
    """Bytes of features held at once. Past it, episodes go in rounds that each embed what they need."""
    return min(psutil.virtual_memory().total // 8, 8 << 30)


def conditions_of(model: Model, tasks: Sequence[Task], episodes: int, pool: Pool) -> list[Conditions]:
    # The pool may have a GPU, and this process none.
    (precision,) = pool.map(precision_here, _without_weights(model), [None])
    return [task.conditions(model, episodes, precision) for task in tasks]


def evaluate(model: Model, tasks: Sequence[Task], episodes: int, pool: Pool) -> list[Result]:
    """Scores episodes 0 to `episodes` - 1 of each task. The tasks are on one split."""
    scores = (np.concatenate(parts).T for parts in over_episodes(score, model, tasks, episodes, pool))
    conditions = conditions_of(model, tasks, episodes, pool)
    results = [Result(each, *of) for each, of in zip(conditions, scores, strict=True)]
    for result in results:
        if result.losses is not None and np.isnan(result.losses).any():
            raise UserError(f"The {result.conditions.head} head gives logits that are not numbers.")
    return results


def over_episodes(
    work: Callable[[EmbeddedTask, range], Any], model: Model, tasks: Sequence[Task], episodes: int, pool: Pool
) -> list[list[Any]]:
    """For each task, what `work` returns for consecutive ranges of its episodes."""
    outputs: list[list[Any]] = [[] for _ in tasks]
    fitting_work = functools.partial(within_memory, work)
    by_features: dict[tuple[bool, int], dict[int, Task]] = defaultdict(dict)
    for number, task in enumerate(tasks):
        if task.head.uses_images:
            bare = EmbeddedTask(task, model, np.zeros((0, 0, 0), np.float32), np.zeros(0, np.int64))
            outputs[number] = pool.map(fitting_work, bare, pool.divide(range(episodes), 1))
        else:
            by_features[task.head.kind.uses_descriptors, task.head.crops][number] = task
    for (local, crops), alike in by_features.items():
        samplers = [task.sampler for task in alike.values()]
        job = FeatureRequest(model, samplers[0].split, local, crops)
        views = 1 + max(task.head.support_copies for task in alike.values())
        most_images = _images_a_round(samplers, 4 * views * math.prod(model.feature_shape(local)))
        centre_of = functools.cache(functools.partial(_centre, job, pool))
        for numbers, images in _rounds(samplers, range(episodes), most_images):
            features = _embedded([replace(job, copy=copy) for copy in range(views)], images, pool)
            for number, task in alike.items():
                centre = centre_of(task.base) if task.head.is_centred and task.centre is None else task.centre
                shared = EmbeddedTask(task, _without_weights(model), features, images, centre)
                outputs[number] += pool.map(fitting_work, shared, pool.divide(numbers, shared.per_call))
    return outputs


def _images_a_round(samplers: Sequence[EpisodeSampler], bytes_each: int) -> int:
    """Never fewer than one episode's. Those of the all-way protocol are the same in each."""
    largest = min(max(each.most_support + each.most_queries for each in samplers), len(samplers[0].split))
    if largest * bytes_each > psutil.virtual_memory().total / 2:
        raise UserError(
            f"The features of one episode's {largest:,} images take {largest * bytes_each / 1e9:,.0f} GB, over half of "
            "the memory. Use a head on pooled features, or smaller episodes."
        )
    return max(feature_budget() // bytes_each, largest)


def _without_weights(model: Model) -> Model:
    """All that a head on features needs of it, which is little to send to an actor."""
    ready = model.ready_features
    return replace(model, weights={}, ready_features=None if ready is None else ready[:0])


def _embedded(jobs: list[FeatureRequest], rows: Rows, pool: Pool) -> NDArray[np.float32]:
    model = jobs[0].model
    if (ready := model.ready_features) is not None:
        return ready[rows] if jobs[0].local else ready[rows].mean(axis=1, keepdims=True)
    parts = [part for job in jobs for part in pool.map(embed, job, pool.divide(rows, images_at_once(model)))]
    features = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if not np.isfinite(features.sum()):
        raise UserError(f"The checkpoint of step {model.step} gives features that are not finite.")
    return features


def _centre(job: FeatureRequest, pool: Pool, base: Split) -> NDArray[np.float32]:
    """The mean feature of evenly spaced training images."""
    every = math.ceil(len(base) / IMAGES_FOR_THE_CENTRE)
    features = _embedded([replace(job, split=base, every=every)], np.arange(math.ceil(len(base) / every)), pool)
    return features.mean(axis=(0, 1), dtype=np.float64).astype(np.float32)


def _rounds(samplers: Sequence[EpisodeSampler], numbers: range, most_images: int) -> Iterator[tuple[range, Rows]]:
    """Ranges of episodes, each with the images that it uses: at most `most_images`, or one episode's."""
    used = np.zeros(len(samplers[0].split), bool)
    for episodes in (episodes for sampler in samplers for episodes in draw(sampler, numbers)):
        used[episodes.support] = used[episodes.query] = True
        if used.all():
            break
    if used.sum() <= most_images or len(numbers) == 1:
        yield numbers, np.flatnonzero(used)
    else:
        yield from _rounds(samplers, numbers[: len(numbers) // 2], most_images)
        yield from _rounds(samplers, numbers[len(numbers) // 2 :], most_images)


def validate(run: Run, step: int, task: Task, episodes: int, pool: Pool) -> Result:
    """Scores a pending checkpoint, and keeps it if it is the best so far.

    The outcome does not depend on the order of calls: of equal scores the later step wins. The checkpoint
    is removed last, so a run that is killed on the way scores it again.
    """
    checkpoint = Checkpoint.load(run.candidate(step))
    (result,) = evaluate(Model.of(run.record(), checkpoint), [task], episodes, pool)
    save_result(run, result, VALIDATION)
    accuracy = float(result.accuracies.mean())
    best = Checkpoint.load(run.best) if run.best.exists() else None
    if best is None or (accuracy, step) > (best.val_accuracy, best.step):
        replace(checkpoint, val_accuracy=accuracy).save(run.best)
    run.candidate(step).remove()
    return result
