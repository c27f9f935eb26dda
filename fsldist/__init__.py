"""Distributed few-shot image classification."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fsldist.inference.classifier import Classifier

__all__ = ["Classifier"]


def __getattr__(name: str) -> Any:
    """Late, since every command imports this file, and `--help` must not wait for torch."""
    if name != "Classifier":
        raise AttributeError(f"module 'fsldist' has no attribute {name!r}")
    from fsldist.inference.classifier import Classifier

    return Classifier
