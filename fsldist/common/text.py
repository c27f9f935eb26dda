"""Users' names in what a terminal shows. They stay text, whatever they hold."""

import re

# Control codes apart from tab and line feed, and the marks that reverse the direction of writing.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """One line, with line breaks and a terminal's control codes spelt out."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def without_controls(text: str) -> str:
    """Any number of lines, with a terminal's control codes spelt out."""
    return _CONTROLS.sub(lambda control: repr(control[0])[1:-1], text)
