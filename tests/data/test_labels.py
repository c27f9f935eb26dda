"""Classes from folders and tables, in the layouts of public data sets and labelling tools.

No image is decoded here. Each file holds its true class as text, so any wrong label shows.
"""

import json
import pickle
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsldist.common.errors import UserError
from fsldist.data.sources.sample import Hints
from fsldist.data.sources.source import Source
from tests.data import layouts
from tests.data.layouts import saved, tar_of, zip_of
from tests.helpers import write_files

TREES = ["ash", "elm", "oak"]
ROWS = list(enumerate(TREES * 2))
"""Each image's number and class."""


def images(pattern, rows=ROWS):
    return {pattern.format(n=n, c=c): c for n, c in rows}


def unlabelled(pattern):
    return dict.fromkeys(images(pattern), "no class")


def table(header, pattern, rows=ROWS):
    lines = (pattern.format(n=n, c=c, i=TREES.index(c), hot=[int(c == t) for t in TREES]) for n, c in rows)
    return "\n".join([*filter(None, [header]), *lines]) + "\n"


def shifted(by):
    """The same numbers with other classes, as where each split counts its files from 0."""
    return [(n, TREES[(n + by) % 3]) for n, _ in ROWS]


def each_split(make, splits=("train", "valid", "test")):
    return {name: file for by, split in enumerate(splits) for name, file in make(split, shifted(by)).items()}


def parquet(columns):
    return saved(lambda buffer: pq.write_table(pa.table(columns), buffer))


def embedded(rows=ROWS, **columns):
    columns = columns or {"label": [c for _, c in rows]}
    return parquet({"image": [{"bytes": c.encode(), "path": f"{n}.jpg"} for n, c in rows], **columns})


def shard(number, field):
    members = images(f"{number:05d}{{n:04d}}.jpg")
    return tar_of(members | {name.replace("jpg", "json"): json.dumps({field: c}) for name, c in members.items()})


def read(root, files, **hints):
    with Source(write_files(root, files), Hints(**hints)) as source:
        return list(source.samples()), source.account()


ONE_HOT = "{hot[0]},{hot[1]},{hot[2]}"
FOLDERS = images("{c}/{n}.jpg")
FLAT = images("images/{n}.jpg")
SPLIT = each_split(lambda split, rows: images(split + "/{c}/{n}.jpg", rows))
TRAIN = images("train/{c}/t{n}.jpg")
WORKBOOK = zip_of({"xl/sharedStrings.xml": "<sst><si><t>0.jpg</t></si><si><t>1.jpg</t></si></sst>"})
ALL_SPLITS = {"train": 6, "val": 6, "test": 6}

# By name: the files, the options, the images of each split, and what must be named as passed over.
READABLE = {
    "one-hot tables in each split": (
        each_split(
            lambda split, rows: (
                images(split + "/{n}.jpg", rows)
                | {f"{split}/_classes.csv": table("filename, ash, elm, oak", "{n}.jpg," + ONE_HOT, rows)}
            )
        ),
        {},
        ALL_SPLITS,
        [],
    ),
    "one-hot floats, an empty column, and metadata": (
        images("ISIC_Training_Input/ISIC_Training_Input/ISIC_{n}.jpg")
        | unlabelled("ISIC_Test_Input/ISIC_9{n}.jpg")
        | {
            "Training_GroundTruth.csv": table("image,ash,elm,oak,UNK", "ISIC_{n},{hot[0]}.0,{hot[1]}.0,{hot[2]}.0,0.0"),
            "Training_Metadata.csv": table("image,site", "ISIC_{n},site{hot[0]}"),
            "Test_Metadata.csv": table("image,site", "ISIC_9{n},site{hot[0]}"),
        },
        {},
        {"train": 6},
        ["Training_Metadata.csv", "ISIC_Test_Input/ISIC_90.jpg"],
    ),
    "one-hot, with one class in a split": (
        images("train/{n}.jpg")
        | {"train/_classes.csv": table("filename,ash,elm,oak", "{n}.jpg," + ONE_HOT)}
        | {"valid/0.jpg": "oak", "valid/_classes.csv": "filename,ash,elm,oak\n0.jpg,0,0,1"},
        {},
        {"train": 6, "val": 1},
        [],
    ),
    "one-hot chosen over another column": (
        FLAT | {"a.csv": table("file,site,ash,elm,oak", "{n}.jpg,site{hot[0]}," + ONE_HOT)},
        {"label_column": "one-hot"},
        {None: 6},
        [],
    ),
    "JSON Lines in each split": (
        each_split(
            lambda split, rows: (
                images(split + "/{n}.jpg", rows)
                | {f"{split}/metadata.jsonl": table("", '{{"file_name": "{n}.jpg", "label": "{c}"}}', rows)}
            )
        ),
        {},
        ALL_SPLITS,
        [],
    ),
    "tables at the top for splits with the same file names": (
        each_split(
            lambda split, rows: (
                images(split + "_images/{n}.jpg", rows) | {f"{split}.csv": table("id,label", "{n},{c}", rows)}
            )
        ),
        {},
        ALL_SPLITS,
        [],
    ),
    "a JSON list": (
        FLAT | {"a.json": json.dumps([{"image": f"/data/upload/2/0a1b2c3d-{n}.jpg", "choice": [c]} for n, c in ROWS])},
        {"label_column": "choice"},
        {None: 6},
        [],
    ),
    "a JSON list under a key": (
        FLAT
        | {
            "a.json": json.dumps(
                {"info": [{"x": 1}], "data": [{"file": f, "label": c} for f, c in FLAT.items()]}, indent=1
            )
        },
        {},
        {None: 6},
        [],
    ),
    "a workbook beside its CSV": (
        FLAT | {"a.xlsx": WORKBOOK, "a.csv": table("file,class", "{n}.jpg,{c}"), "b.xlsx": "damaged"},
        {},
        {None: 6},
        ["a.xlsx", "b.xlsx"],
    ),
    "folders that each bring their table": (
        each_split(
            lambda site, rows: (
                images(site + "/{n}.jpg", rows) | {f"{site}/a.csv": table("file,class", "{n}.jpg,{c}", rows)}
            ),
            ("north", "south"),
        ),
        {},
        {None: 12},
        [],
    ),
    "a JSON mapping": (FLAT | {"a.json": json.dumps(images("{n}.jpg"))}, {}, {None: 6}, []),
    "a Parquet table": (
        FLAT | {"a.parquet": parquet({"file_name": list(FLAT), "kind": list(FLAT.values())})},
        {"label_column": "Kind"},
        {None: 6},
        [],
    ),
    "JSON in a folder of its own": (
        FLAT | {f"notes/{n}.jpg.json": json.dumps({"about": {"kind": c}}, indent=1) for n, c in ROWS},
        {"label_column": "about.kind"},
        {None: 6},
        [],
    ),
    "JSON in shards": ({f"{n:05d}.tar": shard(n, "label") for n in (0, 1)}, {}, {None: 12}, []),
    "JSON in shards of splits, with its own field": (
        {"trees-train-0000.tar": shard(0, "kind"), "trees-val-0000.tar": shard(1, "kind")},
        {"label_column": "kind"},
        {"train": 6, "val": 6},
        [],
    ),
    "JSON in shards, and a table with failed downloads": (
        {
            "00000.tar": shard(0, "label"),
            "00000.parquet": parquet({"key": [f"{n:09d}" for n in range(7)], "label": (TREES * 3)[:7]}),
        },
        {},
        {None: 6},
        ["000000006"],
    ),
    "parts of images, twice in two letter cases": (
        {
            name: c
            for start in ("HAM", "ham")
            for part in (1, 2)
            for name, c in images(f"{start}_images_part_{part}/S_{part}{{n}}.jpg").items()
        }
        | {"a.csv": table("lesion_id,image_id,dx", "L{n},S_1{n},{c}\nL{n},S_2{n},{c}")},
        {"label_column": "dx"},
        {None: 12},
        ["ham_images_part_1/S_10.jpg"],
    ),
    "URLs and Windows paths": (
        images("images/a {n}.jpg")
        | {"a.csv": table("url,class", "https://host/x/a%20{n}.jpg?size=2,{c}", ROWS[:3])}
        | {"b.csv": table("where;class", r"C:\old\A {n}.PNG;{c}", ROWS[3:])},
        {},
        {None: 6},
        [],
    ),
    "lists with no header": (
        FLAT | {"train.txt": table("", "images/{n}.jpg {c}", ROWS[:3]), "val.txt": table("", "{n}.jpg {c}", ROWS[3:])},
        {},
        {"train": 3, "val": 3},
        [],
    ),
    "a list that lies beside the masks": (
        images("images/a{n}.jpg")
        | unlabelled("annotations/trimaps/a{n}.png")
        | {"annotations/list.txt": table("#Image CLASS-ID SPECIES\n#ID: 1:37 Class ids", "a{n} {c} 1")},
        {},
        {None: 6},
        ["annotations/trimaps/a0.png"],
    ),
    "a column by its number": (FLAT | {"a.csv": table("", "{n}.jpg,7,{c}")}, {"label_column": "3"}, {None: 6}, []),
    "an index column and a title": (
        FLAT | {"a.csv": table("My trees,,\n\n,Photo,Label", "{n},{n}.jpg,{c}")},
        {},
        {None: 6},
        [],
    ),
    "a split column with an unknown split": (
        images("{n}.jpg") | {"a.csv": table("file,label,split", "{n}.jpg,{c},train", ROWS[:5]) + "5.jpg,oak,extra"},
        {},
        {"train": 5},
        ["5.jpg"],
    ),
    "a table of class names is not about numbered images": (
        FLAT | {"a.csv": table("id,label", "{n},{c}"), "classes.csv": "id,class_name\n0,oak\n1,elm\n2,ash"},
        {},
        {None: 6},
        ["classes.csv"],
    ),
    "placeholders": (
        images("train/{n}.jpg")
        | unlabelled("test/{n}.jpg")
        | {
            "trainLabels.csv": table("id,label", "{n},{c}"),
            "test.csv": table("id,label", "{n},ash"),
            "sample_output.csv": table("path,label", "train/{n}.jpg,0"),
            "test_2.csv": table("id,label", "{n},"),
            "test_3.csv": table("id,site", "{n},site{i}"),
            "SampleSubmission.csv": table("id,label", "{n},{c}", shifted(1)),
        },
        {},
        {"train": 6},
        ["test/0.jpg", "test.csv", "test_2.csv", "test_3.csv", "SampleSubmission.csv"],
    ),
    "folders for train and a table for val": (
        TRAIN | images("val/v{n}.jpg") | {"val_labels.csv": table("ImageId,Class", "v{n},{c}").replace("ash", "Ash")},
        {},
        {"train": 6, "val": 6},
        [],
    ),
    "folders of images in each class, and a list with boxes": (
        images("train/{c}/images/{n}.JPEG")
        | images("val/images/val_{n}.JPEG")
        | unlabelled("test/images/test_{n}.JPEG")
        | {"val/val_annotations.txt": table("", "val_{n}.JPEG\t{c}\t0\t0\t47\t47")}
        | {"train/ash/ash_boxes.txt": "0.JPEG\t0\t0\t9\t9\n3.JPEG\t1\t1\t8\t8"},
        {},
        {"train": 6, "val": 6},
        ["test/images/test_0.JPEG", "train/ash/ash_boxes.txt"],
    ),
    "a table that numbers the folders": (
        SPLIT | {"a.csv": table("path,class", "train/{c}/{n}.jpg,{i}")},
        {},
        ALL_SPLITS,
        [],
    ),
    "a table in each class's folder": (
        FOLDERS | {f"{c}/gt.csv": table("file;label", "{n}.jpg;{c}", ROWS[i::3]) for i, c in enumerate(TREES)},
        {},
        {None: 6},
        [],
    ),
    "lists that select from larger folders": (
        images("train/{c}/{n}.jpg")
        | {
            f"{split}.csv": f"class_name,image_name\n{c},{n}.jpg"
            for split, (n, c) in zip(ALL_SPLITS, ROWS, strict=False)
        },
        {},
        {"train": 1, "val": 1, "test": 1},
        ["train/ash/3.jpg"],
    ),
    "unrelated and headerless tables beside folders": (
        SPLIT
        | {
            "anno_test.csv": table("", "{n}.jpg,30,52,{i}"),
            "train.txt": table("", "{c}/{n}.jpg {i}"),
            "prices.csv": "id,price\n1,5\n2,5\n3,6\n70,6\n80,7\n90,7\n99,7".encode("utf-16"),
            "names.csv": "ash\nelm",
            "notes.csv": table("file,note", "train/{c}/{n}.jpg,note {n}"),
            "README.txt": "See 0.jpg for an example",
            "broken.json": "{",
        },
        {},
        ALL_SPLITS,
        ["anno_test.csv", "train.txt", "prices.csv", "names.csv", "notes.csv", "README.txt", "broken.json"],
    ),
    "splits beside other folders": (
        SPLIT | unlabelled("images to test/{n}.jpg") | images("test_blurred/{c}/{n}.jpg") | {"cover.png": "no class"},
        {},
        ALL_SPLITS,
        ["images to test/0.jpg", "test_blurred/ash/0.jpg", "cover.png"],
    ),
    "splits with a prefix, each twice": (
        images("seg_train/seg_train/{c}/{n}.jpg")
        | images("seg_test/seg_test/{c}/{n}.jpg")
        | unlabelled("seg_pred/seg_pred/{n}.jpg"),
        {},
        {"train": 6, "test": 6},
        ["seg_pred/seg_pred/0.jpg"],
    ),
    "splits beside a copy of them, and beside all the images": (
        {f"trees/{folder}{name}": c for name, c in SPLIT.items() for folder in ("", "trees/")}
        | images("trees/images/{c}/{n}.jpg"),
        {},
        ALL_SPLITS,
        ["trees/trees/train/ash/0.jpg", "trees/images/ash/0.jpg"],
    ),
    "splits within classes": (
        images("{c}/TrainingSet/{n}.jpg") | images("{c}/test_set/{n}.jpg"),
        {},
        {"train": 6, "test": 6},
        [],
    ),
    "a test folder among the classes": (FOLDERS | unlabelled("test/{n}.jpg"), {}, {None: 6}, ["test/0.jpg"]),
    "a test folder for Keras": (TRAIN | unlabelled("test/unknown/{n}.jpg"), {}, {None: 6}, ["test/unknown/0.jpg"]),
    "masks beside images": (
        images("{c}/images/{n}.png") | unlabelled("{c}/masks/{n}.png"),
        {},
        {None: 6},
        ["ash/masks/0.png"],
    ),
    "class folders in parts": (images("part_1/{c}/{n}.jpg") | images("part_2/{c}/{n}.jpg"), {}, {None: 12}, []),
    "the same classes at two sites": (
        images("north/{c}/{n}.jpg") | images("south/{c}/{n}.jpg"),
        {"nested": "merged"},
        {None: 12},
        [],
    ),
    "a preview beside the archive": (
        {"preview.jpg": "no class", "all.zip": zip_of(images("x/{n}.jpg")), "a.csv": table("file,class", "x/{n},{c}")},
        {},
        {None: 6},
        ["preview.jpg"],
    ),
    "Parquet with variants of test": (
        {f"data/{name}-00000-of-00001.parquet": embedded() for name in ("train", "test", "contrast", "test_noisy")},
        {},
        {"train": 6, "test": 6},
        ["data/contrast-00000-of-00001.parquet", "data/test_noisy-00000-of-00001.parquet"],
    ),
    "Parquet in folders, with test withheld": (
        {f"default/{name}/0000.parquet": embedded() for name in ("train", "validation", "pixelate")}
        | {"default/test/0000.parquet": embedded(label=[-1] * 6)},
        {},
        {"train": 6, "val": 6},
        ["default/pixelate/0000.parquet", "default/test/0000.parquet"],
    ),
    "Parquet with one-hot and split columns": (
        {"a.parquet": embedded(split=["train", "test"] * 3, **{t: [c == t for _, c in ROWS] for t in TREES})},
        {},
        {"train": 3, "test": 3},
        [],
    ),
}


@pytest.mark.parametrize("name", READABLE)
def test_each_image_gets_its_true_class_and_the_rest_is_named(name, tmp_path):
    files, hints, splits, passed_over = READABLE[name]
    samples, account = read(tmp_path, files, **hints)
    assert [sample.label and sample.label.name.lower().encode() for sample in samples] == [s.content for s in samples]
    assert len(account.classes) == 3
    assert {split: sum(sample.label.split == split for sample in samples) for split in splits} == splits
    assert len(samples) == sum(splits.values())
    assert set(passed_over) <= set(account.passed_over)
    loose_images = {name for name in files if name.endswith((".jpg", ".png", ".JPEG"))}
    assert loose_images <= {sample.source for sample in samples} ^ set(account.passed_over)


PREDICTIONS = "path,label,probability"
# By name: the files, the error, and options that it names with the number of images that each gives.
UNDECIDED = {
    "a table that contradicts the folders": (
        FOLDERS | {"a.csv": table("path,label", "{c}/{n}.jpg,{c}").replace("3.jpg,ash", "3.jpg,elm")},
        r"a\.csv .* and the folders give different classes: 'ash/3\.jpg' is 'elm'",
        {"labels": "folders"},
    ),
    "a table that swaps two folders": (
        FOLDERS | {"a.csv": "path,label\n0.jpg,elm\n1.jpg,ash"},
        "different classes",
        {"labels": "folders"},
    ),
    "a table of some of the folders' images": (
        FOLDERS | {"a.csv": table("path,label", "/home/x/{c}/{n}.jpg,{c}", ROWS[:2])},
        r"a\.csv and the folders differ: the tables list 2 images, and the class folders hold 4 more",
        {"labels": "folders"},
    ),
    "predictions for test": (
        TRAIN | unlabelled("test/{n}.jpg") | {"a.csv": table(PREDICTIONS, "test/{n}.jpg,{c},0.9")},
        "a classifier's answers",
        {"labels": "folders"},
    ),
    "folders that are days": (
        images("monday/{n}.jpg", ROWS[:3])
        | images("tuesday/{n}.jpg", ROWS[3:])
        | {"a.csv": table("id,class", "{n},{c}")},
        "The tables give 'ash', 'elm', 'oak'; the folders give 'monday', 'tuesday'",
        {"labels": "tables"},
    ),
    "folders that are days, and a column of its own name": (
        images("monday/{n}.jpg", ROWS[:3]) | images("tuesday/{n}.jpg", ROWS[3:]) | {"a.csv": table("id,dx", "{n},{c}")},
        "'dx', such as 'ash'",
        {"label_column": "dx"},
    ),
    "a workbook": (FOLDERS | {"a.xlsx": WORKBOOK}, "workbooks are not read", {"labels": "folders"}),
    "two tables": (
        FLAT | {"a.csv": table("id,class", "{n},{c}"), "old.csv": table("id,class", "{n},{c}", shifted(1))},
        r"listed as 'ash' .* in a\.csv and as 'elm' .* in old\.csv, line 2",
        {"labels": "a.csv"},
    ),
    "two usual columns": (
        FLAT | {"a.csv": table("id,category,label", "{n},tree,{c}")},
        "'label' and 'category'",
        {"label_column": "label"},
    ),
    "numbers beside names": (
        TRAIN | unlabelled("val/v{n}.jpg") | {"val.txt": table("", "v{n}.jpg {i}")},
        "which number is which name",
        {"labels": "folders"},
    ),
    "numbers from 0 beside folders from 1": (
        {f"train/{TREES.index(c) + 1}.{c}/{n}.jpg": f"{TREES.index(c) + 1}.{c}" for n, c in ROWS}
        | unlabelled("val/v{n}.jpg")
        | {"val.csv": table("file,label", "v{n}.jpg,{i}")},
        "which number is which name",
        {"labels": "folders"},
    ),
    "shards with a field of its own name": (
        {"00000.tar": shard(0, "kind")},
        "'kind', such as 'ash'",
        {"label_column": "kind"},
    ),
    "folders in folders": (
        images("north/{c}/{n}.jpg", ROWS[:3]) | images("south/{c}/{n}.jpg", ROWS[3:]),
        r"top .* 2: 'north', 'south'\n.*leaf .* 6: 'north/ash'.*\n.*merged .* 3: 'ash', 'elm', 'oak'",
        {"nested": "merged"},
    ),
    "two versions in Parquet": (
        {f"{size}/train-0.parquet": embedded(ROWS[n::2]) for n, size in enumerate(["small", "large"])},
        "a train split in each of 'large', 'small'",
        {"labels": "tables"},
    ),
}


@pytest.mark.parametrize("name", UNDECIDED)
def test_where_readings_differ_the_error_names_the_option_that_decides(name, tmp_path):
    files, message, hints = UNDECIDED[name]
    with pytest.raises(UserError, match=message) as error:
        read(tmp_path, files)
    assert f"--{next(iter(hints)).replace('_', '-')}" in str(error.value)
    samples, _ = read(tmp_path, files, **hints)
    assert [sample.label.name.encode() for sample in samples] == [sample.content for sample in samples]
    assert len(samples) == 6


@pytest.mark.parametrize(
    ("files", "hints", "message"),
    [
        (images("train/{n}.jpg") | images("valid/{n}.jpg"), {}, "Found no images with classes"),
        (images("train/{n}.jpg") | images("test_new/{n}.jpg"), {"labels": "folders"}, "Found no images with classes"),
        (images("train/images/{n}.jpg") | images("val/images/{n}.jpg"), {"nested": "top"}, "Found no images"),
        (images("images_part_1/{n}.jpg") | images("images_part_2/{n}.jpg"), {}, "Found no images with classes"),
        ({f"{n:05d}.tar": tar_of(images("{n}.jpg") | images("{n}.txt")) for n in (0, 1)}, {}, "Found no images"),
        (images("00000/{n}.jpg") | images("00001/{n}.jpg"), {}, "look like numbered parts"),
        (images("train/{n}.jpg") | images("holdout/{n}.jpg"), {}, "Found no images with classes"),
        (images("{n}.jpg") | {"old/9.jpg": "", "thumbs/9.jpg": ""}, {}, "Most images lie in no class's folder"),
        (FOLDERS, {"label_column": "dx"}, "No table of its images has the column 'dx'"),
        (FOLDERS, {"labels": "a.csv"}, r"No table of its images fits --labels a\.csv"),
        (FLAT | {"a.csv": table("id,kind", "{n},{c}")}, {"label_column": "kinds"}, "Did you mean 'kind'"),
        (FLAT | {"a.csv": table("id,class", "{n},{c}").encode("utf-16")}, {}, r"a\.csv is not UTF-8"),
        (FLAT | {"a.jsonl": '{"file": "0.jpg", "label": "a"}\n{"file": '}, {}, r"a\.jsonl, line 2 is not"),
        (FLAT | {"a.csv": table("id,class,split", "{n},{c},{i}")}, {}, "'split' of a.csv holds '0'"),
        (
            FLAT | {"a.csv": table("id,tall,old", "{n},1,{hot[0]}").replace("1,0\n2", "1,1\n2")},
            {},
            "no column is known",
        ),
        (FLAT | {"a.csv": "id,is_train,is_test\n0,1,0\n1,0,1"}, {}, "no column is known"),
        (FLAT | {"captions.txt": table("", "{n}.jpg\ta tree, number {n}")}, {}, "no column is known"),
        (FLAT | images("data/{n}.jpg") | {"a.csv": table("id,class", "{n},{c}")}, {}, "'0' could be any of"),
    ],
)
def test_what_gives_no_classes_is_refused(files, hints, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, files, **hints)


@pytest.mark.parametrize(
    ("names", "hints"),
    [
        (["bus", "train"], {}),
        (["valid", "invalid"], {}),
        (["bullet_train", "test tube", "data base"], {}),
        (["base", "novel", "poem", "play", "essay"], {}),
        (["photos", "drawings"], {}),
        (["images", "tables", "text"], {}),
        (["mask", "no_mask"], {}),
        (["0", "1", "001"], {}),
        (["bolt", "part_1", "part_2"], {}),
        (["00000", "00001"], {"labels": "folders"}),
    ],
)
@pytest.mark.parametrize("above", ["", "x/train/"])
def test_classes_that_sound_like_storage_stay_classes(names, hints, above, tmp_path):
    assert set(read(tmp_path, {f"{above}{name}/1.jpg": name for name in names}, **hints)[1].classes) == set(names)


def test_a_row_whose_file_is_missing_does_not_take_a_namesake(tmp_path):
    for number, name in enumerate(
        ["JSON Lines in each split", "tables at the top for splits with the same file names"]
    ):
        files = {
            file: content for file, content in READABLE[name][0].items() if not re.fullmatch(r"train.*/0\.jpg", file)
        }
        samples, account = read(tmp_path / str(number), files)
        assert [str(sample.content) for sample in samples if not isinstance(sample.content, bytes)] == [
            "listed, but not there"
        ]
        assert sum(account.classes.values()) == 17


@pytest.mark.parametrize(
    ("header", "cells", "reason"),
    [
        ("class", "", "no class"),
        ("class", "NaN", "no class"),
        ("ash,elm,oak", "1,1,0", "several classes: ash, elm"),
        ("ash,elm,oak", "0e0,#REF!,0", "no class"),
    ],
)
def test_a_row_without_one_class_cannot_be_used(header, cells, reason, tmp_path):
    pattern = "{n}.jpg,{c}" if header == "class" else "{n}.jpg," + ONE_HOT
    samples, account = read(tmp_path, FLAT | {"a.csv": table(f"file,{header}", pattern, ROWS[:5]) + f"5.jpg,{cells}"})
    assert account.classes == {"ash": 2, "elm": 2, "oak": 1}
    assert (samples[-1].label, str(samples[-1].content)) == (None, f"it is in {reason} (a.csv, line 7)")


def test_a_table_may_lie_outside_the_source(tmp_path):
    write_files(tmp_path, {"mine.csv": table("file,class", "{n}.jpg,{c}")})
    assert read(tmp_path / "source", FLAT, labels=str(tmp_path / "mine.csv"))[1].classes == dict.fromkeys(TREES, 2)


@pytest.mark.parametrize("in_archive", [False, True])
def test_the_account_names_empty_folders_and_unsupported_kinds(in_archive, tmp_path):
    files = FOLDERS | {f"yew/{n}.DNG": "yew" for n in range(12)} | {"notes.pdf": ""}
    if in_archive:
        files = {"all.zip": zip_of(files | {"fir/": "", "ash/": ""})}
    else:
        write_files(tmp_path, {"fir/.DS_Store": ""})
    assert str(read(tmp_path, files)[1]).replace("all/", "").count("\n") == 7
    for line in (
        "Layout: image files, with classes from folders\nClasses (3): 'ash' 2, 'elm' 2, 'oak' 2\n",
        "Passed over 1, empty folders:\n  'fir/'",
        "Passed over 12, images of a kind that is not read:\n  'yew/0.DNG' and 11 more in its folder",
        "Passed over 1, other files:\n  'notes.pdf'",
    ):
        assert line in str(read(tmp_path, files)[1]).replace("all/", "")


def test_a_samples_name_holds_nothing_above_its_class(tmp_path):
    archive = {"project.zip": zip_of(images("home/alice/secret/train/{c}/day {n}/1.jpg", ROWS[:2]))}
    assert [sample.name for sample in read(tmp_path, archive, nested="top")[0]] == [
        "ash/day 0/1.jpg",
        "elm/day 1/1.jpg",
    ]


@pytest.mark.parametrize(
    ("known", "nested", "classes"),
    [
        (["faces"], None, ["faces"]),
        (["faces"], "top", ["faces"]),
        (["cats"], "top", ["faces"]),
        (["cats"], "leaf", ["monday", "tuesday"]),
        (["monday"], None, ["monday", "tuesday"]),
        (["faces/monday"], "leaf", ["faces/monday", "faces/tuesday"]),
        (["cats"], None, None),
        ([], None, ["monday", "tuesday"]),
    ],
)
def test_in_an_update_a_single_folder_may_be_the_class(known, nested, classes, tmp_path):
    files, hints = {"faces/monday/1.jpg": "", "faces/tuesday/1.jpg": ""}, {"known_classes": known, "nested": nested}
    if classes:
        assert list(read(tmp_path, files, **hints)[1].classes) == classes
    else:
        with pytest.raises(UserError, match=r"--nested top +gives 1: 'faces'\n.*leaf +gives 2: 'monday', 'tuesday'$"):
            read(tmp_path, files, **hints)


@given(st.lists(st.text("abXY é猫,;\"'-", min_size=1).map(str.strip).filter(bool), min_size=2, max_size=4), st.data())
def test_any_class_names_survive_any_separator(tmp_path_factory, names, data):
    separator = data.draw(st.sampled_from(",;\t|"))
    quoted = [name.replace('"', '""') for name in names]
    text = f"file{separator}label\n" + "".join(f'{n}.jpg{separator}"{name}"\n' for n, name in enumerate(quoted))
    files = {f"{n}.jpg": name for n, name in enumerate(names)} | {"a.csv": text}
    assert [sample.label.name for sample in read(tmp_path_factory.mktemp("names"), files)[0]] == names


def test_tables_in_each_split_keep_a_split_by_class(prepare):
    files = {}
    for split in layouts.SPLITS:
        rows = list(enumerate(layouts.in_split(split)))
        files |= {f"{split}/{n}.png": layouts.png(seed) for n, (_, seed) in rows}
        files[f"{split}/metadata.csv"] = "file_name,label\n" + "".join(f"{n}.png,{name}\n" for n, (name, _) in rows)
    assert prepare(files).fingerprint == prepare(layouts.folders_by_class()).fingerprint
    assert "Layout: image files, with classes from folders\nClasses (6): 'apple' 3" in prepare.output


def test_pickles_under_other_names_and_beside_an_index(prepare):
    bare = {name.removeprefix("CIFAR_FS_"): file for name, file in layouts.metaoptnet().items()}
    assert prepare(bare).fingerprint == prepare(layouts.metaoptnet()).fingerprint
    index = {"mini-imagenet-bookkeeping-train.pkl": pickle.dumps({"labels_to_indices": {0: [0]}})}
    assert prepare(layouts.ren()).fingerprint == prepare(layouts.ren() | index).fingerprint
    assert "bookkeeping" in prepare.output
