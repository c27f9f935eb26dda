"""Scoring episodes: each image is embedded once, and an episode is a row of indices into the features."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import psutil
import torch
from numpy.typing import NDArray

from fsldist.common.errors import UserError
from fsldist.common.hardware import default_device
from fsldist.common.hashing import fingerprint
from fsldist.data.sampling import EpisodeSampler, Rows
from fsldist.evaluation.embedding import Model, embed, images_per_batch
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.pool import Pool
from fsldist.runs.results import Conditions, Result

# Raise it when the test transform or the drawing of episodes changes: older results then no longer pair.
PROTOCOL_VERSION = 1
ROWS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Trial:
    """One head on one kind of episode."""

    head: HeadChoice
    sampler: EpisodeSampler

    def conditions(self, model: Model, episodes: int) -> Conditions:
        sampler, split = self.sampler, self.sampler.split
        drawing = (split.name, sampler.ways, sampler.shots, sampler.queries, sampler.seed)
        return Conditions(
            head=self.head.name,
            ways=sampler.ways,
            shots=sampler.shots,
            queries=sampler.queries,
            episodes=episodes,
            transductive=self.head.build().transductive,
            fingerprint=fingerprint(PROTOCOL_VERSION, split.fingerprint, model.size, drawing),
            data=split.data.title,
            split=split.name,
            networks=list(model.networks),
            step=model.step,
            settings=self.head.settings,
        )


def feature_budget() -> int:
    """Bytes of features held at once. Past it, episodes go in rounds that each embed what they need."""
    return min(psutil.virtual_memory().total // 8, 8 << 30)


def evaluate(model: Model, trials: Sequence[Trial], episodes: int, pool: Pool) -> list[Result]:
    """Scores episodes 0 to `episodes` - 1 of each trial. The trials are on one split."""
    scores: list[list[NDArray[np.float64]]] = [[] for _ in trials]
    for local in {trial.head.uses_descriptors for trial in trials}:
        alike = {n: trial for n, trial in enumerate(trials) if trial.head.uses_descriptors == local}
        samplers = [trial.sampler for trial in alike.values()]
        most_images = feature_budget() // (4 * math.prod(model.feature_shape(local)))
        for numbers, images in _rounds(samplers, range(episodes), most_images):
            parts = pool.map(
                embed, (model, samplers[0].split, local), pool.divide(images, images_per_batch(model.size))
            )
            features = parts.pop() if len(parts) == 1 else np.concatenate(parts)
            del parts
            if not np.isfinite(features.sum()):
                raise UserError(f"The checkpoint of step {model.step} gives features that are not finite.")
            for n, trial in alike.items():
                batch = _episodes_per_call(trial.sampler, features)
                scores[n] += pool.map(score, (trial, features, images), pool.divide(numbers, batch))
    return [Result(t.conditions(model, episodes), np.concatenate(s)) for t, s in zip(trials, scores, strict=True)]


def _draw(sampler: EpisodeSampler, numbers: range, multiple: int = 1) -> Iterator[Rows]:
    count = max(1, ROWS_AT_ONCE // (len(sampler.labels) * multiple)) * multiple
    return (sampler.rows(numbers[start : start + count]) for start in range(0, len(numbers), count))


def _rounds(samplers: Sequence[EpisodeSampler], numbers: range, most_images: int) -> Iterator[tuple[range, Rows]]:
    """Ranges of episodes, each with the images that it uses: at most `most_images`, or one episode's."""
    used = np.zeros(len(samplers[0].split), bool)
    for rows in (rows for sampler in samplers for rows in _draw(sampler, numbers)):
        used[rows] = True
        if used.all():
            break
    if used.sum() <= most_images or len(numbers) == 1:
        yield numbers, np.flatnonzero(used)
    else:
        yield from _rounds(samplers, numbers[: len(numbers) // 2], most_images)
        yield from _rounds(samplers, numbers[len(numbers) // 2 :], most_images)


def _episodes_per_call(sampler: EpisodeSampler, features: NDArray[np.float32]) -> int:
    budget = 1 << 30 if torch.cuda.is_available() else 1 << 26
    solver = 64 * sampler.support_size * max(sampler.support_size, sampler.ways)
    return max(1, budget // (len(sampler.labels) * features[0].nbytes + solver))


@torch.inference_mode()
def score(job: tuple[Trial, NDArray[np.float32], Rows], numbers: range) -> NDArray[np.float64]:
    """The accuracy of each episode. Row i of the features belongs to image `images[i]`."""
    trial, array, images = job
    sampler, head, device = trial.sampler, trial.head.build(), default_device()
    with warnings.catch_warnings(action="ignore"):  # Ray shares the array read-only, and it is only read.
        features = torch.from_numpy(array).to(device)
    labels = torch.from_numpy(sampler.labels).to(device)
    support_labels, query_labels = labels[: sampler.support_size], labels[sampler.support_size :]
    row_of_image = np.zeros(len(sampler.split), np.int64)
    row_of_image[images] = np.arange(len(images))

    batch = min(_episodes_per_call(sampler, array), len(numbers))
    # Reused: fresh pages for every batch would cost more than scoring them.
    buffer = features.new_empty(batch * len(labels), *features.shape[1:])
    correct = []
    for drawn in _draw(sampler, numbers, batch):
        for rows in torch.from_numpy(row_of_image[drawn]).to(device).split(batch):
            support_rows, query_rows = rows[:, : sampler.support_size], rows[:, sampler.support_size :]
            order = torch.cat([support_rows.flatten(), query_rows.flatten()])
            gathered = torch.index_select(features, 0, order, out=buffer[: len(order)])
            support, query = (x.unflatten(0, (len(rows), -1)) for x in gathered.tensor_split([support_rows.numel()]))
            logits = head(support, support_labels.expand(len(rows), -1), query, ways=sampler.ways)
            correct.append((logits.argmax(dim=2) == query_labels).sum(dim=1))
    return torch.cat(correct).cpu().numpy() / len(query_labels)
