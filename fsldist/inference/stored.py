"""A classifier's one file: safetensors, with its description as JSON. Nothing is pickled."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from fsldist.common.errors import UserError, check_format
from fsldist.common.normalisation import MEAN, STD
from fsldist.common.storage import replacing
from fsldist.data.transforms import TEST_MARGIN
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model, as_arrays, as_tensors
from fsldist.inference.decision import HeldOut
from fsldist.inference.file_kind import KEY, require_classifier
from fsldist.inference.support import Member, Support
from fsldist.models.architecture import Architecture
from fsldist.runs.checkpoints import under

FORMAT_VERSION = 1
PREPROCESSING = {"centre_crop_of_shorter_side": 1 / TEST_MARGIN, "resampling": "bilinear", "mean": MEAN, "std": STD}


@dataclass(frozen=True)
class Contents:
    model: Model
    head: HeadChoice
    support: Support
    held_out: HeldOut
    conditioned: dict[str, Tensor]
    """What spares `predict` a fit. It is empty for a head on descriptors, where it would double the file."""


def save(contents: Contents, path: Path) -> None:
    if path.exists():
        require_classifier(path, replacing=True)
    model, support = contents.model, contents.support
    description = {
        "format": FORMAT_VERSION,
        "classes": support.classes,
        "size": model.size,
        "preprocessing": PREPROCESSING,
        "networks": {name: asdict(architecture) for name, architecture in model.networks.items()},
        "step": model.step,
        "head": asdict(contents.head),
        "photos": [member._asdict() for member in support.members],
    }
    groups = {f"networks/{name}": as_tensors(weights) for name, weights in model.weights.items()}
    groups |= {f"heads/{name}": as_tensors(weights) for name, weights in model.heads.items()}
    groups |= {"support": {"features": support.features}, "held_out": vars(contents.held_out)}
    groups |= {"conditioned": contents.conditioned}
    tensors = {f"{group}/{name}": t.cpu().contiguous() for group, named in groups.items() for name, t in named.items()}
    with replacing(path) as file:
        file.write(safetensors.torch.save(tensors, {KEY: json.dumps(description)}))


def load(path: Path) -> Contents:
    try:
        description = json.loads(require_classifier(path))
        check_format(path, description["format"], FORMAT_VERSION)
        # Copies: they then outlive the file, and are aligned as before saving, on which the order of sums depends.
        tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
        networks = {name: Architecture(**fields) for name, fields in description["networks"].items()}
        heads = {name.split("/")[1] for name in tensors if name.startswith("heads/")}
        model = Model(
            networks,
            {name: as_arrays(under(f"networks/{name}/", tensors)) for name in networks},
            description["size"],
            description["step"],
            {name: as_arrays(under(f"heads/{name}/", tensors)) for name in heads},
        )
        support = Support([Member(**photo) for photo in description["photos"]], tensors["support/features"])
        held_out = HeldOut(**under("held_out/", tensors))
        return Contents(model, HeadChoice(**description["head"]), support, held_out, under("conditioned/", tensors))
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise UserError(f"{path} is damaged: {error}") from None
