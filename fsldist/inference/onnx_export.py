"""A classifier as one ONNX file."""

import json
import logging
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fsldist.common.errors import UserError
from fsldist.common.storage import replacing
from fsldist.inference.fitted_head import FittedHead
from fsldist.inference.limits import check_onnx_bytes
from fsldist.inference.stored import Contents, preprocessing

OUTPUTS = ["logits", "probabilities", "familiarity"]
RATES = (0.01, 0.02, 0.05, 0.1, 0.2)


class _Whole(nn.Module):
    def __init__(self, extractor: nn.Module, conditioned: FittedHead, scale: float) -> None:
        super().__init__()
        self.extractor, self.head, self.conditioned, self.scale = extractor, conditioned.head, conditioned, scale

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self.extractor(255 * images.permute(0, 2, 3, 1))
        logits = self.scale * self.conditioned.logits(features)
        return logits, logits.softmax(dim=1), self.conditioned.familiarity(features)


def check_size(contents: Contents) -> None:
    """Before any work is done."""
    backbones = sum(array.nbytes for weights in contents.model.weights.values() for array in weights.values())
    head = contents.conditioned.values() or [contents.support.features]
    check_onnx_bytes(backbones + sum(tensor.nbytes for tensor in head))


def export(contents: Contents, extractor: nn.Module, conditioned: FittedHead, path: Path) -> None:
    size, held_out = contents.model.size, contents.held_out
    portable = replace(conditioned, state=conditioned.head.portable(conditioned.state))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Whole(extractor, portable, float(held_out.scale)).eval(),
                (torch.zeros(2, 3, size, size),),
                input_names=["images"],
                output_names=OUTPUTS,
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"This backbone and head cannot be exported: {error.__cause__ or error}") from None
    assert program
    # A head may keep more than it was given.
    check_onnx_bytes(
        sum(
            value.const_value.nbytes
            for value in program.model.graph.initializers.values()
            if value.const_value is not None
        )
    )
    _without_paths(program.model)
    metadata = {
        "classes": contents.support.classes,
        "size": size,
        "preprocessing": preprocessing(contents.reading.transform),
        "calibrated": held_out.is_calibrated,
        "unknown_below": {rate: held_out.threshold(rate) for rate in RATES if held_out.can_reject(rate)},
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    content = program.model_proto.SerializeToString()
    _check(content, _Whole(extractor, conditioned, float(held_out.scale)), size)
    with replacing(path) as file:
        file.write(content)


def _without_paths(model: Any) -> None:
    """The exporter notes on each node the source files that it came from."""
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
    model.graph.metadata_props.clear()


@torch.no_grad()
def _check(content: bytes, original: _Whole, size: int) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    images = torch.rand(3, 3, size, size, generator=torch.Generator().manual_seed(0))
    found, expected = torch.from_numpy(session.run(["logits"], {"images": images.numpy()})[0]), original(images)[0]
    # Loose, since rounding may put a descriptor on the other side of WATF's threshold.
    if not (difference := float((found - expected).abs().max())) <= 0.01 * float(expected.abs().max()) + 1e-4:
        raise UserError(f"ONNX Runtime's logits differ from ours by {difference:.3g}, so nothing was written.")
