"""A head's or a method's settings are its constructor's arguments. As text they follow its name: `tim,steps=100`."""

import inspect
import json
import re
from collections.abc import Mapping
from typing import Any

from fsldist.common.errors import UserError, unknown
from fsldist.settings.checking import checked_value

SUPPLIED = ("channels", "setup")
"""Arguments that fsldist fills in, and that are no settings."""


def parameters_of(kind: type) -> dict[str, inspect.Parameter]:
    """With those of its base classes, as far as each constructor passes `**keywords` on."""
    found: dict[str, inspect.Parameter] = {}
    for each in kind.__mro__:
        if "__init__" in vars(each) and each is not object:
            _, *parameters = inspect.signature(vars(each)["__init__"]).parameters.values()
            found |= {
                p.name: p for p in parameters if p.name not in found and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            }
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return found


def defaults_of(kind: type) -> dict[str, Any]:
    """By setting. One that has no default has None."""
    settings = (p for p in parameters_of(kind).values() if p.name not in SUPPLIED)
    return {p.name: None if p.default is p.empty else p.default for p in settings}


def as_plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A value that JSON cannot hold is given by the name of its type."""
    plain = int | float | str | list | tuple | None
    return {name: value if isinstance(value, plain) else type(value).__name__ for name, value in settings.items()}


def setting_named(key: str, kind: type) -> str | None:
    """Letter case and dashes make no difference."""
    names = defaults_of(kind)
    return key if key in names else {name.lower(): name for name in names}.get(key.replace("-", "_").lower())


def checked_settings(kind: type, given: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """By their names in the constructor, each of its annotated type or, with none, of its default's kind."""
    parameters, settings = parameters_of(kind), {}
    for key, value in given.items():
        if not (name := setting_named(key, kind)):
            raise (
                unknown(f"setting of {owner}", key, defaults_of(kind))
                if defaults_of(kind)
                else UserError(f"{owner.capitalize()} has no settings, so not {key!r}.")
            )
        annotation, default = parameters[name].annotation, parameters[name].default
        if annotation is not inspect.Parameter.empty and not isinstance(annotation, str):
            value = checked_value(annotation, value, f"The setting {name} of {owner}")
        elif isinstance(value, str) and isinstance(default, int | float):
            raise UserError(f"The setting {name} of {owner} needs a number, true or false, not {value!r}.")
        settings[name] = value
    return settings


def built(kind: type, settings: Mapping[str, Any], owner: str, **supplied: Any) -> Any:
    taken = {name: value for name, value in supplied.items() if name in parameters_of(kind)}
    try:
        return kind(**taken, **settings)
    except TypeError as error:
        raise UserError(f"{owner.capitalize()} cannot be built with {dict(settings)}: {error}") from None


def parse_choice(text: str) -> tuple[str, dict[str, Any]]:
    """`NAME,setting=value,…`. A setting with no value is true, and a value that is no JSON is text."""
    name, *pairs = (part.strip() for part in re.split(r",(?![^\[\]]*\])", text))  # A list holds commas.
    settings = {}
    for key, _, value in (pair.partition("=") for pair in pairs):
        try:
            settings[key.strip().replace("-", "_")] = json.loads(_CONSTANTS.get(value.strip().lower(), value))
        except json.JSONDecodeError:
            settings[key.strip().replace("-", "_")] = value.strip()
    return name, settings


_CONSTANTS = {"": "true", "true": "true", "false": "false", "none": "null"}


def choice_text(name: str, settings: Mapping[str, Any]) -> str:
    """The same for the same settings, as it is part of a run's identity."""
    pairs = (f"{key}={json.dumps(settings[key], separators=(',', ':'))}" for key in sorted(settings))
    text = ",".join([name, *pairs])
    if parse_choice(text) != (name, json.loads(json.dumps(dict(settings)))):
        raise UserError(f"The settings of {name} must be numbers, words, true, false or flat lists, unlike {text}.")
    return text
