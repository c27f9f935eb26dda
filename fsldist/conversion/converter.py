"""From a checkpoint of another code base to a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from fsldist.common.errors import UserError, few, listing
from fsldist.common.messages import say
from fsldist.common.storage import Location, output_location
from fsldist.conversion.code_bases import NETWORKS, Settings, settle, weight_names
from fsldist.conversion.matching import Match, find_prefix, grouped
from fsldist.conversion.reading import read_tensors, without_wrappers
from fsldist.conversion.writing import record_of, write_run
from fsldist.evaluation.model import as_arrays, digest_of
from fsldist.models.architecture import SHIPPED_BACKBONES, Architecture
from fsldist.models.backbone import Pooling
from fsldist.models.pretrained import fetch
from fsldist.runs.run import Record, Run
from fsldist.settings.recipe import ONLY_NETWORK, QUICK_RESNET, TIMM, PretrainRecipe

Tensors = Mapping[str, Tensor]
Converted = tuple[Architecture, dict[str, Tensor], Match]


def convert_checkpoint(
    checkpoint: str | Path,
    backbone: str,
    out: str | Path | Location,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    size: int | None = None,
    *,
    slope: float | None = None,
    pooled_blocks: int | None = None,
    pooling: Pooling | None = None,
    width: float | None = None,
    key: str = "",
) -> Run:
    """Writes the run, and says what it took the weights for and which it dropped."""
    given = Settings(_per_channel("mean", mean), _per_channel("std", std), size, slope, pooled_blocks, pooling)
    _check_options(backbone, given, width)
    run, file = Run(output_location(out)), Path(checkpoint)
    run.record_if_started()
    tensors, key = read_tensors(file), without_wrappers(f"{key.removesuffix('.')}.") if key else ""
    if not any(name.startswith(key) for name in tensors):
        raise UserError(f"{file} has no weights under --key {key!r}. It has:{listing(grouped(list(tensors), ''))}")

    with torch.random.fork_rng([]):  # The fresh weights are replaced, and the caller's seed is not ours.
        if backbone in SHIPPED_BACKBONES:
            architecture, weights, match = _four_blocks(tensors, backbone, given, key)
        elif backbone.startswith(TIMM):
            architecture, weights, match = _timm(tensors, backbone, given, key)
        else:
            architecture, weights, match = _own(tensors, backbone, given, width or 1.0, key)
    assert architecture.size
    if not architecture.shape(architecture.size)[0]:
        raise UserError(f"Images of {architecture.size} pixels are too small for this backbone.")

    write_run(run, _record(file, architecture, weights), {ONLY_NETWORK: weights})
    if dropped := grouped(match.left_over(), match.prefix):
        say(f"Dropped, as no part of the backbone:{listing(dropped, most=50)}")
    return run


def _per_channel(name: str, values: Sequence[float] | None) -> list[float] | None:
    if values is None:
        return None
    if len(values) not in (1, 3):
        raise UserError(f"--{name} takes one value, or one each for red, green and blue.")
    return [float(value) for value in values] * (3 // len(values))


def _check_options(backbone: str, given: Settings, width: float | None) -> None:
    if backbone == QUICK_RESNET:
        raise UserError(f"No other code base has {backbone}, so there is nothing to convert.")
    if (given.mean is None) != (given.std is None):
        raise UserError("Give --mean and --std together.")
    if (
        given.mean
        and given.std
        and not all(0 <= m <= 1 and 0 < s <= 1 for m, s in zip(given.mean, given.std, strict=True))
    ):
        raise UserError("--mean and --std are those of pixels from 0 to 1, and --std is above 0. Divide by 255.")
    is_own = Architecture(backbone).is_own
    takes_width = is_own and "width" not in Architecture(backbone).unread_fields()
    if width is not None and not takes_width:
        raise UserError("--width is for a backbone of your own that takes one.")
    if backbone not in SHIPPED_BACKBONES and given.known().keys() & {"slope", "pooled_blocks", "pooling"}:
        raise UserError("--slope, --pooled-blocks and --pooling are for conv4 and resnet12.")
    if backbone == "resnet12" and given.slope not in (None, 0.1):
        raise UserError("The slope of resnet12 is 0.1. For another, write the backbone as a file of your own.")
    if is_own and not (given.mean and given.size):
        raise UserError(f"Give the --mean, --std and --size with which {backbone} was trained. Weights do not say.")


def _four_blocks(tensors: Tensors, backbone: str, given: Settings, key: str) -> Converted:
    networks = [network for network in NETWORKS if network.backbone == backbone]
    places = {each.layers: find_prefix(tensors, weight_names(each.layers).values(), key) for each in networks}
    layers = max(places, key=lambda each: places[each][1])
    prefix, names = places[layers][0], weight_names(layers)
    if (first := tensors.get(f"{prefix}{layers[0][1]}.weight")) is None or first.ndim != 4:
        raise UserError(
            f"The checkpoint holds no {backbone} of DN4, RFS, FEAT or LibFewShot. Its weights are named "
            f"{few(list(tensors))}. Write any other network as a backbone of your own, and name that."
        )
    width = min(len(first) / 64, 8)
    fresh = Architecture(backbone, width).build().state_dict()
    # BatchNorm subtracts a mean from a convolution's output, and so the convolution's bias can go into that mean.
    biases = {ours: f"{conv}.bias" for ours, conv, _ in layers if f"{prefix}{conv}.bias" in tensors}
    match = Match(tensors, prefix, names | biases)
    weights = match.weights(fresh | {ours: fresh[f"{ours}.norm.bias"] for ours in biases}, backbone)
    for ours in biases:
        weights[f"{ours}.norm.running_mean"] = weights[f"{ours}.norm.running_mean"] - weights.pop(ours)

    alike = [network for network in networks if network.layers == layers]
    candidates, settings = settle([each for each in alike if each.left_its_mark(prefix, tensors)] or alike, given)
    assert settings.pooled_blocks is not None and settings.pooling
    is_cropped_alike = all(each.cropping == candidates[0].cropping for each in candidates)
    say(f"Read as {' or '.join(each.title for each in candidates)}, with {settings.as_options()}.")
    architecture = Architecture(
        backbone,
        width,
        settings.pooled_blocks,
        size=settings.size,
        slope=settings.slope,
        pooling=settings.pooling,
        normalisation=_normalisation(settings),
        cropping=candidates[0].cropping if is_cropped_alike else None,
    )
    return architecture, weights, match


def _timm(tensors: Tensors, backbone: str, given: Settings, key: str) -> Converted:
    architecture, fresh, size = fetch(backbone, given.size, download=False)
    import timm  # An extra, which `fetch` has asked for.

    assert architecture.pretrained
    described = architecture.pretrained | (_normalisation(given) if given.mean else {})
    classifier = getattr(timm.get_pretrained_cfg(architecture.pretrained["name"]), "classifier", None) or ()
    spare = [f"{name}." for name in ([classifier] if isinstance(classifier, str) else classifier)]
    match = _by_own_names(tensors, fresh, key, spare)
    weights = match.weights(fresh, backbone)
    say(f"Read as {backbone}, with {Settings(described['mean'], described['std'], size).as_options()}.")
    return replace(architecture, pretrained=described, size=size), weights, match


def _own(tensors: Tensors, backbone: str, given: Settings, width: float, key: str) -> Converted:
    architecture = Architecture(backbone, width, size=given.size, normalisation=_normalisation(given))
    fresh = architecture.build().state_dict()
    match = _by_own_names(tensors, fresh, key)
    return architecture, match.weights(fresh, backbone), match


def _by_own_names(tensors: Tensors, fresh: Tensors, key: str, spare: Sequence[str] = ()) -> Match:
    """For a backbone that holds the very network, as `model`."""
    names = {name: without_wrappers(name.removeprefix("model.")) for name in fresh}
    return Match(tensors, find_prefix(tensors, names.values(), key)[0], names, spare)


def _normalisation(settings: Settings) -> dict[str, list[float]]:
    assert settings.mean and settings.std
    return {"mean": list(settings.mean), "std": list(settings.std)}


def _record(file: Path, architecture: Architecture, weights: Tensors) -> Record:
    assert architecture.size
    pooled_blocks = architecture.pooled_blocks if architecture.backbone in SHIPPED_BACKBONES else None
    recipe = PretrainRecipe(
        steps=1, backbone=architecture.backbone, width=architecture.width, pooled_blocks=pooled_blocks
    )
    origin = {"converted": file.name, "weights": digest_of(as_arrays(dict(weights)))}
    return record_of(recipe, {ONLY_NETWORK: architecture}, architecture.size, origin)
