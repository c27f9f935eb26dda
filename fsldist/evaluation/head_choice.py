"""A head by name, with its settings and how its features are made."""

from dataclasses import dataclass, field, replace
from typing import Any

from fsldist.common.errors import UserError
from fsldist.common.plugins import Registry
from fsldist.heads import Head
from fsldist.models.architecture import Architecture
from fsldist.settings.arguments import (
    as_plain,
    built,
    checked_settings,
    choice_text,
    defaults_of,
    parse_choice,
    setting_named,
)
from fsldist.settings.bounds import Copies, Crops
from fsldist.settings.checking import checked
from fsldist.settings.recipe import HEAD_OPTIONS, Recipe

HEADS = Registry("head", Head, "fsldist.heads", ("dn4", "frn", "logistic", "prototypes", "simpleshot", "tim", "watf"))


@dataclass(frozen=True)
class _Features:
    centre: bool = False
    crops: Crops = 1
    support_copies: Copies = 0


USUAL_FEATURES = vars(_Features())


def _as_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """`inductive` is the option for the opposite of the argument `transductive`."""
    arguments = {key: value for key, value in options.items() if key != "inductive"}
    return arguments | ({"transductive": not options["inductive"]} if "inductive" in options else {})


@dataclass(frozen=True)
class HeadChoice:
    name: str = "logistic"
    arguments: dict[str, Any] = field(default_factory=dict)
    """Of its constructor. For the others it has its own defaults."""
    centre: bool = False
    crops: int = 1
    support_copies: int = 0

    @classmethod
    def of(cls, recipe: Recipe) -> "HeadChoice":
        head = cls(parse_choice(recipe.head)[0])
        options = {name: getattr(recipe, name, None) for name in HEAD_OPTIONS if head.takes(name)}
        return head.changed(**options).changed(recipe.head)

    def in_recipe(self, recipe: Recipe) -> Recipe:
        """The recipe with this head. A setting for which the recipe has a field goes there."""
        settings, fields = self.arguments | self._features_unlike(USUAL_FEATURES), {}
        for option in HEAD_OPTIONS:
            if hasattr(recipe, option) and self.takes(option):
                value = settings.pop(self._argument_for(option) or option, None)
                if option == "inductive":
                    value = not self.resolved["transductive"]
                fields[option] = getattr(self, option) if option in USUAL_FEATURES else value
        defaults = defaults_of(self.kind)
        unusual = {name: value for name, value in settings.items() if name not in defaults or value != defaults[name]}
        return replace(recipe, head=choice_text(self.name, unusual), **fields)

    @property
    def kind(self) -> type[Head]:
        return HEADS[self.name].kind

    @property
    def uses_images(self) -> bool:
        return self.kind.takes_images(self.resolved)

    @property
    def takes_pooled_features(self) -> bool:
        return not (self.kind.uses_descriptors or self.uses_images)

    @property
    def code(self) -> str | None:
        return HEADS[self.name].code

    def _argument_for(self, option: str) -> str | None:
        return setting_named("transductive" if option == "inductive" else option, self.kind)

    def takes(self, option: str) -> bool:
        return option in USUAL_FEATURES or bool(self._argument_for(option))

    def changed(self, text: str | None = None, **options: Any) -> "HeadChoice":
        """text: `NAME` or `NAME,setting=value,…`. Options that are None change nothing."""
        name, in_text = parse_choice(text or "")
        head = self if name in ("", self.name) else self._replaced_by(name)
        given = {key: value for key, value in options.items() if value is not None} | in_text
        given = {key.lower() if key.lower() in HEAD_OPTIONS else key: value for key, value in given.items()}
        for option in HEAD_OPTIONS:
            if option in given and not head.takes(option):
                raise UserError(f"--{option} has no effect on the {head.name} head. Choose another with --head.")
        features = {key: given.pop(key) for key in USUAL_FEATURES if key in given}
        arguments = checked_settings(head.kind, _as_arguments(given), f"the {head.name} head")
        head = replace(head, arguments=head.arguments | arguments)
        if (head.name, head.uses_images) != (self.name, self.uses_images) and not head.takes_pooled_features:
            head = replace(head, centre=False, crops=1)  # Those of the head before, which are for pooled features.
        features = {key: getattr(head, key) for key in USUAL_FEATURES} | features
        return replace(head, **vars(checked(_Features, features, "The head")))

    def _replaced_by(self, name: str) -> "HeadChoice":
        """A setting carries over only where both heads have one default for it, and so mean the same by it."""
        head = replace(self, name=name, arguments={})
        ours, theirs = defaults_of(self.kind), defaults_of(head.kind)
        shared = {key: value for key, value in self.arguments.items() if key in theirs and theirs[key] == ours[key]}
        return replace(head, arguments=shared)

    @property
    def resolved(self) -> dict[str, Any]:
        """Every argument of its constructor."""
        return defaults_of(self.kind) | self.arguments

    @property
    def settings(self) -> dict[str, Any]:
        """All that a result depends on, as plain data."""
        code = {"source": self.code} if self.code else {}
        return as_plain(self.resolved) | self._features_unlike(USUAL_FEATURES) | code

    def text(self, own: "HeadChoice") -> str:
        """What `--head` takes to choose this one, for a run with the head `own`."""
        before = own.changed(self.name)
        arguments = {name: value for name, value in self.resolved.items() if value != before.resolved[name]}
        return choice_text(self.name, arguments | self._features_unlike(vars(before)))

    def _features_unlike(self, other: dict[str, Any]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in USUAL_FEATURES if getattr(self, name) != other[name]}

    @property
    def is_centred(self) -> bool:
        return self.centre or self.kind.centred

    def check_on(self, network: Architecture, size: int, shots: int) -> None:
        if self.kind.uses_descriptors:
            network.require_maps(size)
        self.check(shots, *network.shape(size, self.kind.uses_descriptors))

    def check(self, shots: int, positions: int, channels: int) -> None:
        """positions, channels: of the features that it is given."""
        self.build(channels).check_shots(shots, positions)
        if self.crops > 1 and self.kind.uses_descriptors:
            raise UserError(f"Crops are averaged as pooled features, and the {self.name} head takes feature maps.")
        if self.uses_images and (self.is_centred or self.crops > 1 or self.support_copies):
            raise UserError(f"The {self.name} head takes images, so it has no centring, crops or augmented copies.")

    def build(self, channels: int | None = None) -> Head:
        return built(self.kind, self.arguments, f"the {self.name} head", channels=channels)
