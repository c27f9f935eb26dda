"""python -m benchmarks.finetuning: what `fit --finetune` gains on new photos, and how long it takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import tyro

from benchmarks.features import first_files
from benchmarks.measuring import now
from fsldist import Classifier
from fsldist.cli.parsing import run
from fsldist.data.locate import locate

MOST_TRIED = 30


@dataclass(frozen=True)
class Options:
    """Fits on the first photos of a split's first classes, and scores the next ones."""

    data: str
    models: tuple[str, ...]
    """Runs, or timm:NAME."""
    split: Literal["val", "test"] = "val"
    classes: int = 10
    photos: int = 30


def main(arguments: Sequence[str]) -> None:
    options = tyro.cli(Options, args=arguments)
    files = first_files(locate(options.data).split(options.split), options.photos + MOST_TRIED)[: options.classes]
    fitted = {label: each[: options.photos] for label, each in enumerate(files)}
    tried = {label: each[options.photos :] for label, each in enumerate(files)}
    print("| model | held back: frozen | tuned | kept | new photos: frozen | --finetune | seconds |")
    print("|---|--:|--:|---|--:|--:|--:|")
    for model in options.models:
        frozen, began = Classifier.fit(fitted, model=model, distinct_photos=True), now()
        tuned = Classifier.fit(fitted, model=model, distinct_photos=True, finetune=True)
        seconds, outcome = now() - began, tuned.finetuning
        assert outcome
        scores = " | ".join(f"{each.score(tried, skip_fitted=True).accuracy:.1f}" for each in (frozen, tuned))
        print(f"| {model} | {outcome.frozen:.1f} | {outcome.tuned:.1f} | {outcome.kept} | {scores} | {seconds:.0f} |")


if __name__ == "__main__":
    run(main)
