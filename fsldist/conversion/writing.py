"""A run that is not trained here, but made of weights from elsewhere."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from typing import Any

from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.common.storage import exclusive
from fsldist.evaluation.model import backbone_code
from fsldist.models.architecture import Architecture
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.run import Record, Run
from fsldist.settings.recipe import PretrainRecipe


def record_of(
    recipe: PretrainRecipe, networks: Mapping[str, Architecture], size: int, origin: dict[str, str]
) -> Record:
    """With no data of its own. recipe: says how it is scored."""
    fields: dict[str, Any] = asdict(recipe.resolved(workers=1, training_images=1))
    return Record(
        command=recipe.command,
        requested=fields,
        recipe=fields,
        networks={name: asdict(architecture) for name, architecture in networks.items()},
        size=size,
        data="",
        data_name="",
        data_fingerprint="",
        training_classes={},
        versions={name: metadata.version(name) for name in ("fsldist", "torch")},
        code={"backbone": code} if (code := backbone_code(networks)) else {},
        init=origin,
    )


def write_run(run: Run, record: Record, weights: Mapping[str, Mapping[str, Tensor]]) -> None:
    """weights: by network. The same may be written again, which completes it. No other run is touched."""
    with exclusive(run.root):
        stored = run.record_if_started()
        if not stored:
            run.create(record)
        elif stored.init != record.init or _networks_of(stored) != _networks_of(record):
            raise UserError(f"{run.root} is another run already. Choose another --out.")
        named = {
            f"backbones.{network}.{key}": tensor for network in weights for key, tensor in weights[network].items()
        }
        Checkpoint(1, named).save(run.latest)


def _networks_of(record: Record) -> str:
    """With the fields that an older record lacks."""
    return json.dumps({name: asdict(Architecture(**fields)) for name, fields in record.networks.items()})
