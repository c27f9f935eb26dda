"""Where evaluation's work runs. The runtime supplies a pool of Ray actors with the same face."""

from collections.abc import Callable, Sequence
from typing import Any


class Pool:
    """Does the work here and now."""

    size = 1
    is_remote = False

    def map[Output](self, function: Callable[[Any, Any], Output], shared: Any, parts: Sequence[Any]) -> list[Output]:
        """`function(shared, part)` for each part, in order. Arrays in `shared` must be left unchanged."""
        return [function(shared, part) for part in parts]

    def divide(self, items: Any, multiple: int) -> list[Any]:
        """One slice a member, cut at multiples of the batch size so that batches are the same in any pool."""
        share = -(-len(items) // (multiple * self.size)) * multiple
        return [items[start : start + share] for start in range(0, len(items), share)]
