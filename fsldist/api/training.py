"""Training one run."""

from dataclasses import asdict, fields, replace
from typing import TYPE_CHECKING, Any

from fsldist.api.arguments import plain
from fsldist.data.locate import locate
from fsldist.data.scored import final_episodes, val_episodes
from fsldist.settings.checking import checked
from fsldist.settings.options import Callback, MetatrainOptions, Name, Place, PretrainOptions, TrainingOptions
from fsldist.settings.recipe import TIMM
from fsldist.settings.shipped import SHIPPED, default_recipe

if TYPE_CHECKING:
    from fsldist.api.runs import Run


def pretrain(
    *,
    data: Place | None = None,
    recipe: Place | None = None,
    out: Place | None = None,
    method: Name | None = None,
    workers: int | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> "Run":
    """Pretrains, chooses the best checkpoint on val, and tests that once. The same call continues a run.

    settings: the command's other options, the recipe's fields, and the method's and the head's settings.
    callback: gets a step, and the values logged at it by their TensorBoard tags.
    """
    given = {"data": data, "recipe": recipe, "out": out, "method": method, "workers": workers} | settings
    return _train("pretrain", PretrainOptions, given, callback)


def metatrain(
    *,
    data: Place | None = None,
    recipe: Place | None = None,
    out: Place | None = None,
    init: Place | None = None,
    head: Name | None = None,
    method: Name | None = None,
    workers: int | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> "Run":
    """As `pretrain`, on episodes and through a head. init: a run to start from."""
    given = {"data": data, "recipe": recipe, "out": out, "init": init, "head": head, "method": method}
    # The other recipes' learning rates would wipe out what a pretrained backbone knows.
    if not recipe and str(settings.get("backbone")).startswith(TIMM):
        given["recipe"] = "finetune"
    return _train("metatrain", MetatrainOptions, given | {"workers": workers} | settings, callback)


def _train(command: str, kind: type[TrainingOptions], given: dict[str, Any], callback: Callback | None) -> "Run":
    names = {field.name for field in fields(kind)}
    options = checked(kind, plain(kind, {name: value for name, value in given.items() if name in names}), command)
    unset = [name for name in ("method", "head") if given.get(name) is None]
    recipe_kind = type(SHIPPED[command]["paper"])
    settings = plain(recipe_kind, {name: value for name, value in given.items() if name not in (*names, *unset)})
    if options.extend:
        from fsldist.api.launching import extend

        return extend(command, options, settings, callback)
    options = replace(options, recipe=options.recipe or default_recipe(options.data))
    data = locate(str(options.data or "demo"))

    # Torch takes seconds to import. With a shipped recipe and its own method, most mistakes can be answered before.
    if (base := SHIPPED[command].get(str(options.recipe))) and "method" not in settings:
        recipe = checked(
            recipe_kind, {name: settings.get(name, value) for name, value in asdict(base).items()}, command
        )
        val_episodes(recipe, data)
        final_episodes(recipe, data)
    from fsldist.api.launching import launch

    return launch(command, options, settings, data, callback)
