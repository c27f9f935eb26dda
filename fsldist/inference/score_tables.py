"""A classifier's score as tables, for a terminal or a page."""

from fsldist.common.errors import few
from fsldist.common.tables import Table
from fsldist.inference.score import Score


def score_tables(score: Score, most_rows: int | None = None) -> dict[str, Table]:
    assert score.interval and score.calibration_error is not None

    def table(title: str, header: list[str], rows: list[list[object]], *notes: str) -> Table:
        shown = [list(map(str, row)) for row in rows[:most_rows]]
        more = [f"And {len(rows) - len(shown):,} more."] if len(shown) < len(rows) else []
        return Table(title, header, shown, [*notes, *more])

    notes = ["Classes count alike, however many photos they have."]
    if score.leaked:
        notes.append(f"{len(score.leaked):,} photo(s) repeat a fitted one, and were not scored: {few(score.leaked)}")
    if others := list(map(str, score.other_classes)):
        notes.append(f"The classifier lacks {len(others):,} class(es), which were not scored: {few(others)}")
    low, high = score.interval
    tables = {
        "accuracy": table(
            "Accuracy",
            ["accuracy", "95% interval", "photos", "classes"],
            [[f"{score.accuracy:.1f}%", f"{low:.1f} to {high:.1f}", f"{score.photos:,}", f"{score.classes:,}"]],
            *notes,
        ),
        "recalls": table(
            "Each class's recall, the lowest first",
            ["class", "recall", "photos"],
            [[each.label, f"{each.recall:.1f}%", each.photos] for each in score.recalls],
        ),
        "confused": table("Confusions", ["class", "taken for", "photos"], [list(each) for each in score.confused]),
        "calibration": table(
            "Calibration",
            ["stated probability", "right", "photos"],
            [[f"{each.probability:.1f}%", f"{each.accuracy:.1f}%", each.photos] for each in score.calibration],
            f"The two differ by {score.calibration_error:.1f} points on average.",
        ),
        "wrong": table(
            "Wrong answers, the surest first",
            ["photo", "class", "taken for", "probability"],
            [[each.name, each.label, each.answer, f"{each.probability:.1%}"] for each in score.wrong],
        ),
    }
    return {name: each for name, each in tables.items() if each.rows}
