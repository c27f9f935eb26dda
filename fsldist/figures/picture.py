"""A figure with its caption, in one style."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fsldist.common.tables import Table, printable

_STYLE: Any = {
    "text.parse_math": False,  # A class name may hold dollar signs.
    "text.usetex": False,
    "svg.fonttype": "none",  # The browser has fonts for more scripts than matplotlib.
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 150,
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@dataclass(frozen=True)
class Picture:
    figure: Figure
    caption: str
    table: Table | None = None
    """The figure's numbers."""

    @styled()
    def encoded(self, file_format: str, creator: str | None = None) -> bytes:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format=file_format, metadata={"Creator": creator} if creator else None)
        return buffer.getvalue()


def short(name: str, most: int = 20) -> str:
    return printable(name if len(name) <= most else f"{name[: most - 1]}…")


def image_grid(rows: dict[str, NDArray[Any]], titles: list[str]) -> tuple[Figure, Any]:
    """rows: by label, images [columns, size, size, 3]. Each spans the unit square, for what is drawn over it."""
    figure = Figure((0.4 + 1.2 * len(titles), 0.3 + 1.2 * len(rows)))
    axes = figure.subplots(len(rows), len(titles), squeeze=False)
    for line, (label, images) in zip(axes, rows.items(), strict=True):
        line[0].set_ylabel(label)
        for cell, image in zip(line, images, strict=True):
            cell.imshow(np.asarray(image), extent=(0, 1, 1, 0))
            cell.set(xticks=[], yticks=[], frame_on=False)
    for cell, title in zip(axes[0], titles, strict=True):
        cell.set_title(short(title), fontsize=7)
    return figure, axes
