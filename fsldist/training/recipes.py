"""From a recipe's name and a user's changes to the recipe that is trained, and from that to its method."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from fsldist.common.errors import UserError, unknown
from fsldist.common.plugins import Registry
from fsldist.data.protocols import ALL_WAY_EPISODES
from fsldist.evaluation.head_choice import HEADS, HeadChoice
from fsldist.methods import Method
from fsldist.models.architecture import SHIPPED_BACKBONES, Architecture
from fsldist.settings.arguments import checked_settings, choice_text, defaults_of, parse_choice, setting_named
from fsldist.settings.checking import checked, read_toml
from fsldist.settings.recipe import DECIDED_BY_PROTOCOL, HEAD_OPTIONS, LENGTH_FIELDS, Recipe
from fsldist.settings.shipped import SHIPPED

METHODS = Registry("method", Method, "fsldist.methods", ("episodic", "fusion"))


def method_of(recipe: Recipe) -> type[Method]:
    return METHODS[parse_choice(recipe.method)[0]].kind


def architectures_of(recipe: Recipe, size: int) -> dict[str, Architecture]:
    return method_of(recipe).architectures(recipe, size)


def load_recipe(command: str, name_or_file: str) -> Recipe:
    """A shipped recipe, or a TOML file of settings that changes the one named by its `base` (else `paper`)."""
    shipped = SHIPPED[command]
    if name_or_file in shipped:
        return shipped[name_or_file]
    path = Path(name_or_file)
    if not path.is_file():
        raise UserError(f"{path} does not exist.") if path.suffix else unknown("recipe", name_or_file, shipped)
    if not (settings := read_toml(path)):
        raise UserError(f"{path} sets nothing.")
    base = str(settings.pop("base", "paper"))
    if base not in shipped:
        raise UserError(f"{path}: {unknown('base recipe', base, shipped)}")
    return changed_recipe(shipped[base], settings, path)


def changed_recipe(base: Recipe, settings: Mapping[str, Any], source: object, strict: bool = False) -> Recipe:
    """settings: fields of the recipe, and settings of its method and head. Where a name is ambiguous, the field is
    meant, and `method.NAME` or `head.NAME` are the others.

    A setting that would change nothing is refused: if `strict`, even one that only repeats the base.
    """
    given = {key: None if value in ("none", "None") else value for key, value in settings.items()}  # TOML has no null.
    method, method_settings = _chosen(base.method, given.pop("method", None))
    if method not in METHODS.names() and method in HEADS.names():
        raise UserError(f"{method} is a head. To train through it: fsldist metatrain --head {method}")
    kind = METHODS[method].kind
    if kind.recipe_kind is not type(base):
        raise UserError(f"The method {method} is for `{kind.recipe_kind.command}`, not `{base.command}`.")
    is_new = method != parse_choice(base.method)[0]
    changes = (kind.recipe_changes if is_new else {}) | given
    if any(given.get(name) for name in LENGTH_FIELDS):  # A length that is given replaces the recipe's.
        changes = {"minutes": None} | ({"steps": None} if given.get("minutes") else {}) | changes
    if given.get("protocol") == "all-way":
        changes = {
            name: min(getattr(base, name), ALL_WAY_EPISODES) for name in ("val_episodes", "test_episodes")
        } | changes
    head_text = changes.pop("head", None)
    head = HeadChoice(_chosen(base.head, head_text)[0])

    names, head_settings = [field.name for field in fields(base)], dict[str, Any]()
    for key in [key for key in changes if key not in names]:
        owner, name = _owner_of(key, kind, head, names, source)
        (method_settings if owner == "method" else head_settings)[name] = changes.pop(key)
    method_settings = checked_settings(kind, method_settings, f"the {method} method")
    unusual = {name: value for name, value in method_settings.items() if value != defaults_of(kind)[name]}
    if head.name != parse_choice(base.head)[0]:
        base = _with_new_head(base, head)
        if base.trained_head and changes.get("backbone", base.backbone) in SHIPPED_BACKBONES:
            changes = dict(head.kind.recipe_changes) | changes
    recipe = checked(type(base), asdict(base) | changes | {"method": choice_text(method, unusual)}, source)
    recipe = HeadChoice.of(recipe).changed(head_text, **head_settings).in_recipe(recipe)

    for name, reason in without_effect(recipe).items():
        if name in given and (strict or getattr(recipe, name) != getattr(base, name)):
            raise UserError(f"The setting {name} would have no effect, since {reason}.")
    return recipe


def _chosen(before: str, text: object) -> tuple[str, dict[str, Any]]:
    """A name and its settings. Those from before hold as long as the name does."""
    if not isinstance(text, str | None):
        raise UserError(f'A method or head is named by text, such as "NAME,setting=1", not by {text!r}.')
    (old_name, old_settings), (name, settings) = parse_choice(before), parse_choice(text or "")
    return (old_name, old_settings | settings) if name in ("", old_name) else (name, settings)


def _owner_of(key: str, method: type[Method], head: HeadChoice, names: list[str], source: object) -> tuple[str, str]:
    owner, _, name = key.rpartition(".")
    if owner in ("method", "head"):
        return owner, name
    takers = {"method": setting_named(key, method), "head": head.takes(key)}
    if all(takers.values()):
        raise UserError(f'{source}: the method and the head both have {key}. Write "method.{key}" or "head.{key}".')
    if not any(takers.values()):
        raise UserError(f"{source}: {unknown('setting', key, [*names, *defaults_of(method), *defaults_of(head.kind)])}")
    return "method" if takers["method"] else "head", key


def _with_new_head(recipe: Recipe, head: HeadChoice) -> Recipe:
    """The recipe's k or temperature was chosen for its usual head. A head with another default keeps its own."""
    with_its_defaults, usual = head.changed(**head.resolved).in_recipe(recipe), type(recipe)()
    options = [name for name in HEAD_OPTIONS if hasattr(recipe, name) and head.takes(name)]
    own = [name for name in options if getattr(with_its_defaults, name) != getattr(usual, name)]
    if not head.takes_pooled_features:
        own += [name for name in options if name in ("centre", "crops")]
    left_to_the_head = head.in_recipe(recipe)
    return replace(recipe, head=head.name, **{name: getattr(left_to_the_head, name) for name in own})


def without_effect(recipe: Recipe) -> dict[str, str]:
    """The fields that other fields make idle, each with the reason."""
    head, idle = HeadChoice.of(recipe), method_of(recipe).without_effect(recipe)
    idle |= {name: f"the head is {head.name}" for name in HEAD_OPTIONS if not head.takes(name)}
    if recipe.steps:
        idle |= dict.fromkeys(["epochs", "episodes", "minutes"], "steps sets the length")
    elif recipe.minutes:
        idle |= dict.fromkeys(["epochs", "episodes"], "minutes sets the length")
    idle |= dict.fromkeys(Architecture(recipe.backbone).unread_fields(), f"the backbone is {recipe.backbone}")
    for decided in DECIDED_BY_PROTOCOL.get(recipe.protocol, ()):
        of_training = [decided] if recipe.trained_head else []
        names = {decided, f"val_{decided}", f"test_{decided}"}.difference(of_training)
        idle |= dict.fromkeys(sorted(names), f"the protocol is {recipe.protocol}")
    if recipe.pooling != "bdc":
        idle.setdefault("bdc_channels", f"the pooling is {recipe.pooling}")
    if not recipe.validations:
        idle["averaging"] = "only validation keeps the averaged weights"
    if recipe.schedule != "step":
        idle |= dict.fromkeys(["drops", "drop_factor"], f"the schedule is {recipe.schedule}")
    return {name: reason for name, reason in idle.items() if hasattr(recipe, name)}
