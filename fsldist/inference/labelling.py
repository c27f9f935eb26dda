"""Which photos are most worth labelling next: those between two classes, and unlike each other."""

import heapq
from collections.abc import Iterable

import torch
from torch import Tensor

from fsldist.inference.extractor import most_distinct

CANDIDATES_FOR_EACH = 3


def worth_labelling[Item](photos: Iterable[tuple[Item, Tensor, Tensor]], count: int) -> list[Item]:
    """photos: each with its probabilities and its direction. Only a few times `count` of them are held at once."""
    with_margins = (
        (-float(chances.topk(2).values.diff()), item, direction.clone()) for item, chances, direction in photos
    )
    doubtful = heapq.nsmallest(CANDIDATES_FOR_EACH * count, with_margins, key=lambda each: each[0])
    if len(doubtful) <= count:
        return [item for _, item, _ in doubtful]
    directions = torch.stack([direction for _, _, direction in doubtful])[None]
    places = {0, *(most_distinct(directions, count - 1, directions[:, :1])[0].tolist() if count > 1 else [])}
    return [doubtful[place][1] for place in sorted(places)]
