"""Make a classifier from a few photos a class, with no training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from fsldist.cli.parsing import named_options, parse, run
from fsldist.common.bounds import InputSize
from fsldist.common.errors import UserError
from fsldist.common.storage import output_file
from fsldist.inference.defaults import DEFAULT_MODEL
from fsldist.inference.file_kind import require_classifier
from fsldist.training.trained import Trained


@dataclass(frozen=True)
class Options:
    """Make a classifier from a few photos a class, with no training, or change the photos of one."""

    photos: tyro.conf.Positional[Path | None] = None
    """A folder or archive with a folder for each class."""
    model: str = DEFAULT_MODEL
    """A run, or timm:NAME for a pretrained backbone."""
    out: Path | None = None
    """The classifier's file. None, with --update: that file."""
    head: str | None = None
    """As in evaluate. None: an episodic run's own, else the one that measured best."""
    network: str = "both"
    """Of a pretraining run: local, global or both."""
    size: InputSize | None = None
    """The input size of a timm backbone. None: its own, or 224 where that is over 384."""
    update: Path | None = None
    """A classifier to add the photos to. Those that it has are not needed, nor embedded again."""
    remove: tuple[str, ...] = ()
    """With --update, classes and photos (CLASS/FILE) to take out first."""
    nested: Literal["top", "leaf"] | None = None
    """With folders in folders, which of them are the classes."""
    skip_unreadable: bool = False
    """List the photos that cannot be used and go on without them."""


def _checked_output(options: Options, named: set[str]) -> Path:
    if options.update:
        require_classifier(options.update)
        if fixed := sorted(named & {"model", "head", "network", "size"}):
            raise UserError(f"--update keeps the classifier's own {fixed[0]}. To change that, fit anew.")
    elif options.remove:
        raise UserError("--remove needs --update, which names the classifier.")
    else:
        trained = Trained(options.model, size=options.size)
        trained.networks(options.network)
        trained.recipe.head_choice.changed(options.head)
    if not (options.photos or options.remove):
        raise UserError("Give a folder of photos, with a folder in it for each class.")
    if options.photos and not options.photos.exists():
        raise UserError(f"{options.photos} does not exist.")
    if not (out := options.out or options.update):
        raise UserError("Name the classifier's file with --out.")
    if (out := output_file(out)).exists():
        require_classifier(out, replacing=True)
    return out


def main(arguments: Sequence[str]) -> None:
    options = parse(Options, "fit", arguments)
    out = _checked_output(options, named_options(arguments))

    from fsldist import Classifier

    if options.update:
        classifier = Classifier.load(options.update).update(
            options.photos, remove=options.remove, nested=options.nested, skip_unreadable=options.skip_unreadable
        )
    else:
        settings = {name: getattr(options, name) for name in ("model", "head", "network", "size", "nested")}
        classifier = Classifier.fit(options.photos, skip_unreadable=options.skip_unreadable, **settings)
    classifier.save(out)
    counts = f"{len(classifier.classes):,} classes from {len(classifier.photos):,} photos"
    print(f"Wrote {out}: {counts}, with the {classifier.head.name} head.\n{classifier.review}")


if __name__ == "__main__":
    run(main)
