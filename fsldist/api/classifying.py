"""A classifier's file: making it, using it and exporting it. `fsldist.Classifier` does the same in memory."""

from collections.abc import Iterator
from pathlib import Path

from fsldist.api.arguments import taking
from fsldist.common.errors import UserError
from fsldist.common.messages import say
from fsldist.common.storage import output_file, replacing, updating
from fsldist.inference import stored
from fsldist.inference.classifier import Classifier, Prediction
from fsldist.inference.file_kind import backbone_bytes, require_classifier, require_exportable
from fsldist.inference.labels import Label
from fsldist.inference.limits import check_onnx_bytes
from fsldist.settings.options import ExportOptions, FitOptions, PredictOptions

OF_A_NEW_ONE = ("head", "model", "network", "size")
OF_THE_SOURCE = ("nested", "labels", "label_column", "channels", "skip_unreadable")


@taking(FitOptions)
def fit(options: FitOptions) -> Classifier:
    """Makes a classifier from a few photos a class, or changes the photos of one, and writes its file."""
    settings = {name: getattr(options, name) for name in OF_A_NEW_ONE if getattr(options, name) is not None}
    reading = {name: getattr(options, name) for name in OF_THE_SOURCE}
    if options.update:
        require_classifier(Path(options.update))
        if settings:
            raise UserError(f"--update keeps the classifier's own {next(iter(settings))}. To change that, fit anew.")
    elif options.remove:
        raise UserError("--remove needs --update, which names the classifier.")
    if not (options.photos or options.remove or (options.update and options.distinct_photos)):
        raise UserError("Give a folder of photos, with a folder in it for each class.")
    if options.photos and not Path(options.photos).exists():
        raise UserError(f"{options.photos} does not exist.")
    if not (options.out or options.update):
        raise UserError("Name the classifier's file with --out.")

    out = output_file(str(options.out or options.update))
    with updating(out):  # A second command waits, and then starts from what this one wrote.
        _check_replaceable(out, options)
        if options.update:
            classifier = Classifier.load(options.update).update(
                options.photos, remove=options.remove, distinct_photos=options.distinct_photos or None, **reading
            )
        else:
            classifier = Classifier.fit(options.photos, distinct_photos=options.distinct_photos, **settings, **reading)
        stored.save(classifier.contents, out)
    return classifier


def _check_replaceable(out: Path, options: FitOptions) -> None:
    if not out.exists() or (options.update and output_file(str(options.update)) == out):
        return
    require_classifier(out, replacing=True)
    if not options.replace:
        raise UserError(
            f"{out} is a classifier already, and may be the only record of its photos. Add to it with --update, "
            "choose another name, or pass --replace to lose it."
        )


class Predictions:
    """Each is worked out as it is asked for, in bounded memory. One that could not be read has an `error`."""

    def __init__(self, classes: list[Label], predictions: Iterator[Prediction]) -> None:
        self.classes, self._predictions = classes, predictions

    def __iter__(self) -> Iterator[Prediction]:
        return self._predictions


@taking(PredictOptions)
def predict(options: PredictOptions) -> Predictions:
    """Classifies the images in files and folders."""
    require_classifier(Path(options.classifier))
    folder = output_file(str(options.regions)) if options.regions else None
    for given in options.images:
        if folder and folder.is_relative_to(Path(given).resolve()):
            raise UserError(f"--regions lies in {given}, so its drawings would be classified too. Put it elsewhere.")
    classifier = Classifier.load(options.classifier)
    predictions = classifier.stream(options.images, options.unknown)
    if not classifier.contents.held_out.is_calibrated:
        say("These probabilities are not calibrated: the classifier has too few photos.")

    def drawn() -> Iterator[Prediction]:
        for number, prediction in enumerate(predictions, start=1):
            if folder and not prediction.error:
                with replacing(folder / f"{number}-{Path(str(prediction.path)).stem[:50]}.png") as file:
                    classifier.regions(prediction.path).save(file, "PNG")
            yield prediction

    return Predictions(classifier.classes, drawn())


@taking(ExportOptions)
def export(options: ExportOptions) -> Classifier:
    """Writes a classifier as ONNX, with normalisation and head inside and the class names in its metadata."""
    require_classifier(path := Path(options.classifier))
    check_onnx_bytes(backbone_bytes(path))
    require_exportable(out := output_file(str(options.out)), options.replace)
    classifier = Classifier.load(path)
    classifier.export(out, replace=options.replace)
    return classifier
