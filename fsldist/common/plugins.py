"""Heads and backbones that are one file each, a user's among them.

A user's files lie in a folder `fsldist_heads/` or `fsldist_backbones/` on Python's path. A stored run or classifier
holds only a name from these folders, so loading one cannot run code that the user did not put there.
"""

import ast
import hashlib
import importlib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fsldist.common.errors import UserError


@dataclass(frozen=True)
class Plugin:
    module: str
    path: Path

    @property
    def source_hash(self) -> str:
        return hashlib.sha256(self.path.read_bytes()).hexdigest()[:16]

    def _body(self) -> list[ast.stmt]:
        """Of the file's last class, read without importing it, and torch with it."""
        classes = [node for node in ast.parse(self.path.read_bytes(), self.path).body if isinstance(node, ast.ClassDef)]
        return classes[-1].body if classes else []

    def arguments(self) -> list[str]:
        for node in self._body():
            if isinstance(node, ast.FunctionDef) and node.name == "__init__":
                return [argument.arg for argument in node.args.args[1:] + node.args.kwonlyargs]
        return []

    def states(self, line: str) -> bool:
        return line in map(ast.unparse, self._body())

    def load(self, base: type) -> Any:
        """The file's last class."""
        members = vars(importlib.import_module(self.module)).values()
        classes = [member for member in members if isinstance(member, type) and member.__module__ == self.module]
        if not (classes and issubclass(classes[-1], base)):
            raise UserError(f"The last class in {self.path} must derive from {base.__module__}.{base.__name__}.")
        return classes[-1]


def plugins(package: str) -> dict[str, Plugin]:
    """The files of a package by name. It is not imported."""
    spec = find_spec(package)
    files = [file for folder in (spec and spec.submodule_search_locations) or [] for file in Path(folder).glob("*.py")]
    # Backwards, since Python takes the first on its path.
    return {file.stem: Plugin(f"{package}.{file.stem}", file) for file in reversed(files) if file.stem[0].isalpha()}


def own_plugins(package: str, taken: list[str]) -> dict[str, Plugin]:
    own = plugins(package)
    for name in set(own) & set(taken):
        raise UserError(f"{own[name].path} has the name of one of fsldist's own. Rename it.")
    return own
