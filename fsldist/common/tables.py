"""Tables for a terminal, Markdown, LaTeX and spreadsheets. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fsldist.common.text import printable

Format = Literal["terminal", "markdown", "latex", "csv", "json"]

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # These two would be read as part of the line break before them.
    "*": "{*}",
    "±": r"$\pm$",
    "λ": r"$\lambda$",
    "→": r"$\rightarrow$",
}


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = field(default_factory=list)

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
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        caption = _latex(" ".join([f"{self.title}.", *self.notes]))
        tabular = [rf"\begin{{tabular}}{{{'l' * len(self.header)}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
        return "\n".join(
            [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", *tabular, r"\end{tabular}", r"\end{table}"]
        )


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
