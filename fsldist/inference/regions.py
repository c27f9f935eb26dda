"""Which regions decided, found by hiding each in turn. That is true of any backbone and head, as gradients are not."""

import itertools
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.common.normalisation import MEAN
from fsldist.common.storage import replacing

CELLS = 8
WINDOW = 3
LEAST_SIDE = 256
MARK = "Drawn by fsldist predict"


def importance(image: Tensor, logits: Callable[[Tensor], Tensor]) -> Tensor:
    """[CELLS, CELLS]: how far the log-odds of the class of image [3, size, size] fall, over the windows on a cell."""
    starts = range(1 - WINDOW, CELLS)  # Past the edges, so that every cell is under as many windows.
    windows = torch.zeros(len(starts) ** 2, CELLS, CELLS, dtype=torch.bool)
    for window, (top, left) in zip(windows, itertools.product(starts, starts), strict=True):
        window[max(top, 0) : top + WINDOW, max(left, 0) : left + WINDOW] = True
    cell = torch.arange(image.shape[1]) * CELLS // image.shape[1]
    hidden = torch.where(windows[:, None, cell[:, None], cell], torch.tensor(MEAN)[:, None, None], image)
    scores = logits(torch.cat([image[None], hidden]))
    is_chosen = torch.arange(scores.shape[1]) == scores[0].argmax()
    odds = scores[:, is_chosen][:, 0] - scores[:, ~is_chosen].logsumexp(dim=1)
    return ((odds[0] - odds[1:])[:, None, None] * windows).sum(dim=0) / windows.sum(dim=0)


def drawn(image: Tensor, logits: Callable[[Tensor], Tensor]) -> Image.Image:
    fall = importance(image, logits).relu()
    side = (max(LEAST_SIDE, image.shape[1]),) * 2
    plain = Image.fromarray((255 * image).round().byte().permute(1, 2, 0).numpy()).resize(side)
    light = Image.fromarray((30 + 225 * fall / fall.max().clamp_min(1e-30)).byte().numpy()).resize(side)
    both = Image.new("RGB", (2 * side[0], side[1]))
    both.paste(plain)
    both.paste(plain, (side[0], 0), light)
    return both


def save(drawing: Image.Image, path: Path) -> None:
    """It replaces only an earlier drawing, since a user's file cannot be made again."""
    if path.exists() and MARK.encode() not in path.read_bytes():
        raise UserError(f"{path} exists, and `fsldist predict` did not draw it. Give --regions another folder.")
    metadata = PngInfo()
    metadata.add_text("Software", MARK)
    with replacing(path) as file:
        drawing.save(file, "PNG", pnginfo=metadata)
