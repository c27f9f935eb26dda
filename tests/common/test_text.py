from hypothesis import given
from hypothesis import strategies as st

from fsldist.common.errors import UserError, listing
from fsldist.common.messages import say, show
from fsldist.common.tables import Table
from fsldist.common.text import without_controls

NAME = "a\x1b]0;title\x07\x9b2J\rb"
SPELT = r"a\x1b]0;title\x07\x9b2J\rb"


def test_a_terminals_codes_stay_text_wherever_a_name_is_printed(capsys):
    say(NAME)
    show(NAME)
    table = Table("title", ["name"], [[NAME]])
    for text in (*capsys.readouterr(), str(UserError(NAME)), listing([NAME]), table.terminal()):
        assert SPELT in text


def test_a_listed_name_cannot_forge_a_line():
    assert listing(["a\nerror: b"]) == "\n  a\\nerror: b"


@given(st.text(st.characters(categories=["L", "M", "N", "P", "S", "Zs"], include_characters="\n\t")))
def test_ordinary_text_in_any_script_is_unchanged(text):
    assert without_controls(text) == text
