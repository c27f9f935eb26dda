"""A run's folder, and the record of what it is a run of."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from fsldist.common.errors import UserError, check_format
from fsldist.common.storage import Location
from fsldist.settings.checking import checked
from fsldist.settings.recipe import MetatrainRecipe, PretrainRecipe, Recipe

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Record:
    """What `run.json` holds."""

    command: str
    requested: dict[str, Any]
    """The recipe as it was asked for. With the data's fingerprint, it is the run's identity."""
    recipe: dict[str, Any]
    """The recipe with nothing left open: what is trained. With `minutes`, its `steps` are None until it is timed."""
    networks: dict[str, dict[str, Any]]
    size: int
    data: str
    data_name: str
    data_fingerprint: str
    training_classes: dict[str, str]
    """Each name, with the hash of the class's first image."""
    versions: dict[str, str]
    init: dict[str, str] | None = None
    """The run and network that this one started from or is taught by, and a hash of those weights."""
    own_code: str | None = None
    """A hash of the user's head, method and backbone that it trains."""
    training_images: list[dict[str, str]] = field(default_factory=list)
    """Of each training class, the `hashes` and `looks` of a few images. Older runs have none."""
    code: dict[str, str] | None = None
    """The hash of each of those, by what it is. Older runs lack it."""
    teacher: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The networks of the run that it is distilled from."""

    def as_recipe(self, requested: bool = False) -> Recipe:
        kind = MetatrainRecipe if self.command == MetatrainRecipe.command else PretrainRecipe
        return checked(kind, self.requested if requested else self.recipe, "run.json")


@dataclass(frozen=True)
class Run:
    root: Location

    def __fspath__(self) -> str:
        return str(self.root)

    @property
    def record_file(self) -> Location:
        return self.root / "run.json"

    @property
    def latest(self) -> Location:
        return self.root / "checkpoints" / "latest.safetensors"

    @property
    def best(self) -> Location:
        return self.root / "checkpoints" / "best.safetensors"

    @property
    def results(self) -> Location:
        return self.root / "results"

    @property
    def tensorboard(self) -> Location:
        return self.root / "tensorboard"

    def candidate(self, step: int) -> Location:
        """Weights that wait to be scored on val."""
        return self.root / "checkpoints" / "pending" / f"{step}.safetensors"

    def pending_steps(self) -> list[int]:
        names = (self.root / "checkpoints" / "pending").names()
        return sorted(int(Path(name).stem) for name in names if Path(name).stem.isdigit())

    def chosen(self) -> Location:
        """The checkpoint to use: the best on val or, where there was no val split, the latest."""
        for checkpoint in (self.best, self.latest):
            if checkpoint.exists():
                return checkpoint
        raise UserError(f"{self.root} has no checkpoint yet. Run its training command again to continue it.")

    def record(self) -> Record:
        if not self.record_file.exists():
            raise UserError(f"{self.root} is not a run: it has no run.json.")
        try:
            fields = json.loads(self.record_file.read())
            check_format(self.record_file, fields.pop("format"), FORMAT_VERSION)
            return Record(**fields)
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise UserError(f"{self.record_file} is damaged: {error}") from None

    def is_one(self) -> bool:
        """Whether the folder is a run, even a damaged one. Other programs write a run.json too."""
        return self.record_file.exists() and all(
            word in self.record_file.read() for word in (b'"format"', b'"requested"')
        )

    def record_if_started(self) -> Record | None:
        if self.record_file.exists():
            return self.record()
        if self.root.names():
            raise UserError(f"{self.root} holds other files and is not a run. Choose another --out.")
        return None

    def fix_length(self, steps: int) -> None:
        record = self.record()
        self.create(replace(record, recipe=record.recipe | {"steps": steps}))

    def create(self, record: Record) -> None:
        self.record_file.write(json.dumps({"format": FORMAT_VERSION, **asdict(record)}, indent=2).encode())
