"""A study's file: the rows of one of the papers' tables, each a change to a recipe and a way to score it."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from annotated_types import MinLen
from pydantic import ConfigDict, with_config

from fsldist.common.bounds import Counts, Positive
from fsldist.common.errors import UserError, unknown
from fsldist.common.settings import checked, named_file, read_toml
from fsldist.common.storage import shipped
from fsldist.training.config import MetatrainRecipe, Recipe
from fsldist.training.recipes import changed_recipe


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Line:
    name: str
    train: dict[str, Any] = field(default_factory=dict)
    """Fields of the recipe."""
    scale: dict[str, Positive] = field(default_factory=dict)
    """Factors for fields of the recipe."""
    network: str = "both"
    head: str | None = None
    """As `evaluate --head`. None: the run's own."""
    against: str | None = None
    reported: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The paper's 1-shot and 5-shot accuracy, by benchmark."""

    def recipe(self, base: Recipe, shots: int, seed: int) -> Recipe:
        """The study scores its runs itself. An episodic one is trained at the shots that it is scored at."""
        source = f"The row {self.name!r}"
        recipe = changed_recipe(base, self.train, source)
        for name in self.scale:
            if not isinstance(getattr(recipe, name, None), float):
                raise UserError(f"{source} scales {name}, which is no fractional field of the recipe.")
        recipe = changed_recipe(recipe, {name: getattr(recipe, name) * by for name, by in self.scale.items()}, source)
        recipe = replace(recipe, seed=seed, test_episodes=0)
        return replace(recipe, shots=shots) if isinstance(recipe, MetatrainRecipe) else recipe


@dataclass(frozen=True)
class Study:
    title: str
    row: Annotated[list[Line], MinLen(1)]
    command: Literal["pretrain", "metatrain"] = "pretrain"
    shots: Counts = (1, 5)
    split: Literal["val", "test"] = "test"
    test_data: str | None = None
    """What is scored, where that is not what is trained on."""
    costs: bool = False
    """Also count each row's parameters, and time it."""


def load_study(name_or_file: str) -> Study:
    path = named_file("study", name_or_file, shipped("tune") / "studies")
    study = checked(Study, read_toml(path), path)
    names = [line.name for line in study.row]
    for line in study.row:
        if names.count(line.name) > 1:
            raise UserError(f"{path} has two rows named {line.name!r}.")
        if line.against and line.against not in names:
            raise UserError(f"{path}: {unknown('row', line.against, names)}")
    return study
