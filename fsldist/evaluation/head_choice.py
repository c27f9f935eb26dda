"""A head by name, with its settings and how its features are made. Torch is imported only when its class is needed."""

import dataclasses
import json
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from fsldist.common.bounds import Copies, Count, Crops, Positive
from fsldist.common.errors import UserError, unknown
from fsldist.common.plugins import Plugin, own_plugins, plugins
from fsldist.common.settings import checked

if TYPE_CHECKING:
    from fsldist.heads import Head

FEATURE_SETTINGS = ("centre", "crops", "support_copies")
_ARGUMENT_OF = {"c": "C", "k": "k", "temperature": "temperature", "inductive": "transductive"}


def head_plugin(name: str) -> Plugin:
    shipped = {stem: plugin for stem, plugin in plugins("fsldist.heads").items() if stem != "base"}
    heads = shipped | own_plugins("fsldist_heads", list(shipped))
    if name not in heads:
        raise unknown("head", name, heads)
    return heads[name]


@dataclass(frozen=True)
class _Changes:
    c: Positive | None = None
    k: Count | None = None
    temperature: Positive | None = None
    inductive: bool | None = None
    centre: bool | None = None
    crops: Crops | None = None
    support_copies: Copies | None = None


@dataclass(frozen=True)
class HeadChoice:
    name: str = "logistic"
    c: float = 1.0
    k: int = 3
    temperature: float | None = None
    transductive: bool = True
    more: dict[str, Any] = field(default_factory=dict)
    """Other arguments of the head's class."""
    centre: bool = False
    crops: int = 1
    support_copies: int = 0

    def takes(self, option: str) -> bool:
        return _ARGUMENT_OF.get(option, option) in head_plugin(self.name).arguments()

    def changed(self, text: str | None = None, **options: Any) -> "HeadChoice":
        """text: `NAME` or `NAME,setting=value,…`. Options that are None change nothing."""
        name, *pairs = [part.strip() for part in (text or "").split(",")]
        given = {key: value for key, value in options.items() if value is not None} | dict(map(_setting, pairs))
        head = self if name in ("", self.name) else replace(self, name=name, more={})
        if head is not self and (self.centre or self.crops > 1) and head.kind.uses_descriptors:
            head = replace(head, centre=False, crops=1)
        general = [option.name for option in dataclasses.fields(_Changes)]
        known = [*general, *(set(head_plugin(head.name).arguments()) - set(_ARGUMENT_OF.values()))]
        for key in given:
            if key not in known:
                raise unknown(f"setting of the {head.name} head", key, known)
            if key in _ARGUMENT_OF and not head.takes(key):
                raise UserError(f"--{key} has no effect on the {head.name} head. Choose another with --head.")
        checks = checked(_Changes, {key: given.pop(key) for key in general if key in given}, "The head")
        changes = {key: value for key, value in vars(checks).items() if value is not None}
        if "inductive" in changes:
            changes["transductive"] = not changes.pop("inductive")
        return replace(head, **changes, more=head.more | given)

    @property
    def arguments(self) -> dict[str, Any]:
        usual = {"C": self.c, "k": self.k, "temperature": self.temperature, "transductive": self.transductive}
        return {name: value for name, value in usual.items() if self.takes(name)} | self.more

    @property
    def settings(self) -> dict[str, Any]:
        """All that a result depends on. That includes the source of a user's head, which may be edited."""
        plugin = head_plugin(self.name)
        source = {"source": plugin.source_hash} if plugin.module.startswith("fsldist_heads.") else {}
        return self.arguments | self._features_unlike(HeadChoice()) | source

    def text(self, own: "HeadChoice") -> str:
        """What `--head` takes to choose this one, for a run with the head `own`."""
        usual = {"c": self.c, "k": self.k, "inductive": not self.transductive}
        settings = {name: value for name, value in usual.items() if self.takes(name)} | self.more
        settings |= self._features_unlike(own)
        return ",".join([self.name, *(f"{name}={json.dumps(value)}" for name, value in settings.items())])

    def _features_unlike(self, other: "HeadChoice") -> dict[str, Any]:
        return {name: getattr(self, name) for name in FEATURE_SETTINGS if getattr(self, name) != getattr(other, name)}

    @property
    def kind(self) -> "type[Head]":
        from fsldist.heads import Head

        return head_plugin(self.name).load(Head)

    @property
    def is_trainable(self) -> bool:
        return not head_plugin(self.name).states("trainable = False") and self.kind.trainable

    @property
    def is_centred(self) -> bool:
        return self.centre or self.kind.centred

    def check(self, shots: int, positions: int) -> None:
        if self.name in ("dn4", "watf") and shots * positions < self.k:
            raise UserError(
                f"At {shots} shot(s) a class has {shots * positions} descriptor(s), fewer than k = {self.k}. "
                "Lower --k, or use larger images or a backbone that pools less."
            )
        if self.crops > 1 and self.kind.uses_descriptors:
            raise UserError(f"Crops are averaged as pooled features, and the {self.name} head takes feature maps.")

    def build(self) -> "Head":
        try:
            return self.kind(**{name: value for name, value in self.arguments.items() if value is not None})
        except TypeError as error:
            raise UserError(f"The {self.name} head cannot be built with {self.arguments}: {error}") from None


def _setting(pair: str) -> tuple[str, Any]:
    key, _, text = pair.partition("=")
    try:
        return key.strip().replace("-", "_").lower(), json.loads(text.lower() or "true")
    except json.JSONDecodeError:
        raise UserError(f"The head's setting {pair!r} needs a number, true or false.") from None
