"""All that a run depends on. It names the run's folder, guards a resume, and tells which runs are seeds of one."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from fsldist.common.hashing import fingerprint
from fsldist.runs.run import Record
from fsldist.settings.recipe import Recipe


@dataclass(frozen=True)
class Identity:
    recipe: Recipe
    data: str
    """Its fingerprint."""
    start: dict[str, str] | None
    """Of the model that it starts from or is taught by, as `Record.init`."""
    code: str | None
    """A hash of the user's code."""

    @classmethod
    def of(cls, record: Record, requested: bool = True) -> "Identity":
        return cls(record.as_recipe(requested), record.data_fingerprint, record.init, record.own_code)

    @property
    def unusual_fields(self) -> dict[str, Any]:
        """Those at their defaults are left out, so that adding a field to recipes renames no folder."""
        values = asdict(self.recipe)
        return {field.name: values[field.name] for field in fields(self.recipe) if values[field.name] != field.default}

    @property
    def digest(self) -> str:
        code = [self.code] if self.code else []
        return fingerprint(self.unusual_fields, self.data, self.start and self.start["weights"], *code)

    def described(self) -> dict[str, Any]:
        """By the names under which a difference is shown."""
        weights = "teacher's weights" if self.start and "teacher" in self.start else "initial weights"
        return {
            "data fingerprint": self.data,
            weights: self.start["weights"] if self.start else "random",
            "code of its head, method and backbone": self.code,
            **asdict(self.recipe),
        }

    @property
    def seeds(self) -> str:
        """Of each stage of its pipeline."""
        earlier = (self.start or {}).get("seeds")
        return f"{earlier}, {self.recipe.seed}" if earlier else str(self.recipe.seed)

    @property
    def experiment(self) -> str:
        """The same for runs that differ only in their seeds, at any stage, and in how many steps their minutes held."""
        start = self.start or {}
        origin = [start["experiment"], start["network"]] if "experiment" in start else start.get("weights")
        recipe = replace(self.recipe, seed=0, steps=None if self.recipe.minutes else self.recipe.steps)
        return fingerprint(replace(self, recipe=recipe, start=None).digest, origin)


def code_hash(code: dict[str, str]) -> str | None:
    """code: the hashes of a user's `head`, `backbone` and `method`, as far as a run has them."""
    method = [code["method"]] if "method" in code else []
    return fingerprint([code.get("head"), code.get("backbone", False), *method]) if code else None


def differences(stored: dict[str, Any], given: dict[str, Any]) -> list[str]:
    keys = [key for key in stored | given if stored.get(key) != given.get(key)]
    return [f"{key}: the run has {stored.get(key)!r}, the command has {given.get(key)!r}" for key in keys]
