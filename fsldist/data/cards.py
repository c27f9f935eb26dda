"""Benchmark cards: the TOML files in `datasets/`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fsldist.common.errors import unknown
from fsldist.common.storage import shipped
from fsldist.settings.checking import checked, read_toml

SplitName = Literal["train", "val", "test"]


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str
    """`sha256:…` or `md5:…`."""
    mirrors: list[str] = field(default_factory=list)
    """Other URLs of the very same file."""


@dataclass(frozen=True)
class Card:
    name: str
    size: int
    classes: dict[SplitName, list[str]]
    images: int
    """In all splits together."""
    images_per_class: int | None = None
    credit: str = ""
    licence: str = ""
    obtain: str = ""
    """What to get, for a user who must fetch the images."""
    downloads: list[Download] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    """Other labels under which copies file a class."""


def benchmark_names() -> list[str]:
    return sorted(path.stem for path in shipped("datasets").glob("*.toml"))


def load_card(name_or_file: str) -> Card:
    path = Path(name_or_file)
    if path.suffix.lower() != ".toml":
        if name_or_file.lower() not in benchmark_names():
            raise unknown("benchmark", name_or_file, benchmark_names())
        path = shipped("datasets") / f"{name_or_file.lower()}.toml"
    return checked(Card, {"name": path.stem, **read_toml(path)}, path)
