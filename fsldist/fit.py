"""Make a classifier from a few photos a class, or change the photos or the head of one."""

from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse, run
from fsldist.common.messages import show
from fsldist.common.storage import output_file
from fsldist.settings.classifier_options import FitOptions


def main(arguments: Sequence[str]) -> None:
    (options,) = parse("fit", __doc__, arguments, fit=FitOptions)
    classifier, out = api.fit(**options), output_file(options["out"] or options["update"])
    counts = f"{len(classifier.classes):,} classes from {len(classifier.photos):,} photos"
    show(f"Wrote {out}: {counts}, with the {classifier.head.name} head.")
    if classifier.finetuning:
        show(str(classifier.finetuning))
    show(str(classifier.review))
    if classifier.test_score:
        show(str(classifier.test_score))


if __name__ == "__main__":
    run(main)
