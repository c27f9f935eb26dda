"""Tables for a terminal, Markdown, LaTeX and spreadsheets. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fsldist.common.latex import latex_table
from fsldist.common.text import printable

Format = Literal["terminal", "markdown", "latex", "csv", "json"]


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", printable(text))


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = field(default_factory=list)
    best: Collection[tuple[int, int]] = ()
    """The row and column of the best figures, which LaTeX sets in bold."""

    def terminal(self) -> str:
        rows = [list(map(printable, row)) for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([f"{printable(self.title)}:", *lines, *map(printable, self.notes)])

    def markdown(self) -> str:
        rows = [f"| {' | '.join(map(_markdown, row))} |" for row in (self.header, *self.rows)]
        rows.insert(1, "|" + "---|" * len(self.header))
        return "\n\n".join([f"{_markdown(self.title)}:", "\n".join(rows), *map(_markdown, self.notes)])

    def csv(self) -> str:
        return "\n".join(map(csv_line, (self.header, *self.rows)))

    def latex(self) -> str:
        notes = [*self.notes, *["The best of each column is in bold."] * bool(self.best)]
        return latex_table(" ".join([f"{self.title}.", *notes]), self.header, self.rows, self.best)


def with_interval(mean: float, ci95: float | None, sign: str = "") -> str:
    return f"{mean:{sign}.2f}" + ("" if ci95 is None else f" ± {ci95:.2f}")


def csv_line(values: Iterable[object]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    cells = [f"'{v}" if isinstance(v, str) and re.match(r"\s*[=+\-@]|[\t\r]", v) else v for v in values]
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def as_csv(records: Sequence[Mapping[str, object]]) -> str:
    names = list(dict.fromkeys(name for record in records for name in record))
    return "\n".join([csv_line(names), *(csv_line(map(record.get, names)) for record in records)])
