"""What there is to choose from, read from the code."""

import inspect
import sys
from typing import Any

from fsldist.api.arguments import taking
from fsldist.common.errors import unknown
from fsldist.evaluation.head_choice import HEADS, HeadChoice
from fsldist.models.bdc import BDC
from fsldist.settings.arguments import as_plain, defaults_of
from fsldist.settings.options import CatalogueOptions
from fsldist.settings.recipe import FUSION_FIELDS, PretrainRecipe
from fsldist.training.recipes import METHODS


@taking(CatalogueOptions)
def catalogue(options: CatalogueOptions) -> list[dict[str, Any]]:
    """A row for each method, head and pooling: its `name`, `kind`, `use`, default `settings`, `paper` and `link`."""
    rows = [*map(_method, METHODS.names()), *map(_head, HEADS.names())]
    rows.append(_row("bdc", "pooling", BDC, "pretrain, metatrain", {"bdc_channels": PretrainRecipe.bdc_channels}))
    if options.name and options.name not in (names := [row["name"] for row in rows]):
        raise unknown("method or head", options.name, dict.fromkeys(names))
    return [row for row in rows if options.name in (None, row["name"])]


def _method(name: str) -> dict[str, Any]:
    kind = METHODS[name].kind
    in_the_recipe = {field: getattr(PretrainRecipe, field) for field in FUSION_FIELDS} if name == "fusion" else {}
    use = kind.recipe_kind.command + (" with --teacher" if kind.needs_teacher else "")
    return _row(name, "method", kind, use, in_the_recipe | defaults_of(kind))


def _head(name: str) -> dict[str, Any]:
    head = HeadChoice(name)
    remarks = {
        "trains": head.kind.trainable,
        "at test": not head.kind.trainable,
        "on maps": head.kind.uses_descriptors,
        "on images": head.uses_images,
        "centred": head.kind.centred,
        "transductive": head.resolved.get("transductive", head.kind.transductive),
    }
    use = ", ".join(remark for remark, holds in remarks.items() if holds)
    return _row(name, "head", head.kind, use, defaults_of(head.kind))


def _row(name: str, what: str, kind: type, use: str, settings: dict[str, Any]) -> dict[str, Any]:
    # Of the class itself: a new method that derives from one of ours does not have its paper.
    paper, link = vars(kind).get("paper") or ("", "")
    summary = (sys.modules[kind.__module__].__doc__ or "").strip().partition("\n")[0]
    row = {"name": name, "kind": what, "use": use, "settings": as_plain(settings), "paper": paper, "link": link}
    return row | {"summary": summary, "description": inspect.cleandoc(kind.__doc__ or "")}
