"""A classifier's one file: safetensors, with its description as JSON. Nothing is pickled."""

import hashlib
import json
import sysconfig
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from fsldist.common.errors import UserError, check_format
from fsldist.common.messages import say
from fsldist.common.normalisation import MEAN, STD
from fsldist.common.plugins import passed_classes
from fsldist.common.storage import replacing
from fsldist.data.transforms import Transform
from fsldist.evaluation.head_choice import HEADS, HeadChoice
from fsldist.evaluation.model import Model, as_arrays, as_tensors, backbone_code
from fsldist.inference.blend.head import AUTO, BlendChoice
from fsldist.inference.decision import HeldOut
from fsldist.inference.file_kind import KEY, require_classifier
from fsldist.inference.photos import Reading, whole_photo
from fsldist.inference.support import Member, Support
from fsldist.models.architecture import Architecture
from fsldist.runs.checkpoints import under

FORMAT_VERSION = 3


@dataclass(frozen=True)
class Contents:
    model: Model
    reading: Reading
    head: HeadChoice
    support: Support
    held_out: HeldOut
    conditioned: dict[str, Tensor]
    """What spares `predict` a fit. It is empty for a head on descriptors, where it would double the file."""
    distinct_photos: bool


def preprocessing(transform: Transform) -> dict[str, Any]:
    """For other programs. `load` takes it from the networks and `whole_photo`."""
    return {
        "centre_crop_of_shorter_side": transform.crop,
        "squash": transform.squash,
        "resampling": transform.resampling,
        "keeps_input_size": transform.keeps_input_size,
    }


def save(contents: Contents, path: Path) -> None:
    model, support = contents.model, contents.support
    description = {
        "format": FORMAT_VERSION,
        "classes": support.classes,
        "size": model.size,
        "preprocessing": preprocessing(contents.reading.transform) | {"mean": MEAN, "std": STD},
        "reading_of_format_1": contents.reading.of_format_1,
        "whole_photo": contents.reading.transform == whole_photo(model.transform),
        "precision": model.precision,
        "distinct_photos": contents.distinct_photos,
        "networks": {name: asdict(architecture) for name, architecture in model.networks.items()},
        "step": model.step,
        "head": {"name": contents.head.name, "arguments": contents.head.arguments},
        "code": _code(model, contents.head),
        "python": sysconfig.get_python_version(),
        "photos": [member._asdict() for member in support.members],
    }
    groups = {f"networks/{name}": as_tensors(weights) for name, weights in model.weights.items()}
    groups |= {f"heads/{name}": as_tensors(weights) for name, weights in model.heads.items()}
    groups["held_out"] = {field.name: getattr(contents.held_out, field.name) for field in fields(HeldOut)}
    groups |= {"support": {"features": support.features}, "conditioned": contents.conditioned}
    tensors = {f"{group}/{name}": t.cpu().contiguous() for group, named in groups.items() for name, t in named.items()}
    with replacing(path) as file:
        file.write(safetensors.torch.save(tensors, {KEY: json.dumps(description)}))


def _code(model: Model, head: HeadChoice) -> dict[str, str | None]:
    return {"backbone": backbone_code(model.networks), "head": head.code}


def holds_all_of(contents: Contents, other: Contents) -> bool:
    """Whether `other` has no photo and no weights that would be lost with it."""
    ours, theirs = ({(str(m.label), m.pixel_hash) for m in each.support.members} for each in (contents, other))
    return theirs <= ours and _hash_of_weights(contents.model) == _hash_of_weights(other.model)


def _hash_of_weights(model: Model) -> bytes:
    digest = hashlib.sha256()
    for group in (model.weights, model.heads):
        for name in sorted(group):
            for key in sorted(group[name]):
                digest.update(group[name][key].tobytes())
    return digest.digest()


def load(path: Path) -> Contents:
    try:
        description = json.loads(require_classifier(path))
        if description["format"] not in (1, 2):
            check_format(path, description["format"], FORMAT_VERSION)
        # Copies: they then outlive the file, and are aligned as before saving, on which the order of sums depends.
        tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
        if description["format"] == 1:
            _upgrade_format_1(description, tensors)
        if description["format"] in (1, 2):
            description |= {"whole_photo": False, "precision": "fp32"}
        networks = {name: Architecture(**each) for name, each in description["networks"].items()}
        heads = {name.split("/")[1] for name in tensors if name.startswith("heads/")}
        model = Model(
            networks,
            {name: as_arrays(under(f"networks/{name}/", tensors)) for name in networks},
            description["size"],
            description["step"],
            {name: as_arrays(under(f"heads/{name}/", tensors)) for name in heads},
            description["precision"],
        )
        # A user's own head may have that name too. It then has code.
        is_blend = description["head"]["name"] == AUTO and description.get("code", {}).get("head", "") is None
        head = (BlendChoice if is_blend else HeadChoice)(**description["head"])
        members = [Member(**photo) for photo in description["photos"]]
        support = Support(members, tensors["support/features"], head.kind.uses_descriptors)
        held_out, conditioned = HeldOut(**under("held_out/", tensors)), under("conditioned/", tensors)
        _check_code(path, description, model, head)
        transform = whole_photo(model.transform) if description["whole_photo"] else model.transform
        reading = Reading(transform, description["reading_of_format_1"])
        return Contents(model, reading, head, support, held_out, conditioned, description["distinct_photos"])
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise UserError(f"{path} is damaged: {error}") from None


def _check_code(path: Path, description: dict[str, Any], model: Model, head: HeadChoice) -> None:
    names = {"head": [head.name], "backbone": [network.backbone for network in model.networks.values()]}
    for what, code in _code(model, head).items():
        if description.get("code", {}).get(what, code) == code:
            continue
        # A class that a program passes is known by its bytecode, which differs with the version of Python.
        is_passed = any((what, name) in passed_classes for name in names[what])
        if not is_passed or description.get("python") == sysconfig.get_python_version():
            raise UserError(
                f"The code of your {what} has changed since {path} was fitted, so what it holds of its photos no "
                "longer fits. Put that code back, or fit it anew."
            )
        say(f"{path} was fitted under another Python, so your {what} is taken to be the same, unchecked.")


def _upgrade_format_1(description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Its photos were held out singly and counted alike. They stay so until it is updated, to keep its answers."""
    description |= {"distinct_photos": False, "reading_of_format_1": True}
    old, head = description["head"], HeadChoice(description["head"]["name"])
    if head.name not in HEADS.reserved:  # No other was shipped then.
        HEADS.require_own(head.name)
    options = {name: old[name] for name in ("c", "k", "temperature", "transductive") if head.takes(name)}
    description["head"] = {"name": head.name, "arguments": head.changed(**options).arguments | old["more"]}
    count = len(tensors["held_out/rows"])
    tensors["held_out/stands_in"] = torch.zeros(count, dtype=torch.bool)
    tensors["held_out/weights"] = torch.ones(count, dtype=torch.float64) / count
    tensors["held_out/effective_count"] = torch.tensor(count, dtype=torch.float64)
    tensors["held_out/scenes"] = torch.arange(len(description["photos"]))
