"""python -m docs.write_reference: writes reference.md from the docstrings."""

import ast
import dataclasses
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fsldist import Classifier, api
from fsldist.inference.finetuning import Finetuning
from fsldist.inference.prediction import Prediction
from fsldist.inference.review import Review
from fsldist.inference.score import Score
from fsldist.settings import options
from fsldist.settings.recipe import MetatrainRecipe, PretrainRecipe

PAGE = Path(__file__).with_name("reference.md")
START = """# API reference

This page is made from the docstrings. [Python](api.md) and [Classifier](classifier.md#in-python) show how the parts
go together. A function's options are also its command's: `skip_fitted=True` is `--skip-fitted`."""
OPTIONS_OF_TRAINING = {"pretrain": options.PretrainOptions, "metatrain": options.MetatrainOptions}


def _field_texts(kind: type) -> dict[str, str]:
    """The string that follows each field in the source."""
    texts = {}
    for base in filter(dataclasses.is_dataclass, reversed(kind.__mro__)):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body  # type: ignore[arg-type]
        for field, after in itertools.pairwise(definition.body):  # type: ignore[attr-defined]
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                texts[ast.unparse(field.target)] = " ".join(ast.literal_eval(after.value).split())
    return texts


def _fields(kind: Any, title: str = "option") -> str:
    texts, lines = _field_texts(kind), [f"| {title} | default | |", "|---|---|---|"]
    for field in sorted(dataclasses.fields(kind), key=lambda field: field.kw_only is True):
        default = "" if field.default is dataclasses.MISSING else f"`{field.default!r}`"
        lines.append(f"| `{field.name}` | {default} | {texts.get(field.name, '').replace('|', '&#124;')} |")
    return "\n".join(lines)


def _signature(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    call = f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"
    return f"```python\n{textwrap.fill(call, 100, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def _function(name: str) -> Iterator[str]:
    function = getattr(api, name)
    yield f"### `{name}`"
    if wrapped := getattr(function, "__wrapped__", None):  # It takes the fields of one dataclass.
        yield from (
            inspect.getdoc(function) or "",
            _fields(inspect.signature(wrapped).parameters["options"].annotation),
        )
        return
    yield from (_signature(name, function), inspect.getdoc(function) or "")
    if name in OPTIONS_OF_TRAINING:
        yield _fields(OPTIONS_OF_TRAINING[name])


def _class(kind: type) -> Iterator[str]:
    yield from (f"## `{kind.__name__}`", inspect.getdoc(kind) or "")
    for name, member in sorted(vars(kind).items()):
        if not name.startswith("_") and isinstance(member, property):
            yield from (f"### `{kind.__name__}.{name}`", inspect.getdoc(member) or "")
        elif not name.startswith("_") and callable(method := getattr(kind, name)):
            yield from (f"### `{kind.__name__}.{name}`", _signature(name, method), inspect.getdoc(method) or "")


def page() -> str:
    parts = [START, "## `fsldist.api`"]
    for name in filter(str.islower, api.__all__):
        parts += _function(name)
    parts += [*_class(api.Run), *_class(Classifier), "## What a classifier returns"]
    for kind in (Prediction, Score, Review, Finetuning):
        parts += [f"### `{kind.__name__}`", _fields(kind, "field")]
    parts.append("## Recipes")
    for recipe in (PretrainRecipe, MetatrainRecipe):
        parts += [f"### The fields of `{recipe.command}`", _fields(recipe, "field")]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
