"""Labels, which come back as they were given."""

import math
from numbers import Integral, Real

import numpy as np
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.data.names import clean

Label = str | int | float
"""An int may be a bool."""


def as_label(given: object) -> Label:
    """Text and numbers stay what they are. Any other object becomes its text, since a file cannot hold it."""
    if isinstance(given, Tensor | np.ndarray | np.number | np.bool):
        given = given.tolist()
    if isinstance(given, list):
        raise UserError(f"A label must be one name or number, not {given}.")
    if isinstance(given, bool):
        return given
    if isinstance(given, Integral):
        return int(given)
    if isinstance(given, Real) and math.isfinite(given):
        return float(given)
    # pandas has marks of its own for what is missing.
    is_missing = not isinstance(given, str) and (isinstance(given, Real) or str(given) in ("None", "<NA>", "NaT"))
    if is_missing or not str(given).strip():
        raise UserError(f"{given!r} is no label. Give that image its class, or leave it out.")
    return clean(str(given))


def spelling(label: Label) -> str:
    """Two labels that share it cannot be different classes."""
    return str(label).casefold().strip()


def label_order(label: Label) -> tuple[bool, Label]:
    """Numbers by their value, and then names."""
    return isinstance(label, str), label
