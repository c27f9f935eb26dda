"""A head by name, with its settings. Torch is imported only when the head is built."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from fsldist.common.errors import UserError

if TYPE_CHECKING:
    from fsldist.heads import Head

HeadName = Literal["logistic", "watf", "dn4"]


@dataclass(frozen=True)
class HeadChoice:
    name: HeadName = "logistic"
    c: float = 1.0
    k: int = 3
    temperature: float | None = None
    transductive: bool = True

    @property
    def uses_descriptors(self) -> bool:
        """Whether the head takes feature maps rather than pooled features."""
        return self.name != "logistic"

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that this head takes."""
        nearest = {"k": self.k, "temperature": self.temperature}
        by_head: dict[str, dict[str, Any]] = {
            "logistic": {"C": self.c},
            "dn4": nearest,
            "watf": {**nearest, "transductive": self.transductive},
        }
        return by_head[self.name]

    def check(self, shots: int, positions: int) -> None:
        if self.uses_descriptors and shots * positions < self.k:
            raise UserError(
                f"At {shots} shot(s) a class has {shots * positions} descriptor(s), fewer than k = {self.k}. "
                "Lower --k, or use larger images or a backbone that pools less."
            )

    def build(self) -> "Head":
        from fsldist import heads

        return {"logistic": heads.LogisticRegression, "watf": heads.WATF, "dn4": heads.DN4}[self.name](**self.settings)
