"""A search over the head of a finished run, which trains nothing and embeds once."""

from dataclasses import replace

from fsldist.common.errors import UserError
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.search.space import Values
from fsldist.training.config import Recipe


def head_for(values: Values, own: HeadChoice) -> HeadChoice:
    """The run's own head with these values. Where they name no head, one that they apply to."""
    if {"c", "k"} <= set(values) and "head" not in values:
        raise UserError("No head has both c and k. Search one of them, or add `head` to the space.")
    wants_nearest = {"k", "inductive"} & set(values) and not own.takes("k")
    head = own.changed(str(values.get("head", "logistic" if "c" in values else "watf" if wants_nearest else "")))
    # A grid of several heads has settings that only some of them take.
    idle = ["head", *(name for name in ("c", "k", "inductive") if not head.takes(name))]
    return head.changed(**{name: value for name, value in values.items() if name not in idle})


def recipe_with(recipe: Recipe, head: HeadChoice) -> Recipe | None:
    """The recipe with this head, if it can have it."""
    settings: Values = {"head": head.name, "inductive": not head.transductive} | vars(head)
    changed = replace(recipe, **{name: value for name, value in settings.items() if hasattr(recipe, name)})
    can_train = head.is_trainable or not hasattr(recipe, "head")
    return changed if changed.head_choice == head and can_train else None
