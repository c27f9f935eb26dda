"""A study's file: the rows of one of the papers' tables, each a change to a recipe and a way to score it."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from annotated_types import MinLen
from pydantic import ConfigDict, with_config

from fsldist.common.errors import UserError, unknown
from fsldist.common.storage import shipped
from fsldist.settings.bounds import Counts, Positive
from fsldist.settings.checking import checked, named_file, read_toml
from fsldist.settings.recipe import ProtocolName, Recipe
from fsldist.training.recipes import changed_recipe


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class StudyRow:
    name: str
    train: dict[str, Any] = field(default_factory=dict)
    """Settings of the recipe."""
    pretrain: dict[str, Any] | None = None
    """The settings of a pretraining run that the row starts from or, in a study of `pretrain`, is taught by."""
    metatrain: bool = True
    """If false, that pretraining run is scored as it is."""
    init_network: str | None = None
    """The network of the pretraining run that episodic training starts from. None: local."""
    scale: dict[str, Positive] = field(default_factory=dict)
    """Factors for fields of the recipe."""
    network: str = "both"
    head: str | None = None
    """As `evaluate --head`. None: the run's own."""
    against: str | None = None
    reported: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The paper's 1-shot and 5-shot accuracy, by benchmark."""

    def recipe(self, base: Recipe, seed: int) -> Recipe:
        """seed: counted from the recipe's own. The study scores its runs itself."""
        source = f"The row {self.name!r}"
        recipe = changed_recipe(base, self.train, source)
        for name in self.scale:
            if not isinstance(getattr(recipe, name, None), float):
                raise UserError(f"{source} scales {name}, which is no fractional field of the recipe.")
        recipe = changed_recipe(recipe, {name: getattr(recipe, name) * by for name, by in self.scale.items()}, source)
        return replace(recipe, seed=base.seed + seed, test_episodes=0)

    def pretraining_recipe(self, base: Recipe, seed: int) -> Recipe:
        return StudyRow(self.name, self.pretrain or {}).recipe(base, seed)


@dataclass(frozen=True)
class Study:
    title: str
    row: Annotated[list[StudyRow], MinLen(1)]
    command: Literal["pretrain", "metatrain"] = "pretrain"
    shots: Counts = (1, 5)
    split: Literal["val", "test"] = "test"
    protocol: ProtocolName | None = None
    """Of the scored episodes. None: the recipe's."""
    test_data: str | None = None
    """What is scored, where that is not what is trained on."""
    costs: bool = False
    """Also count each row's parameters, and time it."""


def load_study(name_or_file: str) -> Study:
    path = named_file("study", name_or_file, shipped("tune") / "studies")
    study = checked(Study, read_toml(path), path)
    names = [row.name for row in study.row]
    for row in study.row:
        if names.count(row.name) > 1:
            raise UserError(f"{path} has two rows named {row.name!r}.")
        if row.against and row.against not in names:
            raise UserError(f"{path}: {unknown('row', row.against, names)}")
        if not row.metatrain and (row.pretrain is None or row.train or row.scale):
            raise UserError(f"{path}: the row {row.name!r} is only pretrained, so it needs `pretrain` and no `train`.")
    return study
