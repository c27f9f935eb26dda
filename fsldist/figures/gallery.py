"""Drawing a model's figures, and putting them into files and TensorBoard."""

import io
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from PIL import Image

from fsldist.common.errors import UserError
from fsldist.common.messages import say
from fsldist.comparison.contest import Contender, Row
from fsldist.comparison.layout import render, tables
from fsldist.data.protocols import usual_episodes
from fsldist.evaluation.provenance import Provenance
from fsldist.figures import accuracy, confusion, curves, filtering, gradcam, reconstruction
from fsldist.figures.exhibit import Exhibit
from fsldist.figures.page import page
from fsldist.figures.picture import Picture
from fsldist.runs.board import open_board

FIGURES: dict[str, Callable[[Exhibit], Picture | None]] = {
    "curves": curves.curves,
    "confused": confusion.confused,
    "gradcam": gradcam.gradcam,
    "reconstruction": reconstruction.reconstruction,
    "weights": filtering.weights,
    "kept": filtering.kept,
    "tsne": filtering.tsne,
    "k": accuracy.k,
}


def report_files(
    experiments: dict[str, list[Provenance]],
    contenders: Sequence[Contender],
    groups: Sequence[list[Row]],
    names: Sequence[str],
    episodes: int | None,
) -> tuple[bytes, dict[str, bytes]]:
    """The page, and the files beside it. groups: the rows of each table. names: of the figures to draw."""
    pictures, files = {}, dict[str, bytes]()
    for number, (name, seeds) in enumerate(experiments.items(), start=1):
        drawn = max((c for c in contenders if c.seeds == seeds), key=lambda contender: contender.sampler.shots)
        exhibit = Exhibit(
            seeds[0], drawn.head, drawn.sampler, episodes or usual_episodes(drawn.sampler, seeds[0].test_episodes)
        )
        pictures[name] = draw(exhibit, dict.fromkeys(names))
        add_to_tensorboard(exhibit, of_run := as_files(pictures[name]))
        files |= {f"run-{number}/{file}": content for file, content in of_run.items()}
    together = {"curves": overlay} if "curves" in names and (overlay := curves.overlaid(experiments)) else {}
    files |= as_files(together)
    results = [table for rows in groups for table in tables(rows)]
    files["results.csv"] = render([row for rows in groups for row in rows], "csv").encode()
    files["results.tex"] = "\n\n".join(table.latex() for table in results).encode()
    return page(results, together, experiments, pictures).encode(errors="backslashreplace"), files


def draw(exhibit: Exhibit, names: Iterable[str]) -> dict[str, Picture]:
    """Those that the model and its data allow."""
    pictures = {}
    for name in names:
        say(f"Drawing {name}")
        try:
            if picture := FIGURES[name](exhibit):
                pictures[name] = picture
        except UserError as error:
            say(f"The figure {name} is left out. {error}")
    return pictures


def as_files(pictures: dict[str, Picture]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for name, picture in pictures.items():
        files |= {f"{name}.{kind}": picture.encoded(kind) for kind in ("png", "pdf")}
        if picture.table:
            files |= {f"{name}.csv": picture.table.csv().encode(), f"{name}.tex": picture.table.latex().encode()}
    return files


def add_to_tensorboard(exhibit: Exhibit, files: dict[str, bytes]) -> None:
    images = {name.removesuffix(".png"): content for name, content in files.items() if name.endswith(".png")}
    if not (run := exhibit.provenance.run) or not images:
        return
    try:
        with open_board(run.tensorboard / "figures") as board:
            for name, png in images.items():
                pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))
                board.writer.add_image(f"figures/{name}", pixels, exhibit.model.step, dataformats="HWC")
    except OSError as error:  # Someone else's run can still be reported on.
        say(f"The figures are not added to TensorBoard: {error}")
