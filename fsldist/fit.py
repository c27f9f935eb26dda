"""Make a classifier from a few photos a class, with no training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import tyro

from fsldist.cli.parsing import named_options, parse, run
from fsldist.common.bounds import InputSize
from fsldist.common.errors import UserError
from fsldist.common.messages import show
from fsldist.common.storage import output_file, updating
from fsldist.data.sources.sample import Nested
from fsldist.inference.defaults import DEFAULT_MODEL
from fsldist.inference.file_kind import require_classifier
from fsldist.training.trained import Trained

if TYPE_CHECKING:
    from fsldist import Classifier


@dataclass(frozen=True)
class Options:
    """Make a classifier from a few photos a class, with no training, or change the photos of one."""

    photos: tyro.conf.Positional[Path | None] = None
    """A folder or archive with a folder for each class, or with a table of labels. Its test split is only scored."""
    model: str = DEFAULT_MODEL
    """A run, or timm:NAME for a pretrained backbone."""
    out: Path | None = None
    """The classifier's file. None, with --update: that file."""
    replace: bool = False
    """Replace a classifier that is at --out, and so lose what it holds."""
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
    nested: Nested | None = None
    """With folders in folders, the classes: the outer ones, each inner one, or inner ones merged by name."""
    labels: str | None = None
    """Where the classes come from: `folders`, `tables`, or a table's name or pattern. None: all, which must agree."""
    label_column: str | None = None
    """The table's column with the class, where it has no usual name."""
    channels: Literal["rgb", "bgr"] | None = None
    """The colour order of arrays. Needed for npz files, which come in both."""
    distinct_photos: bool = False
    """Take photos that look nearly the same for separate shots, as from a fixed camera, and not for a burst."""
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
    if not (options.photos or options.remove or (options.update and options.distinct_photos)):
        raise UserError("Give a folder of photos, with a folder in it for each class.")
    if options.photos and not options.photos.exists():
        raise UserError(f"{options.photos} does not exist.")
    if not (out := options.out or options.update):
        raise UserError("Name the classifier's file with --out.")
    return output_file(out)


def _check_replaceable(out: Path, options: Options) -> None:
    if not out.exists() or (options.update and output_file(options.update) == out):
        return
    require_classifier(out, replacing=True)
    if not options.replace:
        raise UserError(
            f"{out} is a classifier already, and may be the only record of its photos. Add to it with --update, "
            "choose another name, or pass --replace to lose it."
        )


def _classifier(options: Options) -> "Classifier":
    from fsldist import Classifier

    of_the_source = ("nested", "labels", "label_column", "channels", "skip_unreadable")
    reading = {name: getattr(options, name) for name in of_the_source}
    if options.update:
        return Classifier.load(options.update).update(
            options.photos, remove=options.remove, distinct_photos=options.distinct_photos or None, **reading
        )
    settings = {name: getattr(options, name) for name in ("model", "head", "network", "size", "distinct_photos")}
    return Classifier.fit(options.photos, **settings, **reading)


def main(arguments: Sequence[str]) -> None:
    options = parse(Options, "fit", arguments)
    out = _checked_output(options, named_options(arguments))
    with updating(out):  # A second command waits, and then starts from what this one wrote.
        _check_replaceable(out, options)

        from fsldist.inference import stored

        classifier = _classifier(options)
        stored.save(classifier.contents, out)
    counts = f"{len(classifier.classes):,} classes from {len(classifier.photos):,} photos"
    show(f"Wrote {out}: {counts}, with the {classifier.head.name} head.\n{classifier.review}")
    if classifier.test_score:
        show(str(classifier.test_score))


if __name__ == "__main__":
    run(main)
