import contextlib
import io
import json

import numpy as np
import torch
from PIL import Image

from fsldist.__main__ import dispatch
from fsldist.common.randomness import uniform
from fsldist.common.storage import Location
from fsldist.data import synthetic
from fsldist.data.class_splits import Splitter
from fsldist.data.manifest import Description, Split, open_dataset
from fsldist.data.writer import write_dataset
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.run import Run

_TINY = "--recipe demo --width 0.05 --steps 6 --validations 2 --val-episodes 20 --test-episodes 20 --precision fp32"
TINY = {"pretrain": f"{_TINY} --batch-size 6".split(), "metatrain": f"{_TINY} --width 0.2 --queries 3".split()}


def write_glyphs(folder):
    root = Location.of(folder)
    write_dataset(synthetic.samples({"train": 6, "val": 5, "test": 6}, 22), root, synthetic.DESCRIPTION, Splitter())
    return open_dataset(root)


def command(*arguments):
    """Runs a command in this process, and returns its standard output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        dispatch([str(argument) for argument in arguments])
    return output.getvalue()


def evaluate(run, *arguments):
    return json.loads(command("evaluate", run.root, "--json", *arguments))


def tiny_arguments(name, data, out, *more):
    return [name, *TINY[name], "--data", str(data.root), "--out", str(out), "--workers", "0", *map(str, more)]


def tiny_run(name, data, out, *more):
    command(*tiny_arguments(name, data, out, *more))
    return Run(Location.of(out))


def assert_same_weights(first, second, **tolerance):
    first, second = (Checkpoint.load(run.latest) for run in (first, second))
    assert first.step == second.step
    tolerance = tolerance or {"rtol": 0, "atol": 0}
    torch.testing.assert_close(first.weights, second.weights, **tolerance)
    torch.testing.assert_close(first.optimizer, second.optimizer, **tolerance)


def counted_split(counts, name="test"):
    """A split with no images behind it, for samplers."""
    classes = [f"class {number}" for number in range(len(counts))]
    shapes = np.full((sum(counts), 2), 32, np.int32)
    return Split(
        name, Location("/nowhere"), Description("made up", 32), classes, np.array(counts), classes, shapes, [], "0"
    )


def noise(seed, size=(8, 8)):
    return np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)


def file_of(pixels, file_format="PNG", **options):
    buffer = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(buffer, file_format, **options)
    return buffer.getvalue()


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def glyph_photos(counts, first=0):
    """By class name, Pillow images. The classes are none of the `glyphs` fixture's."""
    photos = {}
    for number, (name, count) in enumerate(counts.items()):
        glyph = uniform(0, "photo", number, synthetic.STROKES * 6).reshape(-1, 3, 2) - 0.5
        photos[name] = [synthetic.draw(glyph, 1000 * number + n).resize((48, 40)) for n in range(first, first + count)]
    return photos


def write_photos(root, photos):
    files = {f"{name}/{n}.png": file_of(image) for name, images in photos.items() for n, image in enumerate(images)}
    return write_files(root, files)


def write_timm_model(folder, name):
    """A tiny timm model with random weights, as a folder that timm loads with no download."""
    import timm

    torch.manual_seed(0)
    model = timm.create_model(name)
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    return f"timm:local-dir:{folder}", model.eval()
