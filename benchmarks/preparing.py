"""`prepare` on photos, against a Pillow and ShardWriter loop. Both are whole programs, start-up included."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measuring import Row
from benchmarks.programs import fsldist, python
from benchmarks.setting import Setting

CLASSES = 20
PHOTOS = {(500, 375): 10_000, (800, 600): 4000, (4032, 3024): 200}

PLAIN = """
import io, pathlib, sys
import webdataset
from PIL import Image, ImageOps

with webdataset.ShardWriter(sys.argv[2] + "/%05d.tar", maxcount=5000, verbose=0) as shards:
    for label, folder in enumerate(sorted(pathlib.Path(sys.argv[1]).iterdir())):
        for path in sorted(folder.iterdir()):
            image = ImageOps.cover(Image.open(path).convert("RGB"), (168, 168))
            buffer = io.BytesIO()
            image.save(buffer, "JPEG", quality=95, subsampling=0)
            shards.write({"__key__": f"{label}-{path.stem}", "jpg": buffer.getvalue(), "cls": label})
"""


def write_photos(folder: Path, size: tuple[int, int], count: int) -> None:
    """Noise at several scales, which makes JPEG files about as large as photos'. Each class repeats one."""
    generator = np.random.default_rng(0)
    for number in range(CLASSES):
        layers = (generator.integers(0, 256, (size[1] // n, size[0] // n, 3), np.uint8) for n in (64, 16, 4))
        coarse, middle, fine = (Image.fromarray(layer).resize(size) for layer in layers)
        first = folder / str(number) / "0.jpg"
        first.parent.mkdir(parents=True)
        Image.blend(Image.blend(coarse, middle, 0.3), fine, 0.2).save(first, quality=92)
        for copy in range(1, count // CLASSES):
            first.with_stem(str(copy)).hardlink_to(first)


def preparing(setting: Setting) -> Iterator[Row]:
    for size, count in PHOTOS.items():
        photos, plain, ours = setting.fresh_path(), setting.fresh_path(), setting.fresh_path()
        write_photos(photos, size, count)
        plain.mkdir()
        baseline, command = python("-c", PLAIN, photos, plain), fsldist("prepare", photos, "--out", ours)
        task = f"prepare, {count:,} photos of {size[0]} × {size[1]}"
        note = f"synthetic, {(photos / '0' / '0.jpg').stat().st_size / 1000:,.0f} kB each"
        yield Row(task, baseline.seconds, command.seconds, "s", note, command.megabytes)
