"""The options that choose episodes, for the commands that score trained models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal

from annotated_types import Ge

from fsldist.common.bounds import Count, Counts, EpisodeCount, InputSize, Seed, Ways
from fsldist.common.errors import UserError, listing
from fsldist.common.messages import say
from fsldist.training.trained import Trained

if TYPE_CHECKING:
    from fsldist.data.sampling import EpisodeSampler


@dataclass(frozen=True, kw_only=True)
class EpisodeOptions:
    data: str | None = None
    """Prepared data, or a benchmark's name."""
    split: Literal["train", "val", "test"] = "test"
    ways: Ways | None = None
    shots: Counts = (1, 5)
    queries: Count | None = None
    """Queries a class."""
    episodes: EpisodeCount | None = None
    seed: Seed = 0
    """Seeds the episodes. Results pair only with others of the same seed."""
    size: InputSize | None = None
    """The input size of a timm backbone. None: the data's."""
    allow_seen_classes: bool = False
    """Score classes that the run was trained on. That is no few-shot result."""
    skip_seen_classes: bool = False
    """Leave out the classes that the run, or any of the runs, was trained on."""
    actors: Annotated[int, Ge(0)] | None = None
    """Ray actors; 0 works in this process. None: 0, or on a cluster one for each GPU or node."""

    def open(self, source: str) -> Trained:
        return Trained(source, self.data, self.size)

    def left_out(self, models: Sequence[Trained]) -> frozenset[str]:
        """The same for all models, so that their episodes pair."""
        if not self.skip_seen_classes:
            return frozenset()
        if self.allow_seen_classes:
            raise UserError("Give --skip-seen-classes or --allow-seen-classes, not both.")
        seen = frozenset(name for model in models for name in model.seen_classes(self.split))
        say(f"Leaving out {len(seen):,} seen classes.{listing(map(repr, sorted(seen)))}")
        return seen

    def samplers(self, trained: Trained, left_out: frozenset[str]) -> list["EpisodeSampler"]:
        from fsldist.data.sampling import EpisodeSampler

        split = trained.split(self.split, self.allow_seen_classes or self.skip_seen_classes)
        if left_out:
            split = replace(split, left_out=left_out.intersection(split.classes))
        ways, queries = self.ways or trained.recipe.ways, self.queries or trained.recipe.queries
        return [EpisodeSampler(split, ways, shots, queries, self.seed) for shots in dict.fromkeys(self.shots)]
