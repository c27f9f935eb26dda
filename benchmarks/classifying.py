"""The sweep of the classifier's commands and its Python class, on synthetic JPEG files of 500 × 375."""

import functools
from collections.abc import Iterator
from pathlib import Path

import torch
from PIL import Image
from torchvision import transforms

from benchmarks.measuring import Row, once
from benchmarks.measuring import seconds as median_seconds
from benchmarks.preparing import CLASSES, write_photos
from benchmarks.programs import fsldist, python
from benchmarks.setting import Setting
from fsldist import Classifier
from fsldist.common.hardware import default_device
from fsldist.common.normalisation import MEAN, STD
from fsldist.data import synthetic
from fsldist.evaluation.model import Model, as_tensors
from fsldist.evaluation.provenance import Provenance
from fsldist.heads.base import unit
from fsldist.models.architecture import build_backbones
from fsldist.settings.recipe import PretrainRecipe
from fsldist.training.meter import forward_flops

FOLDER = 5000
SAMPLED = 100


def _write_classes(folder: Path, classes: int, photos_each: int = 5) -> Path:
    for sample in synthetic.samples({"test": classes}, photos_each):
        (path := folder / f"{sample.source}.jpg").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(sample.content).resize((500, 375)).save(path, quality=92)  # type: ignore[arg-type]
    return folder


@torch.no_grad()
def plain_seconds(model: Model, paths: list[Path]) -> float:
    """For one photo, in a loop over the same networks: Pillow, torchvision's transforms, a batch of one."""
    device, backbones = default_device(), build_backbones(model.networks).eval()
    for name, backbone in backbones.to(device).items():
        backbone.load_state_dict(as_tensors(model.weights[name]))
    steps = [transforms.Resize(round(model.size * 92 / 84)), transforms.CenterCrop(model.size), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])
    prototypes = torch.randn(CLASSES, model.feature_shape(local=False)[1], device=device)

    def classify(path: Path) -> int:
        inputs = transform(Image.open(path).convert("RGB"))[None].to(device)
        features = torch.cat([unit(each.image_features(inputs, False)[0, 0]) for each in backbones.values()])  # type: ignore[operator]
        return int((prototypes @ features).softmax(dim=0).argmax())

    classify(paths[0])
    return once(lambda: list(map(classify, paths))) / len(paths)


def classifying(setting: Setting) -> Iterator[Row]:
    few, many, folder = _write_classes(setting.fresh_path(), CLASSES), setting.fresh_path(), setting.fresh_path()
    _write_classes(many, FOLDER // 5)
    labelled = _write_classes(setting.fresh_path(), CLASSES, 10)
    write_photos(folder, (500, 375), FOLDER)
    paths = sorted(folder.glob("*/*.jpg"))[:: FOLDER // SAMPLED]
    imports = min(python("-c", "import torch, torchvision").seconds for _ in range(3))
    ours = setting.run or str(setting.untrained(PretrainRecipe(width=setting.width), setting.large_images).root)
    for source in (ours, *setting.models):
        model, file = Provenance(source).model(), setting.fresh_path()
        name = f"{source if model.pretrained else 'a run'}, {model.size} px"
        flops, plain = forward_flops(build_backbones(model.networks), model.size), plain_seconds(model, paths)
        timed = functools.partial(_timed, name, flops)
        if source == ours:  # Another backbone would only add the embedding that `predict` is timed for.
            yield timed(
                "fit, 1,000 classes of 5", FOLDER, None, "fit", many, "--model", source, "--out", f"{file}.many"
            )
        yield timed("fit, 20 classes of 5", 100, None, "fit", few, "--model", source, "--out", file)
        one = min(fsldist("predict", file, paths[0]) for _ in range(3))
        yield Row(
            "predict, 1 photo",
            imports,
            one.seconds,
            "s",
            f"{name}; the baseline only imports torch and torchvision",
            one.megabytes,
        )
        yield timed("predict, 5,000 photos", FOLDER, imports + FOLDER * plain, "predict", file, folder)
        yield timed("score, 200 photos", 200, None, "score", file, labelled, "--skip-fitted")
        yield timed("photos", 0, None, "photos", file)
        classifier = Classifier.load(file)
        yield Row(
            "Classifier.predict, 1 photo",
            plain,
            median_seconds(functools.partial(classifier.predict, paths[:1])),
            "s",
            name,
        )
        in_python = once(functools.partial(classifier.predict, sorted(folder.glob("*/*.jpg"))[:1000]))
        yield Row("Classifier.predict, 1,000 photos", 1000 * plain, in_python, "s", name)
        yield timed("export", 0, None, "export", file, "--out", f"{file}.onnx")


def _timed(model: str, flops: int, task: str, photos: int, baseline: float | None, *arguments: object) -> Row:
    seconds, memory = fsldist(*arguments)
    return Row(task, baseline, seconds, "s", model, memory, photos * flops / seconds)
