"""One function for each command, with its options as keywords. They return runs and rows, and raise `UserError`."""

import importlib
from typing import TYPE_CHECKING, Any

from fsldist.common.errors import UserError

if TYPE_CHECKING:
    from fsldist.api.classifying import export, fit, photos, predict, score
    from fsldist.api.listing import catalogue
    from fsldist.api.managing import delete_runs, list_runs
    from fsldist.api.preparing import cache, prepare
    from fsldist.api.runs import Run, convert, episodes, features, join, open_run
    from fsldist.api.scoring import compare, evaluate, report, table
    from fsldist.api.searching import study, tune
    from fsldist.api.training import metatrain, pretrain

__all__ = [
    "Run", "UserError", "cache", "catalogue", "compare", "convert", "delete_runs", "episodes", "evaluate", "export",
    "features", "fit", "join", "list_runs", "metatrain", "open_run", "photos", "predict", "prepare", "pretrain",
    "report", "score", "study", "table", "tune",
]  # fmt: skip

_MODULES = {
    "classifying": ("export", "fit", "photos", "predict", "score"),
    "listing": ("catalogue",),
    "managing": ("delete_runs", "list_runs"),
    "preparing": ("cache", "prepare"),
    "runs": ("Run", "convert", "episodes", "features", "join", "open_run"),
    "scoring": ("compare", "evaluate", "report", "table"),
    "searching": ("study", "tune"),
    "training": ("metatrain", "pretrain"),
}


def __getattr__(name: str) -> Any:
    """The commands' one late import: each pays only for what it uses, and only once its options are parsed."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
