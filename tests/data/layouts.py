"""One small data set, written in each layout that `prepare` reads, to the layouts' documented structure."""

import io
import json
import pickle
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.io import savemat

from tests.helpers import file_of, noise

SPLIT_OF = {"apple": "train", "crab": "train", "train": "train", "oak_tree": "val", "rose": "test", "sea": "test"}
CLASSES = list(SPLIT_OF)
IMAGES = [(name, 3 * number + copy) for number, name in enumerate(CLASSES) for copy in range(3)]
SPLITS = ("train", "val", "test")
BOX = (4, 2, 24, 18)


def pixels(seed):
    return noise(seed, (32, 32))


def png(seed):
    return file_of(pixels(seed))


def in_split(split):
    return [(name, seed) for name, seed in IMAGES if SPLIT_OF[name] == split]


def card():
    classes = "\n".join(f"{split} = {json.dumps([c for c in CLASSES if SPLIT_OF[c] == split])}" for split in SPLITS)
    return f'size = 32\nimages = 18\nimages_per_class = 3\n[classes]\n{classes}\n[aliases]\ncra = "crab"\n'


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def tar_of(files, mode="w"):
    def write(buffer):
        with tarfile.open(fileobj=buffer, mode=mode) as archive:
            for name, content in files.items():
                content = content.encode() if isinstance(content, str) else content
                info = tarfile.TarInfo(name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))

    return saved(write)


def zip_of(files):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)

    return saved(write)


def folders():
    return {f"{name}/{seed}.png": png(seed) for name, seed in IMAGES}


def folders_by_class():
    return {f"data/{SPLIT_OF[name]}/{name}/{seed}.png": png(seed) for name, seed in IMAGES}


def folders_by_image():
    return {f"{['Train', 'valid', 'test'][seed % 3]}/{name}/{seed}.PNG": png(seed) for name, seed in IMAGES}


def folders_spelt_otherwise():
    spelt = {"crab": "cra", "oak_tree": "004.Oak Tree", "rose": "n01234567-ROSE", "sea": "Sea"}
    litter = [
        "__MACOSX/apple/._0.png",
        "apple/._0.png",
        "apple/.DS_Store",
        "sea/Thumbs.db",
        "apple/.ipynb_checkpoints/0.png",
    ]
    return {f"{spelt.get(name, name)}/a.b {seed}.png": png(seed) for name, seed in IMAGES} | dict.fromkeys(litter, b"x")


def tar():
    return {"all.tar.gz": tar_of({f"./top/{name}": file for name, file in reversed(folders().items())}, "w:gz")}


def zip_archive():
    return {"all.zip": zip_of(folders_by_class())}


def archive_a_class():
    return {f"{name}.tar": tar_of({f"{s}.png": png(s) for n, s in IMAGES if n == name}) for name in CLASSES}


def parquet(images=IMAGES):
    columns = {
        "img": [{"bytes": png(seed), "path": None} for _, seed in images],
        "fine_label": [CLASSES.index(name) if name else -1 for name, _ in images],
        "coarse_label": [0] * len(images),
    }
    table = pa.table(
        columns, metadata={"huggingface": json.dumps({"info": {"features": {"fine_label": {"names": CLASSES}}}})}
    )
    parts = {"train": table.take(list(range(0, len(images), 2))), "test": table.take(list(range(1, len(images), 2)))}
    return {
        f"data/{split}-00000-of-00001.parquet": saved(lambda b, t=part: pq.write_table(t, b))
        for split, part in parts.items()
    }


def flat():
    return {f"images/{seed}.png": png(seed) for _, seed in IMAGES}


def ravi():
    rows = {split: "".join(f"{seed}.png,{name}\n" for name, seed in in_split(split)) for split in SPLITS}
    return flat() | {f"{split}.csv": "filename,label\n" + text for split, text in rows.items()}


def feat():
    rows = {split: "".join(f"{seed}.png,{name},0,1\n" for name, seed in in_split(split)) for split in SPLITS}
    return flat() | {f"split/{split}.csv": "filename, label\n" + text for split, text in rows.items()}


def easyfsl():
    rows = "".join(f"{name},{seed % 3}.png\n" for name, seed in IMAGES)
    return {f"all/{name}/{seed % 3}.png": png(seed) for name, seed in IMAGES} | {
        "labels.csv": "class_name,image_name\n" + rows
    }


def webdataset():
    def shard(images):
        return tar_of(
            {
                f"{n}.{kind}": content
                for n, (name, seed) in enumerate(images)
                for kind, content in (("cls", str(CLASSES.index(name))), ("png", png(seed)))
            }
        )

    return {"0.tar": shard(IMAGES[:7]), "1.tar": shard(IMAGES[7:]), "classnames.txt": "\n".join(CLASSES)}


def cifar_python():
    def part(images):
        data = np.array([pixels(seed).transpose(2, 0, 1).ravel() for _, seed in images])
        return pickle.dumps({b"data": data, b"fine_labels": [CLASSES.index(name) for name, _ in images]}, 2)

    meta = pickle.dumps({b"fine_label_names": [name.encode() for name in CLASSES]}, 2)
    files = {"meta": meta, "train": part(IMAGES[:11]), "test": part(IMAGES[11:])}
    return {
        "cifar-100-python.tar.gz": tar_of({f"cifar-100-python/{name}": file for name, file in files.items()}, "w:gz")
    }


def cifar_binary():
    records = [bytes([0, CLASSES.index(name)]) + pixels(seed).transpose(2, 0, 1).tobytes() for name, seed in IMAGES]
    names = "\n".join(CLASSES).replace("crab", "cra") + "\n\n"
    return {
        "c/train.bin": b"".join(records[:11]),
        "c/test.bin": b"".join(records[11:]),
        "c/fine_label_names.txt": names,
    }


def cub():
    paths = [f"{CLASSES.index(name) + 1:03d}.{name}/{seed}.png" for name, seed in IMAGES]

    def table(values):
        return "".join(f"{number} {value}\n" for number, value in enumerate(values, start=1))

    files = {f"images/{path}": png(seed) for path, (_, seed) in zip(paths, IMAGES, strict=True)} | {
        "images/001.apple/0_rgb.png": png(0),
        "images.txt": table(paths),
        "classes.txt": table(f"{number:03d}.{name}" for number, name in enumerate(CLASSES, start=1)),
        "image_class_labels.txt": table(CLASSES.index(name) + 1 for name, _ in IMAGES),
        "bounding_boxes.txt": table(["4.0 2.0 20.0 16.0"] * 18),
    }
    return {
        "CUB_200_2011.tgz": tar_of({f"CUB_200_2011/{n}": f for n, f in files.items()} | {"attributes.txt": ""}, "w:gz")
    }


def dogs():
    stems = {
        f"n0208562{CLASSES.index(name)}-{name}/n0208562{CLASSES.index(name)}_{seed}": seed for name, seed in IMAGES
    }
    edges = "<xmin>4</xmin><ymin>2</ymin><xmax>23</xmax><ymax>17</ymax>"
    xml = f"<annotation><object><bndbox>{edges}</bndbox></object></annotation>"
    return {  # As in the real data set, a file named .jpg may be a PNG.
        "images.tar": tar_of({f"Images/{stem}.jpg": png(seed) for stem, seed in stems.items()}),
        "annotation.tar": tar_of({f"Annotation/{stem}": xml for stem in stems}),
    }


def _cars_mat(name_field, rows, **more):
    fields = [(field, object) for field in ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", name_field)]
    annotations = np.array([(5, 3, 24, 18, CLASSES.index(name) + 1, file) for name, file in rows], fields)
    return saved(lambda buffer: savemat(buffer, {"annotations": annotations, **more}))


def cars_devkit():
    files = {"devkit/cars_meta.mat": saved(lambda buffer: savemat(buffer, {"class_names": np.array(CLASSES, object)}))}
    for folder, mat, images in (
        ("cars_train", "devkit/cars_train_annos", IMAGES[:9]),
        ("cars_test", "cars_test_annos_withlabels", IMAGES[9:]),
    ):
        files |= {f"{folder}/{n:05d}.jpg": png(seed) for n, (_, seed) in enumerate(images)}
        files[f"{mat}.mat"] = _cars_mat("fname", [(name, f"{n:05d}.jpg") for n, (name, _) in enumerate(images)])
    return files


def cars_combined():
    rows = [(name, f"car_ims/{seed:06d}.jpg") for name, seed in IMAGES]
    return {
        "car_ims.tgz": tar_of({f"car_ims/{seed:06d}.jpg": png(seed) for _, seed in IMAGES}, "w:gz"),
        "cars_annos.mat": _cars_mat("relative_im_path", rows, class_names=np.array(CLASSES, object)),
    }


def _array(split):
    return np.array([pixels(seed) for _, seed in in_split(split)])


def _numbers(split):
    return [CLASSES.index(name) for name, _ in in_split(split)]


def ren():
    def content(split):
        rows = {
            name: [n for n, (other, _) in enumerate(in_split(split)) if other == name] for name, _ in in_split(split)
        }
        return pickle.dumps({"image_data": _array(split), "class_dict": rows}, 5)

    return {f"mini-imagenet-cache-{split.replace('val', 'validation')}.pkl": content(split) for split in SPLITS}


def gidaris():
    names = {name: number for number, name in enumerate(CLASSES)}
    sources = {
        "train_phase_train": "train",
        "train_phase_val": "train",
        "train_phase_test": "train",
        "val": "val",
        "test": "test",
    }
    return {
        f"miniImageNet_category_split_{file}.pickle": pickle.dumps(
            {"data": _array(split), "labels": _numbers(split), "catname2label": names}
        )
        for file, split in sources.items()
    }


def metaoptnet():
    return {
        f"CIFAR_FS_{split}.pickle": pickle.dumps({"data": _array(split), "labels": list(np.array(_numbers(split)))}, 3)
        for split in SPLITS
    }


def tiered_png():
    files = {}
    for split in SPLITS:
        files[f"{split}_images_png.pkl"] = pickle.dumps(
            [np.frombuffer(png(seed), np.uint8)[:, None] for _, seed in in_split(split)], 2
        )
        files[f"{split}_labels.pkl"] = pickle.dumps({"label_specific": np.array(_numbers(split))}, 2)
    return {"tiered-imagenet.tar": tar_of({f"tiered-imagenet/{name}": file for name, file in files.items()})}


def tiered_bgr_npz():
    files = {
        f"{split}_images.npz": saved(lambda b, s=split: np.savez(b, images=_array(s)[..., ::-1])) for split in SPLITS
    }
    return files | {f"{split}_labels.pkl": pickle.dumps({"labels": _numbers(split)}) for split in SPLITS}


WITH_BOXES = [cub, dogs, cars_devkit, cars_combined]
ALL = [
    *(folders, folders_by_class, folders_by_image, folders_spelt_otherwise, tar, zip_archive, archive_a_class),
    *(parquet, ravi, feat, easyfsl, webdataset, cifar_python, cifar_binary, *WITH_BOXES),
    *(ren, gidaris, metaoptnet, tiered_png, tiered_bgr_npz),
]
