"""LaTeX for a paper: a booktabs table with its numbers aligned. A user's text stays text."""

import re
from collections.abc import Collection, Sequence

from fsldist.common.text import printable

_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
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
_NUMBER = re.compile(r"(?P<sign>[-+]?)(?P<value>\d[\d,]*(\.\d+)?%?)( ± (?P<interval>\d+\.\d+))?")


def escaped(text: str) -> str:
    return printable(text).translate(str.maketrans(_ESCAPES))


def latex_table(
    caption: str, header: Sequence[str], rows: Sequence[Sequence[str]], bold: Collection[tuple[int, int]]
) -> str:
    """bold: the row and column of each number to stress."""
    alignments, columns = "", []
    for number in range(len(header)):
        cells = [row[number] for row in rows]
        # The first column names the rows, even where the names are numbers.
        is_numeric = number > 0 and any(cells) and all(_NUMBER.fullmatch(cell) for cell in cells if cell)
        alignments += "r" if is_numeric else "l"
        stressed = {row for row, column in bold if column == number}
        columns.append(_numbers(cells, stressed) if is_numeric else list(map(escaped, cells)))
    top, *lines = (" & ".join(row) + r" \\" for row in (map(escaped, header), *zip(*columns, strict=True)))
    tabular = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", top, r"\midrule", *lines, r"\bottomrule"]
    start = [r"% Needs \usepackage{booktabs}.", r"\begin{table}", r"\centering", rf"\caption{{{escaped(caption)}}}"]
    return "\n".join([*start, *tabular, r"\end{tabular}", r"\end{table}"])


def _numbers(cells: Sequence[str], bold: Collection[int]) -> list[str]:
    """Set flush right, their points are in line, since the intervals are padded to one width."""
    matches = [_NUMBER.fullmatch(cell) for cell in cells]
    widest = max(len(match["interval"] or "") for match in matches if match)

    def typeset(row: int, match: re.Match[str]) -> str:
        value, interval = escaped(match["value"]), match["interval"] or ""
        if row in bold:  # The series b has the width of plain digits, unlike \textbf.
            value = rf"{{\fontseries{{b}}\selectfont {value}}}"
        padding = rf"\phantom{{{'0' * (widest - len(interval))}}}" if interval and len(interval) < widest else ""
        return (
            (f"${match['sign']}$" if match["sign"] else "")
            + value
            + (rf" $\pm$ {padding}{interval}" if interval else "")
        )

    return [typeset(row, match) if match else "" for row, match in enumerate(matches)]
