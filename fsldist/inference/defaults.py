"""The backbone and head of a classifier. The defaults were chosen by measurement: see docs/accuracy.md."""

from dataclasses import replace

from fsldist.common.errors import UserError
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.training.config import MetatrainRecipe
from fsldist.training.trained import Trained

DEFAULT_MODEL = "timm:vit_small_patch14_dinov2.lvd142m"
DEFAULT_HEAD = "simpleshot"
C = 100.0
"""For logistic regression. At the usual 1, it answers with whichever class has the most photos."""


def choose_head(trained: Trained, text: str | None) -> HeadChoice:
    """An episodic run keeps the head that it was trained through. No query may sway another's answer."""
    is_episodic = isinstance(trained.recipe, MetatrainRecipe)
    own = trained.recipe.head_choice if is_episodic else HeadChoice().changed(DEFAULT_HEAD)
    head = replace(own, c=C, transductive=False).changed(text)
    if head.centre or head.crops > 1 or head.support_copies:
        raise UserError("A classifier has no centring, crops or augmented copies. They are for `evaluate`.")
    if head.build().transductive:
        raise UserError(f"The {head.name} head is transductive: an image's answer would depend on the others sent.")
    return head
