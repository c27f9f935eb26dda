"""The shipped recipes, and recipes from TOML files."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from fsldist.common.errors import UserError, unknown
from fsldist.common.settings import checked, read_toml
from fsldist.runs.run import Record
from fsldist.training.config import MetatrainRecipe, PretrainRecipe, Recipe

_WATF_PAPER = MetatrainRecipe(
    backbone="conv4",
    optimizer="adam",
    lr=1e-3,
    weight_decay=0,
    drops=(1 / 3, 2 / 3),
    drop_factor=0.5,
    validations=30,
    test_episodes=600,
)
_WATF_CPU = replace(
    _WATF_PAPER,
    episodes=12_000,
    groups_per_step=2,
    temperature=0.01,
    lr=3e-3,
    schedule="cosine",
    warmup=0.03,
    validations=4,
)

SHIPPED: dict[str, dict[str, Recipe]] = {
    "pretrain": {
        "paper": PretrainRecipe(),
        "fast": PretrainRecipe(
            epochs=60,
            batch_size=128,
            optimizer="muon",
            lr=0.01,
            weight_decay=0.05,
            schedule="cosine",
            warmup=0.05,
            crops=6,
            validations=8,
            validate_untrained=False,
        ),
        "cpu": PretrainRecipe(
            width=0.25, epochs=5, groups_per_step=2, lr=0.05, schedule="cosine", warmup=0.03, validations=4
        ),
        "demo": PretrainRecipe(
            width=0.25,
            epochs=2,
            batch_size=16,
            groups_per_step=2,
            lr=0.05,
            schedule="cosine",
            warmup=0.05,
            validations=3,
            val_episodes=300,
            test_episodes=600,
        ),
    },
    "metatrain": {
        "paper": _WATF_PAPER,
        "fast": replace(
            _WATF_CPU, episodes=50_000, groups_per_step=None, optimizer="muon", warmup=0.05, validations=10
        ),
        "cpu": _WATF_CPU,
        "finetune": replace(
            _WATF_CPU, episodes=2000, groups_per_step=None, lr=2e-5, temperature=0.05, val_episodes=300
        ),
        "demo": replace(_WATF_CPU, episodes=600, validations=3, val_episodes=300),
    },
}


def load_recipe(command: str, name_or_file: str) -> Recipe:
    """A shipped recipe, or a TOML file of fields that changes the one named by its `base` (else `paper`)."""
    shipped = SHIPPED[command]
    if name_or_file in shipped:
        return shipped[name_or_file]
    path = Path(name_or_file)
    if not path.is_file():
        raise UserError(f"{path} does not exist.") if path.suffix else unknown("recipe", name_or_file, shipped)
    if not (fields := read_toml(path)):
        raise UserError(f"{path} sets nothing.")
    base = str(fields.pop("base", "paper"))
    if base not in shipped:
        raise UserError(f"{path}: {unknown('base recipe', base, shipped)}")
    return changed_recipe(shipped[base], fields, path)


def changed_recipe(base: Recipe, fields: Mapping[str, Any], source: object) -> Recipe:
    # TOML has no null.
    fields = {key: None if value in ("none", "None") else value for key, value in fields.items()}
    recipe = checked(type(base), {**asdict(base), **fields}, source)
    refuse_idle(recipe, [key for key in fields if getattr(recipe, key) != getattr(base, key)])
    return recipe


def refuse_idle(recipe: Recipe, given: Iterable[str]) -> None:
    """A setting that would change nothing is a mistake, not something to pass over."""
    idle = recipe.without_effect()
    for name in given:
        if name in idle:
            raise UserError(f"The setting {name} would have no effect, since {idle[name]}.")


def stored_recipe(record: Record, requested: bool = False) -> Recipe:
    kind = type(SHIPPED[record.command]["paper"])
    return checked(kind, record.requested if requested else record.recipe, "run.json")
