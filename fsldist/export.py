"""Write a classifier as ONNX."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tyro

from fsldist.cli.parsing import parse, run
from fsldist.common.messages import show
from fsldist.common.storage import output_file
from fsldist.inference.file_kind import backbone_bytes, require_classifier, require_exportable
from fsldist.inference.limits import check_onnx_bytes


@dataclass(frozen=True)
class Options:
    """Write a classifier as ONNX, with normalisation and head inside and the class names in its metadata."""

    classifier: tyro.conf.Positional[Path]
    """A file from `fsldist fit`."""
    out: Path
    """The .onnx file. An earlier export is replaced."""
    replace: bool = False
    """Replace any other file of that name too."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Options, "export", arguments)
    require_classifier(options.classifier)
    check_onnx_bytes(backbone_bytes(options.classifier))
    require_exportable(out := output_file(options.out), options.replace)

    from fsldist import Classifier

    classifier = Classifier.load(options.classifier)
    classifier.export(out, replace=options.replace)
    show(f"Wrote {out}. It takes RGB images [batch, 3, {classifier.model.size}, {classifier.model.size}] from 0 to 1.")


if __name__ == "__main__":
    run(main)
