"""The network of an earlier run, or a pretrained one, to start training from."""

import functools
import hashlib
from dataclasses import dataclass

from torch import Tensor

from fsldist.common.errors import unknown
from fsldist.common.storage import Location
from fsldist.models.architecture import Architecture
from fsldist.models.pretrained import fetch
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
    origin = {"run": str(run.root), "network": network}
    return _initial(Architecture(**record.networks[network]), weights, record.training_classes, origin)


@functools.cache
def pretrained_initial(backbone: str, size: int) -> Initial:
    architecture, weights, _ = fetch(backbone, size)
    return _initial(architecture, weights, {}, {"pretrained": backbone})


def _initial(
    architecture: Architecture, weights: dict[str, Tensor], classes: dict[str, str], origin: dict[str, str]
) -> Initial:
    digest = hashlib.sha256(b"".join(weights[name].numpy().tobytes() for name in sorted(weights))).hexdigest()
    named = {f"backbones.{EPISODIC_NETWORK}.{name}": tensor for name, tensor in weights.items()}
    return Initial(architecture, Checkpoint(0, named), classes, origin | {"weights": digest[:16]})
