"""The network of an earlier run, or a pretrained one, to start training from."""

import functools
import hashlib
from dataclasses import dataclass

from torch import Tensor

from fsldist.data.seen import TrainingClasses
from fsldist.evaluation.model import as_tensors
from fsldist.models.architecture import Architecture
from fsldist.models.pretrained import fetch
from fsldist.runs.checkpoints import Checkpoint
from fsldist.training.config import EPISODIC_NETWORK
from fsldist.training.trained import Trained


@dataclass(frozen=True)
class Initial:
    architecture: Architecture
    checkpoint: Checkpoint
    """The weights, as those of step 0 of the new run."""
    training_classes: TrainingClasses
    origin: dict[str, str]
    """For `run.json`. Its `weights`, a hash, are part of the new run's identity; the path is not."""


def load_initial(trained: Trained, network: str) -> Initial:
    model = trained.model([network])
    assert trained.run and trained.record
    origin = {"run": str(trained.run.root), "network": network}
    return _initial(model.networks[network], as_tensors(model.weights[network]), trained.training_classes(), origin)


@functools.cache
def pretrained_initial(backbone: str, size: int) -> Initial:
    architecture, weights, _ = fetch(backbone, size)
    return _initial(architecture, weights, TrainingClasses({}), {"pretrained": backbone})


def _initial(
    architecture: Architecture, weights: dict[str, Tensor], classes: TrainingClasses, origin: dict[str, str]
) -> Initial:
    digest = hashlib.sha256(b"".join(weights[name].numpy().tobytes() for name in sorted(weights))).hexdigest()
    named = {f"backbones.{EPISODIC_NETWORK}.{name}": tensor for name, tensor in weights.items()}
    return Initial(architecture, Checkpoint(0, named), classes, origin | {"weights": digest[:16]})
