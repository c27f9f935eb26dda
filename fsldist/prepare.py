"""Turn images into WebDataset shards with a manifest, split by class into train, val and test."""

from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.common.messages import show
from fsldist.settings.options import PrepareOptions


def main(arguments: Sequence[str]) -> None:
    (options,) = parse("prepare", __doc__, arguments, prepare=PrepareOptions)
    data = api.prepare(**options)
    show(f"Prepared {data.title} in {data.root}, with the fingerprint {data.fingerprint}\n{data.audit}")
    show("The full lists are in audit.json, and a sample of the images is in preview.png.")


if __name__ == "__main__":
    run(main)
