"""The page of a classifier's score, with the photos that it got wrong."""

from matplotlib.figure import Figure

from fsldist.figures.picture import Picture, styled
from fsldist.figures.templates import rendered
from fsldist.inference.score import Score
from fsldist.inference.score_tables import score_tables

MOST_PICTURES = 200


@styled()
def _calibration(score: Score) -> Picture:
    figure = Figure((3.6, 3.4))
    axes = figure.subplots()
    axes.plot([0, 100], [0, 100], color="#b5bcc8", linewidth=1)
    sizes = [15 + 300 * each.photos / score.photos for each in score.calibration]
    stated, right = ([getattr(each, name) for each in score.calibration] for name in ("probability", "accuracy"))
    axes.scatter(stated, right, sizes, color="#5b87b8", zorder=2)
    axes.set(xlabel="stated probability, %", ylabel="right answers, %")
    return Picture(figure, "On the line, probabilities mean what they say. A larger dot stands for more photos.")


def score_files(name: str, score: Score) -> tuple[bytes, dict[str, bytes]]:
    """The page, and the files beside it."""
    tables = score_tables(score)
    page = rendered(
        "score.html", name=name, tables=tables, calibration=_calibration(score), wrong=score.wrong[:MOST_PICTURES]
    )
    return page.encode(), {f"score/{key}.csv": table.csv().encode() for key, table in tables.items()}
