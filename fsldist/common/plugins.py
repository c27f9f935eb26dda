"""Heads, methods and backbones by name: ours, a user's files, and classes that a program passes.

A user's files lie in a folder such as `fsldist_heads/` on Python's path. A stored run or classifier holds only a name,
so loading one cannot run code that the user did not put there.
"""

import functools
import hashlib
import importlib
import inspect
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from fsldist.common.errors import UserError, unknown
from fsldist.common.hashing import fingerprint

OWN_PACKAGES = ("fsldist_heads", "fsldist_methods", "fsldist_backbones")


class Plugin(NamedTuple):
    kind: Any
    """The class."""
    code: str | None = None
    """A hash of a user's code. Editing that makes another experiment, and other results."""


PassedClasses = dict[tuple[str, str], Plugin]
passed_classes: PassedClasses = {}
"""By what each is and its name. Ray's processes are sent a copy."""
_hashes_at_import: dict[str, str] = {}
_registries: list["Registry"] = []


@dataclass(frozen=True)
class Registry:
    """Each file is one plugin: its name is the file's, and its class is the file's last."""

    what: str
    base: type
    shipped_package: str | None = None
    reserved: tuple[str, ...] = ()
    """Names that a user's may not have. Any other name of ours gives way to a user's, which may be the older."""

    def __post_init__(self) -> None:
        _registries.append(self)

    def shipped(self) -> list[str]:
        return list(_shipped_names(self.shipped_package)) if self.shipped_package else []

    def names(self) -> list[str]:
        """Ours, and then the user's."""
        passed = [name for what, name in passed_classes if what == self.what]
        return list(dict.fromkeys([*self.shipped(), *sorted([*_files(f"fsldist_{self.what}s"), *passed])]))

    def __getitem__(self, name: str) -> Plugin:
        own = _files(f"fsldist_{self.what}s")
        for clash in own.keys() & self.reserved:
            raise UserError(f"{own[clash]} has the name of one of fsldist's own. Rename it.")
        if (self.what, name) in passed_classes:
            return passed_classes[self.what, name]
        if name in own:
            module = _imported_as_it_is_now(f"fsldist_{self.what}s.{name}")
            return Plugin(self._last_class(module), _hash_of_files(module))
        if name in self.shipped():
            file = name.replace("++", "_plus_plus").replace("-", "_")
            return Plugin(self._last_class(importlib.import_module(f"{self.shipped_package}.{file}")))
        raise UserError(f"{unknown(self.what, name, sorted({*self.reserved, *self.names()}))} {self._where_own_are}")

    @property
    def _where_own_are(self) -> str:
        return (
            f"Your own is a file in a folder fsldist_{self.what}s/ on PYTHONPATH, "
            "or a class that this program has passed to fsldist.api."
        )

    def require_own(self, name: str) -> None:
        """For what was stored with a user's code, so that ours of the same name does not stand in for it."""
        if not self[name].code:
            raise UserError(f"This needs your own {self.what} {name}, and not fsldist's. {self._where_own_are}")

    def name_of(self, kind: type) -> str:
        """Makes a class known by name in this process, unless it is a file's already."""
        package, _, name = kind.__module__.rpartition(".")
        if package == self.shipped_package:
            if self[name := _name_of_file(name)].code:
                raise UserError(f"Your own {self.what} {name} hides fsldist's {kind.__name__}. Rename yours.")
            return name
        if package == f"fsldist_{self.what}s" and self[name].kind.__name__ == kind.__name__:
            return name
        if (name := kind.__name__.lower()) in self.reserved:
            raise UserError(f"The class {kind.__name__} has the name of one of fsldist's own. Rename it.")
        passed_classes[self.what, name] = Plugin(kind, fingerprint(_described(kind, kind.__module__, set())))
        return name

    def _last_class(self, module: ModuleType) -> type:
        classes = [
            each for each in vars(module).values() if isinstance(each, type) and each.__module__ == module.__name__
        ]
        if not (classes and issubclass(classes[-1], self.base)):
            base = f"{self.base.__module__}.{self.base.__name__}"
            raise UserError(f"The last class in {module.__file__} must derive from {base}.")
        return classes[-1]


def name_of_class(kind: type) -> str:
    """As what it derives from: a head, a method or, if it is any other module, a backbone."""
    if not (fitting := [registry for registry in _registries if issubclass(kind, registry.base)]):
        raise UserError(f"{kind.__name__} must derive from fsldist.heads.Head, fsldist.methods.Method or nn.Module.")
    return max(fitting, key=lambda registry: len(registry.base.__mro__)).name_of(kind)


def _name_of_file(stem: str) -> str:
    return stem.replace("_plus_plus", "++").replace("_", "-")


@functools.cache
def _shipped_names(package: str) -> tuple[str, ...]:
    """Listed once, since planning a study asks thousands of times. Unlike a user's files, ours never change."""
    return tuple(sorted(_name_of_file(name) for name in _files(package) if name != "base"))


def _files(package: str) -> dict[str, Path]:
    spec = find_spec(package)
    files = [file for folder in (spec and spec.submodule_search_locations) or [] for file in Path(folder).glob("*.py")]
    # Backwards, since Python takes the first on its path.
    return {file.stem: file for file in reversed(files) if file.stem[0].isalpha()}


def _own_modules() -> list[ModuleType]:
    return [sys.modules[name] for name in _hashes_at_import if name in sys.modules]


def _hash_of_file(module: ModuleType) -> str:
    path = Path(str(module.__file__))
    return hashlib.sha256(path.read_bytes() if path.exists() else b"").hexdigest()[:16]


def _imported_as_it_is_now(name: str) -> ModuleType:
    """A notebook outlives an edit, and must not store the old code's results under the new code's hash."""
    if any(_hash_of_file(module) != _hashes_at_import[module.__name__] for module in _own_modules()):
        for module in _own_modules():
            del sys.modules[module.__name__]
            Path(vars(module).get("__cached__") or "no file").unlink(missing_ok=True)  # It counts whole seconds.
    was_imported = name in sys.modules
    module = importlib.import_module(name)
    for each in _imported_by(module, {}).values():
        if not was_imported or each.__name__ not in _hashes_at_import:
            _hashes_at_import[each.__name__] = _hash_of_file(each)
    return module


def _imported_by(module: ModuleType, found: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """The module, and those in the user's folders from which it takes a class, a function or the whole."""
    found[module.__name__] = module
    for member in list(vars(module).values()):
        name = member.__name__ if inspect.ismodule(member) else str(getattr(member, "__module__", ""))
        if name.startswith(tuple(f"{package}." for package in OWN_PACKAGES)) and name not in found:
            _imported_by(importlib.import_module(name), found)
    return found


def _hash_of_files(module: ModuleType) -> str:
    first, *others = map(_hash_of_file, _imported_by(module, {}).values())
    return fingerprint(first, *others) if others else first


def _described(thing: Any, module: str, seen: set[int]) -> object:
    """What a class does, as plain data. A notebook's has no file, and its cell's name changes with each run."""

    def each_of(things: Iterable[Any]) -> list[object]:
        return [_described(each, module, seen) for each in things]

    if isinstance(thing, staticmethod | classmethod | property):
        thing = getattr(thing, "fget", None) or thing.__func__  # type: ignore[union-attr]
    if isinstance(thing, CodeType):
        return [thing.co_code.hex(), thing.co_names, each_of(thing.co_consts)]
    if isinstance(thing, dict):
        return [list(map(str, thing)), each_of(thing.values())]
    if isinstance(thing, list | tuple):
        return each_of(thing)
    if isinstance(thing, int | float | str | None):
        return thing
    if not (inspect.isclass(thing) or inspect.isfunction(thing)):
        return type(thing).__name__
    if thing.__module__ != module or id(thing) in seen:
        return thing.__qualname__
    seen.add(id(thing))
    if inspect.isclass(thing):
        members = {name: member for name, member in vars(thing).items() if callable(member) or name[:2] != "__"}
        return each_of([thing.__bases__, members])
    function = inspect.unwrap(thing)
    used = [function.__globals__.get(name) for name in function.__code__.co_names]
    return each_of([function.__code__, function.__defaults__, function.__kwdefaults__, used])
