"""A classifier's file: making it, using it and exporting it. `fsldist.Classifier` does the same in memory."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fsldist.api.arguments import taking
from fsldist.common.errors import UserError
from fsldist.common.messages import say
from fsldist.common.storage import Location, output_file, updating, without_keys
from fsldist.inference import regions, stored
from fsldist.inference.classifier import Classifier
from fsldist.inference.file_kind import backbone_bytes, require_classifier, require_exportable
from fsldist.inference.labels import Label, label_order
from fsldist.inference.limits import check_onnx_bytes
from fsldist.inference.photos import photos_in
from fsldist.inference.prediction import Prediction
from fsldist.inference.score import Score
from fsldist.settings.classifier_options import ExportOptions, FitOptions, PhotosOptions, PredictOptions, ScoreOptions

OF_A_NEW_ONE = ("model", "weights", "network", "size", "precision", "finetune")
OF_THE_SOURCE = ("nested", "labels", "label_column", "channels", "skip_unreadable")


@taking(FitOptions)
def fit(options: FitOptions) -> Classifier:
    """Makes a classifier from a few photos a class, or changes the photos or the head of one, and writes its file."""
    settings = {name: getattr(options, name) for name in OF_A_NEW_ONE if getattr(options, name)}
    reading = {name: getattr(options, name) for name in OF_THE_SOURCE}
    if options.update:
        require_classifier(Path(options.update))
        if options.finetune:
            raise UserError("--finetune needs the pixels of all photos, which a classifier does not keep. Fit anew.")
        if settings:
            raise UserError(f"--update keeps the classifier's own {next(iter(settings))}. To change that, fit anew.")
    elif options.remove:
        raise UserError("--remove needs --update, which names the classifier.")
    if options.finetune_steps != FitOptions.finetune_steps and not options.finetune:
        raise UserError("--finetune-steps needs --finetune.")
    if not (options.photos or options.remove or (options.update and (options.distinct_photos or options.head))):
        raise UserError("Give a folder of photos, with a folder in it for each class.")
    if options.photos:
        _require_source(str(options.photos))
    if not (options.out or options.update):
        raise UserError("Name the classifier's file with --out.")

    out = output_file(str(options.out or options.update))
    with updating(out):  # A second command waits, and then starts from what this one wrote.
        _check_replaceable(out, options)
        if options.update:
            classifier = Classifier.load(options.update).update(
                options.photos,
                remove=options.remove,
                head=options.head,
                distinct_photos=options.distinct_photos or None,
                **reading,
            )
        else:
            classifier = Classifier.fit(
                options.photos,
                head=options.head,
                finetune_steps=options.finetune_steps,
                distinct_photos=options.distinct_photos,
                **settings,
                **reading,
            )
        stored.save(classifier.contents, out)
    return classifier


def _require_source(place: str) -> None:
    """Before a backbone is loaded."""
    if not Location.of(place).exists():
        raise UserError(f"{place if Location.of(place).is_local else without_keys(place)} does not exist.")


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
    """Classifies the images in files, folders, archives and object stores."""
    require_classifier(Path(options.classifier))
    folder = output_file(str(options.regions)) if options.regions else None
    if folder and options.worth_labelling:
        raise UserError("--regions does not go with --worth-labelling. Draw the listed images with a second command.")
    for given in options.images:
        if folder and folder.is_relative_to(Path(given).resolve()):
            raise UserError(f"--regions lies in {given}, so its drawings would be classified too. Put it elsewhere.")
    classifier, photos = Classifier.load(options.classifier), photos_in(options.images)
    if not classifier.contents.held_out.is_calibrated:
        say("These probabilities are not calibrated: the classifier has too few photos.")
    if count := options.worth_labelling:
        return Predictions(
            classifier.classes, iter(classifier.worth_labelling(photos, count, options.unknown, options.top))
        )
    if not folder:
        return Predictions(classifier.classes, classifier.stream(photos, options.unknown, options.top))
    to_classify, to_draw = itertools.tee(photos)
    predictions = classifier.stream(to_classify, options.unknown, options.top)

    def drawn() -> Iterator[Prediction]:
        for number, (prediction, photo) in enumerate(zip(predictions, to_draw, strict=True), start=1):
            if not prediction.error:
                regions.save(classifier.regions(photo), folder / f"{number}-{Path(str(prediction.path)).stem[:50]}.png")
            yield prediction

    return Predictions(classifier.classes, drawn())


@taking(ScoreOptions)
def score(options: ScoreOptions) -> Score:
    """Scores a classifier on labelled photos that it was not fitted on."""
    require_classifier(Path(options.classifier))
    _require_source(str(options.photos))
    reading = {name: getattr(options, name) for name in OF_THE_SOURCE}
    return Classifier.load(options.classifier).score(options.photos, skip_fitted=options.skip_fitted, **reading)


@taking(PhotosOptions)
def photos(options: PhotosOptions) -> list[dict[str, Any]]:
    """A classifier's photos: each one's `name` and `label` and, where it was held out, its `answer` and that one's
    `probability`."""
    contents = stored.load(Path(options.classifier).expanduser())
    support, held_out = contents.support, contents.held_out
    rows: list[dict[str, Any]] = [
        {"name": name, "label": member.label, "answer": None, "probability": None}
        for name, member in zip(support.names, support.members, strict=True)
    ]
    tried = (
        each[~held_out.stands_in].tolist() for each in (held_out.rows, held_out.answers, held_out.answer_probability)
    )
    for row, answer, probability in zip(*tried, strict=True):
        rows[row] |= {"answer": support.classes[answer], "probability": probability}
    return sorted(rows, key=lambda row: (label_order(row["label"]), row["name"]))


@taking(ExportOptions)
def export(options: ExportOptions) -> Classifier:
    """Writes a classifier as ONNX, with normalisation and head inside and the class names in its metadata."""
    require_classifier(path := Path(options.classifier))
    check_onnx_bytes(backbone_bytes(path))
    require_exportable(out := output_file(str(options.out)), options.replace)
    classifier = Classifier.load(path)
    classifier.export(out, replace=options.replace)
    return classifier
