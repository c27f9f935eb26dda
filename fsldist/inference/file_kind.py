"""Telling a classifier's file from any other, with no wait for torch."""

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


def require_exportable(path: Path) -> None:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, "onnx", "Exporting")
    if path.suffix.lower() != ".onnx":
        raise UserError(f"The exported file must end in .onnx, unlike {path}.")
