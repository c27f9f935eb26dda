"""Write a classifier as ONNX, with normalisation and head inside and the class names in its metadata."""

from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.common.messages import show
from fsldist.common.storage import output_file
from fsldist.settings.classifier_options import ExportOptions


def main(arguments: Sequence[str]) -> None:
    (options,) = parse("export", __doc__, arguments, export=ExportOptions)
    size = api.export(**options).model.size
    show(f"Wrote {output_file(options['out'])}. It takes RGB images [batch, 3, {size}, {size}] from 0 to 1.")


if __name__ == "__main__":
    run(main)
