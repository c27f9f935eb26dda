"""Checked dataclasses from TOML files and other plain data."""

import dataclasses
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fsldist.common.errors import UserError, listing, unknown


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None


def named_file(kind: str, name_or_file: str, folder: Path) -> Path:
    """A file, or the TOML file of that name in a shipped folder."""
    path = Path(name_or_file)
    if path.suffix or path.is_file():
        return path
    files = {file.stem: file for file in folder.glob("*.toml")}
    if name_or_file not in files:
        raise unknown(kind, name_or_file, files)
    return files[name_or_file]


def checked[Settings](kind: type[Settings], values: Mapping[str, Any], source: object) -> Settings:
    """Builds the dataclass `kind`. A wrong key, type or range is an error that names it and `source`."""
    from pydantic import TypeAdapter, ValidationError

    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for key in values:
        if key not in names:
            raise UserError(f"{source}: {unknown('setting', key, names)}")
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problems = (
            f"{[part for part in problem['loc'] if isinstance(part, str)][-1]} = {problem['input']!r}: {problem['msg']}"
            if problem["loc"] and problem["type"] != "missing"
            else ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
            for problem in error.errors()
        )
        raise UserError(f"{source} has a bad setting:{listing(problems)}") from None


def checked_value(annotation: Any, value: Any, what: str) -> Any:
    """A type that pydantic does not know, such as a tensor, takes anything."""
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    try:
        return TypeAdapter(annotation).validate_python(value)
    except PydanticUserError:
        return value
    except ValidationError as error:
        raise UserError(f"{what} cannot be {value!r}: {error.errors()[0]['msg']}") from None
