"""Telling a classifier's file and an export from any other, with no wait for torch."""

import math
from pathlib import Path

from safetensors import SafetensorError, safe_open

from fsldist.common.errors import UserError, require

KEY = "fsldist classifier"


def require_classifier(path: Path, replacing: bool = False) -> str:
    """Returns its description, as JSON."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    remedy = "Only a classifier is replaced: choose another name." if replacing else "`fsldist fit` makes one."
    try:
        with safe_open(path, "numpy") as file:
            return (file.metadata() or {})[KEY]
    except (SafetensorError, OSError, KeyError):
        raise UserError(f"{path} is not a classifier, or is damaged. {remedy}") from None


def backbone_bytes(path: Path) -> int:
    """Of a classifier's networks in fp32, from its file's header alone."""
    with safe_open(path, "numpy") as file:
        names = [name for name in list(file.keys()) if name.startswith("networks/")]
        return 4 * sum(math.prod(file.get_slice(name).get_shape()) for name in names)


def require_exportable(path: Path, replace: bool) -> None:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, "onnx", "Exporting")
    if path.suffix.lower() != ".onnx":
        raise UserError(f"The exported file must end in .onnx, unlike {path}.")
    if path.exists() and not replace and not _is_an_export(path):
        raise UserError(f"{path} exists, and is no export of a classifier. Choose another name, or pass --replace.")


def _is_an_export(path: Path) -> bool:
    """Such a file can be made again. ONNX Runtime's quantiser keeps our metadata, but names itself as producer."""
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except (DecodeError, OSError):
        return False
    return model.producer_name == "pytorch" and "unknown_below" in {entry.key for entry in model.metadata_props}
