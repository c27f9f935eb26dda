import csv
import io

from hypothesis import example, given
from hypothesis import strategies as st

from fsldist.common.tables import Table, as_csv


def test_markup_stays_text():
    table = Table("50% of $x", ["class"], [["<b>=1+1"], ["[a]|\\input{b}_\n\x1b"]])
    assert "\\textless{}b\\textgreater{}=1+1 \\\\" in table.latex()
    assert r"{[}a]\textbar{}\textbackslash{}input\{b\}\_\textbackslash{}n" in table.latex()
    assert r"\caption{50\% of \$x.}" in table.latex()
    assert r"| \<b\>=1+1 |" in table.markdown()
    assert r"| \[a\]\|\\input{b}\_\\n\\x1b |" in table.markdown()
    assert table.terminal().splitlines()[2:] == ["<b>=1+1", "[a]|\\input{b}_\\n\\x1b"]


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")))
@example(" =1+1")
@example('-2,"\r\n@x')
def test_a_csv_cell_comes_back_whole_and_is_never_a_formula(text):
    _, (cell, number) = csv.reader(io.StringIO(as_csv([{"name": text, "difference": -0.5}]), newline=""))
    assert cell in (text, f"'{text}")
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert number == "-0.5"


def test_latex_aligns_numbers_and_sets_the_best_in_bold():
    rows = [["1", "9.50 ± 10.25", ""], ["2", "59.13 ± 0.50", "-0.46"]]
    lines = Table("t", ["k", "1-shot", "difference"], rows, best={(1, 1)}).latex().splitlines()
    assert lines[4:-2] == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"k & 1-shot & difference \\",
        r"\midrule",
        r"1 & 9.50 $\pm$ 10.25 &  \\",
        r"2 & {\fontseries{b}\selectfont 59.13} $\pm$ \phantom{0}0.50 & $-$0.46 \\",
        r"\bottomrule",
    ]
