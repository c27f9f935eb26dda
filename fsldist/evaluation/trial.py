"""One head on one kind of episode."""

from dataclasses import dataclass

from fsldist.common.hashing import fingerprint
from fsldist.data.manifest import Split
from fsldist.data.sampling import EpisodeSampler
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model
from fsldist.runs.results import Conditions

# Raise it when the test transform or the drawing of episodes changes: older results then no longer pair.
PROTOCOL_VERSION = 1


def episodes_fingerprint(sampler: EpisodeSampler, size: int) -> str:
    drawing = (sampler.split.name, sampler.ways, sampler.shots, sampler.queries, sampler.seed)
    return fingerprint(PROTOCOL_VERSION, sampler.split.fingerprint, size, drawing)


@dataclass(frozen=True)
class Trial:
    head: HeadChoice
    sampler: EpisodeSampler
    base: Split | None = None
    """The training images, whose mean feature a centred head subtracts."""

    def conditions(self, model: Model, episodes: int) -> Conditions:
        sampler, split = self.sampler, self.sampler.split
        return Conditions(
            head=self.head.name,
            ways=sampler.ways,
            shots=sampler.shots,
            queries=sampler.queries,
            episodes=episodes,
            transductive=self.head.build().transductive,
            fingerprint=episodes_fingerprint(sampler, model.size),
            data=split.data.title,
            split=split.name,
            networks=list(model.networks),
            step=model.step,
            settings=self.head.settings,
            pretrained=model.pretrained,
        )
