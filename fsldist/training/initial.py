"""The network of an earlier run, to start training from."""

import hashlib
from dataclasses import dataclass

from fsldist.common.errors import unknown
from fsldist.common.storage import Location
from fsldist.models.architecture import Architecture
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.run import Run
from fsldist.training.config import EPISODIC_NETWORK


@dataclass(frozen=True)
class Initial:
    architecture: Architecture
    checkpoint: Checkpoint
    """The weights, as those of step 0 of the new run."""
    training_classes: dict[str, str]
    origin: dict[str, str]
    """For `run.json`. Its `weights`, a hash, are part of the new run's identity; the path is not."""


def load_initial(place: str, network: str | None) -> Initial:
    run = Run(Location.of(place))
    record = run.record()
    network = network or ("local" if "local" in record.networks else next(iter(record.networks)))
    if network not in record.networks:
        raise unknown("network", network, record.networks)
    weights = Checkpoint.load(run.chosen()).backbone(network)
    digest = hashlib.sha256(b"".join(weights[name].numpy().tobytes() for name in sorted(weights))).hexdigest()
    return Initial(
        Architecture(**record.networks[network]),
        Checkpoint(0, {f"backbones.{EPISODIC_NETWORK}.{name}": tensor for name, tensor in weights.items()}),
        record.training_classes,
        {"run": str(run.root), "network": network, "weights": digest[:16]},
    )
