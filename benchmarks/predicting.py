"""python -m benchmarks.predicting: `predict` with the default model against a plain loop, and what bf16 changes."""

import io
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from benchmarks.classifying import plain_seconds
from benchmarks.features import first_files
from benchmarks.measuring import now
from benchmarks.programs import fsldist, python
from fsldist import Classifier
from fsldist.cli.parsing import run_with_messages
from fsldist.data.locate import locate
from fsldist.inference.classifier import DEFAULT_MODEL
from fsldist.settings.recipe import TIMM

CLASSES, FITTED, PREDICTED, SAMPLED = 20, 5, 50, 100


@dataclass(frozen=True)
class Options:
    """Fits on 5 photos of each of 20 test classes, and classifies 1,000 others as JPEG files of 500 × 375."""

    data: str


def main(arguments: Sequence[str]) -> None:
    files = first_files(locate(tyro.cli(Options, args=arguments).data).split("test"), FITTED + PREDICTED)[:CLASSES]
    with tempfile.TemporaryDirectory() as scratch:
        for label, of_class in enumerate(files):
            for number, content in enumerate(of_class):
                path = Path(scratch, "fitted" if number < FITTED else "new", f"class {label}", f"{number}.jpg")
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.open(io.BytesIO(content)).resize((500, 375)).save(path, quality=92)
        paths, answers, seconds = sorted(Path(scratch).glob("new/*/*")), {}, {}
        for precision in ("fp32", "auto"):
            classifier = Classifier.fit(Path(scratch, "fitted"), precision=precision)
            began = now()
            answers[precision] = np.array([each.label for each in classifier.predict(paths)])
            seconds[f"`Classifier.predict`, precision {precision}"] = now() - began
        classifier.save(file := Path(scratch, "file"))
        loop = len(paths) * plain_seconds(classifier.model, paths[:: len(paths) // SAMPLED])
        start_up = python("-c", f"import timm; timm.create_model({DEFAULT_MODEL.removeprefix(TIMM)!r})")
        whole = fsldist("predict", file, Path(scratch, "new"))
    print(f"| {len(paths):,} photos | plain loop | fsldist | ratio |\n|---|--:|--:|--:|")
    rows = [(name, loop, ours) for name, ours in seconds.items()]
    for name, plain, ours in [*rows, ("`fsldist predict`, both with start-up", loop + start_up.seconds, whole.seconds)]:
        print(f"| {name} | {plain:.1f} s | {ours:.1f} s | {plain / ours:.2f}× |")
    print(f"\nAnswers that are those of fp32: {(answers['auto'] == answers['fp32']).mean():.1%}")


if __name__ == "__main__":
    run_with_messages(main)  # The baseline runs in this process, and public code leaves the allocator as it is.
