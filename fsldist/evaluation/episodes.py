"""A head's logits on many episodes at a time. An episode's images are rows of the features."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.common.hardware import default_device, usable_gpus, without_tf32
from fsldist.common.hashing import fingerprint
from fsldist.common.memory import in_batches_that_fit
from fsldist.data.augment import Pixels
from fsldist.data.cache import decoded
from fsldist.data.manifest import Split
from fsldist.data.sampling import UNKNOWN, Episodes, EpisodeSampler, Rows
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model, backbone_code
from fsldist.heads import Head
from fsldist.models.backbone import channels_last
from fsldist.runs.results import Conditions

ROWS_AT_ONCE = 1 << 22
QUERY_BYTES_AT_ONCE = 1 << 28
"""Of one episode. A head that is not transductive gets more than that in parts."""
MOST_PIXELS_TOGETHER = 1 << 23
"""Of all-way queries, where they must go through the backbone as one batch."""
DEVICE_MEMORY_SHARE = 0.3
"""Features that take more of a GPU's free memory stay on the host, and each batch is sent from there."""


@dataclass(frozen=True, eq=False)
class Task:
    """One head on one kind of episode."""

    head: HeadChoice
    sampler: EpisodeSampler
    base: Split | None = None
    """The training images, whose mean feature a centred head subtracts."""
    centre: NDArray[np.float32] | None = None
    """That mean, where it is known already."""

    def check(self, model: Model) -> None:
        kind = self.head.kind
        if kind.uses_descriptors:
            model.require_maps()
        self.head.check(self.sampler.shots, *model.feature_shape(kind.uses_descriptors))
        if self.head.uses_images and len(model.networks) > 1:
            raise UserError(f"The {self.head.name} head takes one backbone. Choose it with --network.")
        is_large = (
            self.sampler.protocol == "all-way" and self.sampler.most_queries * model.size**2 > MOST_PIXELS_TOGETHER
        )
        if self.head.uses_images and is_large and model.head(self.head).transductive:
            raise UserError(
                f"The {self.head.name} head puts all queries through the backbone together, which is limited to "
                f"{MOST_PIXELS_TOGETHER // model.size**2:,} images of this size. All-way episodes have "
                f"{self.sampler.most_queries:,}. Make it inductive, or choose another protocol."
            )

    def conditions(self, model: Model, episodes: int, precision: str) -> Conditions:
        sampler, split = self.sampler, self.sampler.split
        mark = sampler.fingerprint(model.size)
        # Apart from that of the episodes, since a timm or converted model must still pair with a run.
        if model.preprocessing or any(network.normalisation for network in model.networks.values()):
            mark += f"-{fingerprint(model.preprocessing)[:8]}"
        return Conditions(
            head=self.head.name,
            protocol=sampler.protocol,
            **sampler.stated._asdict(),
            episodes=episodes,
            transductive=model.head(self.head).transductive,
            fingerprint=mark,
            data=split.data.title,
            split=split.name,
            networks=list(model.networks),
            step=model.step,
            settings=self.head.settings,
            pretrained=model.pretrained,
            precision="fp32" if self.head.uses_images or not model.networks else precision,
            backbone_code=backbone_code(model.networks),
        )


@dataclass(frozen=True)
class EmbeddedTask:
    task: Task
    model: Model
    """For what it learnt of the head. Only a head on images needs its networks' weights."""
    features: NDArray[np.float32]
    """Row i belongs to image `images[i]`. Each augmented copy of them all follows."""
    images: Rows
    centre: NDArray[np.float32] | None = None
    batch_size: int | None = None
    """Episodes at a time. None: `per_call`."""

    @property
    def per_call(self) -> int:
        sampler = self.task.sampler
        if self.task.head.uses_images or not sampler.same_shapes:
            return 1
        support = sampler.support_size * (1 + self.task.head.support_copies)
        # On the CPU, a batch that stays in cache, and whose temporaries the allocator does not hand back each time.
        # Feature maps take more: torch's idle threads spin for some milliseconds into each call of their kernel.
        budget = 1 << 30 if usable_gpus() else 1 << 25 if self.features.shape[1] > 1 else 1 << 23
        gathered = (support + sampler.most_queries) * self.features[0].nbytes
        return max(1, budget // (gathered + 64 * support * max(support, sampler.ways)))


def within_memory[Output](work: Callable[[EmbeddedTask, range], Output], job: EmbeddedTask, numbers: range) -> Output:
    """`work`, with fewer episodes at a time if it must."""
    most = min(job.per_call, len(numbers))
    return in_batches_that_fit(lambda batch_size: work(replace(job, batch_size=batch_size), numbers), most)


def draw(sampler: EpisodeSampler, numbers: range, multiple: int = 1) -> Iterator[Episodes]:
    rows = sampler.most_support + sampler.most_queries
    count = max(1, ROWS_AT_ONCE // (rows * multiple)) * multiple if sampler.same_shapes else 1
    return (sampler.episodes(numbers[start : start + count]) for start in range(0, len(numbers), count))


def logits_of(job: EmbeddedTask, numbers: range) -> Iterator[tuple[Episodes, Tensor]]:
    """One batch of episodes after another, with its logits [episodes, queries, ways]."""
    head = job.model.head(job.task.head).to(default_device())
    batch = min(job.batch_size or job.per_call, len(numbers))
    classify = _on_images(job, head) if head.uses_images else _on_features(job, head)
    for drawn in draw(job.task.sampler, numbers, batch):
        for start in range(0, len(drawn.classes), batch):
            episodes = Episodes(*(part[start : start + batch] for part in drawn))
            with torch.set_grad_enabled(head.needs_gradients):
                logits = classify(episodes).detach()
            yield episodes, logits


def _on_features(job: EmbeddedTask, head: Head) -> Callable[[Episodes], Tensor]:
    device, views = default_device(), 1 + job.task.head.support_copies
    with warnings.catch_warnings(action="ignore"):  # Ray shares the array read-only, and it is only read.
        features = torch.from_numpy(job.features)
    if device.type == "cuda" and features.nbytes < DEVICE_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]:
        features = features.to(device)
    if job.centre is not None:
        features = features - torch.tensor(job.centre, device=features.device)
    row_of_image = np.zeros(len(job.task.sampler.split), np.int64)
    row_of_image[job.images] = np.arange(len(job.images))
    buffer = features[:0]

    def of_queries(episodes: Episodes, queries: Rows) -> Tensor:
        nonlocal buffer
        support_rows = np.hstack([row_of_image[episodes.support] + view * len(job.images) for view in range(views)])
        order = torch.from_numpy(np.concatenate([support_rows.ravel(), row_of_image[queries].ravel()]))
        if len(buffer) < len(order):  # Reused: fresh pages for every batch would cost more than scoring them.
            buffer = features.new_empty(len(order), *features.shape[1:])
        gathered = torch.index_select(features, 0, order.to(features.device), out=buffer[: len(order)]).to(device)
        support, query = (x.unflatten(0, (len(support_rows), -1)) for x in gathered.tensor_split([support_rows.size]))
        labels = torch.from_numpy(np.tile(episodes.support_labels, views)).to(device)
        return head(support, labels, query, ways=episodes.classes.shape[1])

    def classify(episodes: Episodes) -> Tensor:
        count = episodes.query.shape[1]
        parts = 1 if head.transductive else min(count, math.ceil(count * features[0].nbytes / QUERY_BYTES_AT_ONCE))
        logits = [of_queries(episodes, part) for part in np.array_split(episodes.query, parts, axis=1)]
        return logits[0] if parts == 1 else torch.cat(logits, dim=1)

    return classify


def _on_images(job: EmbeddedTask, head: Head) -> Callable[[Episodes], Tensor]:
    device, model, (network,) = default_device(), job.model, job.model.networks
    images, pixels = decoded(job.task.sampler.split, model.transform), Pixels(model.size).to(device)

    def classify(episodes: Episodes) -> Tensor:
        backbone = model.backbone(network)  # Anew, so that nothing of one episode can reach the next.
        channels_last(backbone, device)
        support, query = (
            pixels(torch.from_numpy(images[rows[0]]).to(device))[None] for rows in (episodes.support, episodes.query)
        )
        with without_tf32(device.type == "cuda"):
            labels = torch.tensor(episodes.support_labels, device=device)
            return head.on_images(backbone, support, labels, query, episodes.classes.shape[1])

    return classify


def score(job: EmbeddedTask, numbers: range) -> NDArray[np.float64]:
    """[episodes, 2]: each episode's accuracy and cross-entropy on known queries. With unknown ones, its AUROC too."""
    batches = []
    for episodes, logits in logits_of(job, numbers):
        known = int((episodes.query_labels[0] != UNKNOWN).sum())  # They come first.
        truth = torch.tensor(episodes.query_labels[:, :known], device=logits.device)
        by_way = logits.mT.contiguous()  # Reductions are much faster along a middle axis than a short last one.
        of_known = by_way[:, :, :known]
        columns = [
            (of_known.max(dim=1).indices == truth).sum(dim=1).double() / known,
            F.cross_entropy(of_known, truth, reduction="none").mean(dim=1).double(),
        ]
        if known < by_way.shape[2]:
            columns.append(auroc(*confidence(by_way).tensor_split([known], dim=1)))
        batches.append(torch.stack(columns, dim=1))
    return torch.cat(batches).cpu().numpy()


def confidence(by_way: Tensor) -> Tensor:
    """The log-odds of the likeliest class. It ranks queries as that probability does, and is never rounded to 1."""
    best, place = by_way.max(dim=1, keepdim=True)
    return -(by_way - best).scatter(1, place, -torch.inf).logsumexp(dim=1)


def auroc(known: Tensor, unknown: Tensor) -> Tensor:
    """For each row, the chance that a known query is ranked above an unknown one. A tie counts as half."""
    ordered, known = unknown.contiguous().sort(dim=1).values, known.contiguous()
    below = torch.searchsorted(ordered, known) + torch.searchsorted(ordered, known, right=True)
    return below.double().mean(dim=1) / (2 * unknown.shape[1])


def confusions(job: EmbeddedTask, numbers: range) -> NDArray[np.int64]:
    """[2, classes, classes]: how often a class's queries met another class, and how often they were taken for it."""
    classes = len(job.task.sampler.split.classes)
    counts = np.zeros((2, classes, classes), np.int64)
    for episodes, logits in logits_of(job, numbers):
        known = episodes.query_labels[0] != UNKNOWN
        truth, answers = (
            np.take_along_axis(episodes.classes, labels[:, known], axis=1)
            for labels in (episodes.query_labels, logits.argmax(dim=2).cpu().numpy())
        )
        np.add.at(counts[0], (truth[:, :, None], episodes.classes[:, None]), 1)
        np.add.at(counts[1], (truth, answers), 1)
    return counts
