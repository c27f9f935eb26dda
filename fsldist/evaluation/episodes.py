"""A head's logits on many episodes at a time. An episode is a row of indices into the features."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from fsldist.common.hardware import default_device, usable_gpus
from fsldist.common.memory import in_batches_that_fit
from fsldist.data.sampling import EpisodeSampler, Rows
from fsldist.evaluation.model import Model
from fsldist.evaluation.trial import Trial

Output = TypeVar("Output")
ROWS_AT_ONCE = 1 << 22
DEVICE_MEMORY_SHARE = 0.3
"""Features that take more of a GPU's free memory stay on the host, and each batch is sent from there."""


@dataclass(frozen=True)
class Episodes:
    trial: Trial
    model: Model
    """For what it learnt of the head. It need not have its networks' weights."""
    features: NDArray[np.float32]
    """Row i belongs to image `images[i]`. Each augmented copy of them all follows."""
    images: Rows
    centre: NDArray[np.float32] | None = None
    batch_size: int | None = None
    """Episodes at a time. None: `per_call`."""

    @property
    def per_call(self) -> int:
        sampler = self.trial.sampler
        support = sampler.support_size * (1 + self.trial.head.support_copies)
        # On the CPU, a batch that stays in cache, and whose temporaries the allocator does not hand back each time.
        # Feature maps take more: torch's idle threads spin for some milliseconds into each call of their kernel.
        budget = 1 << 30 if usable_gpus() else 1 << 25 if self.features.shape[1] > 1 else 1 << 23
        gathered = (support + sampler.ways * sampler.queries) * self.features[0].nbytes
        return max(1, budget // (gathered + 64 * support * max(support, sampler.ways)))


def within_memory(work: Callable[[Episodes, range], Output], job: Episodes, numbers: range) -> Output:
    """`work`, with fewer episodes at a time if it must."""
    most = min(job.per_call, len(numbers))
    return in_batches_that_fit(lambda batch_size: work(replace(job, batch_size=batch_size), numbers), most)


def draw(sampler: EpisodeSampler, numbers: range, multiple: int = 1) -> Iterator[Rows]:
    count = max(1, ROWS_AT_ONCE // (len(sampler.labels) * multiple)) * multiple
    return (sampler.rows(numbers[start : start + count]) for start in range(0, len(numbers), count))


@torch.inference_mode()
def logits_of(job: Episodes, numbers: range) -> Iterator[tuple[Rows, Tensor]]:
    """Of one batch of episodes after another: their images, and their logits [episodes, queries, ways]."""
    sampler, device = job.trial.sampler, default_device()
    head, views = job.model.head(job.trial.head).to(device), 1 + job.trial.head.support_copies
    with warnings.catch_warnings(action="ignore"):  # Ray shares the array read-only, and it is only read.
        features = torch.from_numpy(job.features)
    if device.type == "cuda" and features.nbytes < DEVICE_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]:
        features = features.to(device)
    if job.centre is not None:
        features = features - torch.tensor(job.centre, device=features.device)
    labels = torch.from_numpy(np.tile(sampler.labels[: sampler.support_size], views)).to(device)
    row_of_image = np.zeros(len(sampler.split), np.int64)
    row_of_image[job.images] = np.arange(len(job.images))
    batch = min(job.batch_size or job.per_call, len(numbers))
    # Reused: fresh pages for every batch would cost more than scoring them.
    buffer = features.new_empty(batch * (len(labels) + sampler.ways * sampler.queries), *features.shape[1:])
    for drawn in draw(sampler, numbers, batch):
        originals, queries = np.split(row_of_image[drawn], [sampler.support_size], axis=1)
        supports = np.hstack([originals + view * len(job.images) for view in range(views)])
        batches = (torch.tensor(rows, device=features.device).split(batch) for rows in (supports, queries))
        for number, (support_rows, query_rows) in enumerate(zip(*batches, strict=True)):
            count, order = len(support_rows), torch.cat([support_rows.flatten(), query_rows.flatten()])
            gathered = torch.index_select(features, 0, order, out=buffer[: len(order)]).to(device)
            support, query = (x.unflatten(0, (count, -1)) for x in gathered.tensor_split([support_rows.numel()]))
            logits = head(support, labels.expand(count, -1), query, ways=sampler.ways)
            yield drawn[number * batch : number * batch + count], logits


@torch.inference_mode()
def score(job: Episodes, numbers: range) -> NDArray[np.float64]:
    """[episodes, 2]: the accuracy and the cross-entropy of each episode."""
    sampler = job.trial.sampler
    truth = torch.from_numpy(sampler.labels[sampler.support_size :]).to(default_device())
    correct, losses = [], []
    for _, logits in logits_of(job, numbers):
        by_way = logits.mT.contiguous()  # Reductions are much faster along a middle axis than a short last one.
        correct.append((by_way.max(dim=1).indices == truth).sum(dim=1))
        losses.append(F.cross_entropy(by_way, truth.expand(len(logits), -1), reduction="none").mean(dim=1))
    return np.stack([torch.cat(correct).cpu().numpy() / len(truth), torch.cat(losses).cpu().numpy()], axis=1)


def confusions(job: Episodes, numbers: range) -> NDArray[np.int64]:
    """[2, classes, classes]: how often a class's queries met another class, and how often they were taken for it."""
    sampler, classes = job.trial.sampler, len(job.trial.sampler.split.classes)
    counts = np.zeros((2, classes, classes), np.int64)
    for rows, logits in logits_of(job, numbers):
        labels = sampler.split.labels[rows]
        ways, truth = labels[:, : sampler.support_size : sampler.shots], labels[:, sampler.support_size :]
        np.add.at(counts[0], (ways[:, :, None], ways[:, None]), sampler.queries)
        np.add.at(counts[1], (truth, np.take_along_axis(ways, logits.argmax(dim=2).cpu().numpy(), axis=1)), 1)
    return counts
