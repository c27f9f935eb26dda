"""One head on one kind of episode."""

from dataclasses import dataclass

from fsldist.common.hashing import fingerprint
from fsldist.data.manifest import Split
from fsldist.data.sampling import EpisodeSampler
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model
from fsldist.runs.results import Conditions


@dataclass(frozen=True)
class Trial:
    head: HeadChoice
    sampler: EpisodeSampler
    base: Split | None = None
    """The training images, whose mean feature a centred head subtracts."""

    def conditions(self, model: Model, episodes: int) -> Conditions:
        sampler, split = self.sampler, self.sampler.split
        mark = sampler.fingerprint(model.size)
        if model.preprocessing:  # Apart from that of the episodes, since a timm model must still pair with a run.
            mark += f"-{fingerprint(model.preprocessing)[:8]}"
        return Conditions(
            head=self.head.name,
            ways=sampler.ways,
            shots=sampler.shots,
            queries=sampler.queries,
            episodes=episodes,
            transductive=self.head.build().transductive,
            fingerprint=mark,
            data=split.data.title,
            split=split.name,
            networks=list(model.networks),
            step=model.step,
            settings=self.head.settings,
            pretrained=model.pretrained,
        )
