"""A search over the head of a finished run, which trains nothing and embeds once."""

from dataclasses import dataclass, replace
from typing import Literal

from fsldist.common.errors import UserError
from fsldist.common.settings import checked
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.search.space import Values
from fsldist.training.config import Count, Positive


@dataclass(frozen=True)
class _Searchable:
    head: Literal["logistic", "watf", "dn4"] | None = None
    c: Positive | None = None
    k: Count | None = None
    inductive: bool | None = None


def head_for(values: Values, own: HeadChoice) -> HeadChoice:
    """The run's own head with these values. Where they name no head, one that they apply to."""
    given = checked(_Searchable, values, "With --run, the search space")
    if given.c and given.k and not given.head:
        raise UserError("No head has both c and k. Search one of them, or add `head` to the space.")
    implied = "logistic" if given.c else own.name if own.uses_descriptors else "watf"
    transductive = own.transductive if given.inductive is None else not given.inductive
    return replace(own, name=given.head or implied, c=given.c or own.c, k=given.k or own.k, transductive=transductive)


def evaluate_options(head: HeadChoice) -> str:
    """What makes `evaluate` use this head."""
    options = f"--k {head.k}" if head.uses_descriptors else f"--c {head.c}"
    return f"--head {head.name} {options}" + " --inductive" * (head.name == "watf" and not head.transductive)
