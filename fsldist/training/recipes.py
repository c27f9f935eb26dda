"""The shipped recipes, and recipes from TOML files."""

from dataclasses import asdict
from pathlib import Path

from fsldist.common.errors import UserError, unknown
from fsldist.common.settings import checked, read_toml
from fsldist.runs.run import Record
from fsldist.training.config import PretrainRecipe, Recipe

SHIPPED: dict[str, dict[str, Recipe]] = {
    "pretrain": {
        "paper": PretrainRecipe(),
        "cpu": PretrainRecipe(
            width=0.25, epochs=5, groups_per_step=2, lr=0.05, schedule="cosine", warmup=0.03, validations=4
        ),
        "demo": PretrainRecipe(
            width=0.25,
            steps=250,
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
}


def load_recipe(command: str, name_or_file: str) -> Recipe:
    """A shipped recipe, or a TOML file of fields that changes the one named by its `base` (else `paper`)."""
    shipped = SHIPPED[command]
    if name_or_file in shipped:
        return shipped[name_or_file]
    path = Path(name_or_file)
    if not path.is_file():
        raise (
            UserError(f"The recipe {path} does not exist.")
            if path.suffix
            else unknown("recipe", name_or_file, shipped)
        )
    fields = read_toml(path)
    base = str(fields.pop("base", "paper"))
    if base not in shipped:
        raise UserError(f"{path}: {unknown('base recipe', base, shipped)}")
    # TOML has no null.
    fields = {key: None if value in ("none", "None") else value for key, value in fields.items()}
    return checked(type(shipped[base]), {**asdict(shipped[base]), **fields}, path)


def stored_recipe(record: Record, requested: bool = False) -> Recipe:
    kind = type(SHIPPED[record.command]["paper"])
    return checked(kind, record.requested if requested else record.recipe, "run.json")
