"""What a run takes from an earlier one: the network that it starts from, or the teacher that it learns from."""

from dataclasses import dataclass, field, replace

from fsldist.common.errors import UserError
from fsldist.data.manifest import Dataset
from fsldist.data.seen import TrainingClasses
from fsldist.evaluation.model import Weights, as_arrays, digest_of
from fsldist.evaluation.provenance import Provenance
from fsldist.models.architecture import SHIPPED_BACKBONES, Architecture
from fsldist.runs.checkpoints import Checkpoint, is_finished, under
from fsldist.runs.identity import Identity
from fsldist.runs.run import Record
from fsldist.settings.recipe import ONLY_NETWORK, Recipe

SHAPE_FIELDS = ("backbone", "width", "pooled_blocks", "pooling", "bdc_channels")


def usual_network(names: list[str]) -> str:
    """The one that episodic training starts from, unless it is told another."""
    return "local" if "local" in names else names[0]


def lineage(record: Record, network: str) -> dict[str, str]:
    """By which runs that come from several seeds of one experiment are known as seeds of one themselves."""
    earlier = Identity.of(record, requested=False)
    return {"network": network, "experiment": earlier.experiment, "seeds": earlier.seeds}


def _not_yet_trained() -> dict[str, str]:
    return {"weights": "still to be trained"}


@dataclass(frozen=True)
class Start:
    """The network of an earlier run, or a pretrained one, to train on from."""

    architecture: Architecture
    training_classes: TrainingClasses
    origin: dict[str, str] = field(default_factory=_not_yet_trained)
    """For `Record.init`."""
    weights: Weights = field(default_factory=dict)
    """By their names in the new run."""

    @classmethod
    def of(cls, provenance: Provenance, network: str | None, head: str) -> "Start":
        """With what its head has learnt, if the new run has the same one. None: the local network."""
        network = usual_network(provenance.networks(network or "both"))
        model = provenance.model([network])
        own, learnt = model.weights[network], model.heads.get(head, {})
        weights = {f"backbones.{ONLY_NETWORK}.{name}": array for name, array in own.items()}
        weights |= {f"head.{name}": array for name, array in learnt.items()}
        origin, classes = {"pretrained": provenance.source}, TrainingClasses({})
        if provenance.run and provenance.record:
            origin = {"run": str(provenance.run.root), **lineage(provenance.record, network)}
            classes = provenance.training_classes()
        return cls(model.networks[network], classes, origin | {"weights": digest_of(own, learnt)}, weights)

    def with_pools(self, pooled_blocks: int | None) -> "Start":
        """No weight of a shipped backbone depends on them. None: as it was trained."""
        if pooled_blocks is None or self.architecture.backbone not in SHIPPED_BACKBONES:
            return self
        return replace(self, architecture=replace(self.architecture, pooled_blocks=pooled_blocks))

    @property
    def shape(self) -> dict[str, object]:
        """The fields of a recipe that it decides."""
        return {name: getattr(self.architecture, name) for name in SHAPE_FIELDS}

    def applied_to(self, recipe: Recipe) -> Recipe:
        # The pooling stays out of the recipe, as in the runs that were stored before recipes had one.
        return replace(recipe, **self.shape | {"pooling": Recipe.pooling, "bdc_channels": Recipe.bdc_channels})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Teacher:
    """A finished run's networks and classifiers. The student's checkpoints hold a copy, so it resumes without them."""

    networks: dict[str, Architecture]
    origin: dict[str, str] = field(default_factory=_not_yet_trained)
    weights: Weights = field(default_factory=dict)

    @classmethod
    def of(cls, provenance: Provenance, data: Dataset) -> "Teacher":
        run, record = provenance.run, provenance.record
        if not (run and record and is_finished(run)):
            raise UserError(f"A teacher is a finished run, unlike {provenance.source}.")
        if (record.data_fingerprint, record.size) != (data.fingerprint, data.description.size):
            raise UserError(f"The teacher {provenance.source} was not trained on {data.root}, so it has other classes.")
        checkpoint, weights = Checkpoint.load(run.chosen()), Weights()
        for name in record.networks:
            classifier = under(f"heads.{name}.classifier.", checkpoint.weights)
            if classifier.keys() != {"weight", "bias"}:
                raise UserError(
                    f"{provenance.source} has no linear classifier of the training classes. "
                    "A teacher is trained by fusion, manifold-mixup or distill."
                )
            for part, tensors in (("backbones", checkpoint.backbone(name)), ("classifiers", classifier)):
                weights |= {f"teacher.{part}.{name}.{key}": array for key, array in as_arrays(tensors).items()}
        origin = {"teacher": str(run.root), **lineage(record, "all"), "weights": digest_of(weights)}
        return cls({name: Architecture(**fields) for name, fields in record.networks.items()}, origin, weights)
