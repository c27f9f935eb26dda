"""How large a classifier may be."""

from fsldist.common.errors import UserError

LIMITS = {"photos": 50_000, "classes": 5_000, "local descriptors": 250_000, "pixels to fine-tune on": 10**9}
MOST_PHOTOS_WITH_DETAILS = 5_000
"""Past it a classifier keeps pooled features alone, which take a seventeenth of the room."""
MOST_ONNX_BYTES = 2**31 - 2**24
"""Of weights: an ONNX file is one protobuf message, of under 2 GiB, and the graph takes some."""


def check_count(what: str, count: int) -> None:
    if count > LIMITS[what]:
        remedy = " Use a head on pooled features, such as simpleshot." if what == "local descriptors" else ""
        raise UserError(f"A classifier holds at most {LIMITS[what]:,} {what}, and this would have more.{remedy}")


def check_onnx_bytes(count: int) -> None:
    if count > MOST_ONNX_BYTES:
        raise UserError(
            f"An ONNX file holds under 2 GiB, and this one would have {count / 2**30:.2f}. "
            "Fit with a smaller backbone or, with a head on local descriptors, with fewer photos."
        )
