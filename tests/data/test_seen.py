"""The guard against scoring classes that a run was trained on."""

import json
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.data.looks import alike, as_looks, look_of
from fsldist.data.manifest import open_dataset, read_manifest, write_manifest
from fsldist.data.sampling import EpisodeSampler
from fsldist.data.seen import TrainingClasses
from fsldist.evaluation.provenance import Provenance
from fsldist.runs.run import Run
from fsldist.training.experiment import Experiment
from fsldist.training.recipes import load_recipe
from fsldist.training.start import Start
from tests.helpers import command, counted_split, evaluate, file_of, noise, write_files


def photo(seed):
    return file_of(Image.fromarray(noise(seed, (20, 18))).resize((80, 72), Image.Resampling.BICUBIC), "JPEG")


def photos_of(number, count=8):
    return [100 * number + copy for copy in range(count)]


def prepared(folder, classes, size=16):
    """classes: by SPLIT/NAME, the seeds of the images."""
    files = {f"{place}/{n}.jpg": photo(seed) for place, seeds in classes.items() for n, seed in enumerate(seeds)}
    command(
        "prepare", write_files(folder / f"photos of {folder.name}", files), "--out", folder / "data", "--size", size
    )
    return open_dataset(Location.of(folder / "data"))


def experiment(data, initial=None):
    recipe = load_recipe("pretrain", "demo")
    changes = {"ways": 2, "queries": 1, "validations": 0}
    return Experiment(type(recipe)(**vars(recipe) | changes), data, initial)


def run_on(data, folder, is_released=False):
    """A run's record, which is all that the guard reads."""
    experiment(data).begin(run := Run(Location.of(folder)), 0)
    if is_released:
        record = json.loads(run.record_file.read())
        del record["training_images"]
        run.record_file.write(json.dumps(record).encode())
        header, table = read_manifest(data.root)
        write_manifest(data.root, data.description, table, [s for split in data.splits.values() for s in split.shards])
        assert header["training_looks"]
    return str(folder)


NUMBERED = {f"{'train' if n < 3 else 'test'}/{n}": photos_of(n) for n in range(5)}
MIXED = {"0": photos_of(0), "7": photos_of(1)[:4], "2": photos_of(12), "9": [*photos_of(9, 6), *photos_of(2, 2)]}
"""A training class, half of one under another number, a new class with an old number, and one with two old images."""


@pytest.mark.parametrize(
    ("is_released", "is_data_gone", "size"),
    [(False, False, 24), (False, True, 24), (True, False, 24), (False, True, 16)],
)
def test_numbered_classes_are_known_by_their_images_at_any_size(is_released, is_data_gone, size, tmp_path, cold_cache):
    run = run_on(prepared(tmp_path / "a", NUMBERED), tmp_path / "run", is_released)
    other = prepared(tmp_path / "b", MIXED, size)
    if is_data_gone:
        shutil.rmtree(tmp_path / "a")
    with pytest.raises(UserError, match=r"2 of the 4 classes of this split:\n  '0'\n  '7'\n.*--skip-seen-classes"):
        Provenance(run, str(other.root)).split("test")


def test_a_released_run_without_its_data_is_guarded_as_far_as_its_record_allows(tmp_path, capsys):
    run = run_on(prepared(tmp_path / "a", NUMBERED), tmp_path / "run", is_released=True)
    shutil.rmtree(tmp_path / "a")

    def seen(folder, size):
        classes = {"0": photos_of(0), "8": [*photos_of(1), *photos_of(8)], "9": photos_of(9)}
        return Provenance(run, str(prepared(folder, classes, size).root)).seen_classes("test")

    assert seen(tmp_path / "b", 16) == ["0", "8"]
    assert seen(tmp_path / "again" / "a", 24) == ["0"]  # The same source, by its name.
    capsys.readouterr()
    assert seen(tmp_path / "c", 24) == []
    assert "no longer at hand" in capsys.readouterr().err


def test_copies_within_a_runs_own_data_are_refused_and_can_be_left_out(tmp_path):
    data = prepared(tmp_path, NUMBERED | {"test/copy": photos_of(1), "test/few": [*photos_of(9), *photos_of(2, 2)]})
    assert Provenance(run_on(data, tmp_path / "run", is_released=True)).seen_classes("test") == ["copy"]
    with pytest.raises(UserError, match="hold the images of training classes:\n  'copy'\n") as error:
        experiment(data).check()
    advice = shlex.split(str(error.value).splitlines()[-1].replace("NEW", str(tmp_path / "new")))
    command(*advice[1:])
    without = open_dataset(Location.of(tmp_path / "new"))
    experiment(without).check()
    assert without.split("test").classes == ["3", "4", "few"]
    assert without.split("train").classes == data.split("train").classes


@pytest.mark.parametrize("pattern", ["class_{}", "{}", "kind-{:03d}"])
def test_unrelated_sets_that_count_their_classes_alike_are_not_confused(pattern, tmp_path):
    def counted(folder, splits, first):
        return prepared(
            folder, {f"{split}/{pattern.format(n)}": photos_of(first + n) for n, split in enumerate(splits)}
        )

    first = counted(tmp_path / "a", ["train"] * 3 + ["test"] * 2, 0)
    second = counted(tmp_path / "b", ["test"] * 2 + ["train"] * 3, 10)
    earlier = Provenance(run_on(first, tmp_path / "run")).training_classes()
    started = experiment(second, Start(next(iter(experiment(first).networks.values())), earlier))
    started.check()

    # The new run still knows the first run's classes, though it uses one of their names again.
    Run(Location.of(tmp_path / "second")).create(started.record(0))
    assert len(Provenance(str(tmp_path / "second"), str(first.root)).seen_classes("train")) == 3


@pytest.mark.parametrize(
    ("trained", "scored", "seen"),
    [
        (["001.Oak_tree", "elm"], ["oak tree", "ash"], ["oak tree"]),
        (["n01440764", "n01440765", "n01440766"], ["n01440764-tench"], ["n01440764-tench"]),
        (["Boeing 707", "Boeing 737", "Boeing 747"], ["boeing_737"], ["boeing_737"]),
        (["class_a", "label 2", "7"], ["Class A", "label_2", "7"], []),
    ],
)
def test_names_count_unless_they_only_count(trained, scored, seen):
    split = counted_split([1] * len(scored))
    split.classes[:] = scored
    assert TrainingClasses(dict.fromkeys(trained, "")).seen_in(split) == seen


def test_blank_images_are_like_no_other():
    blank = as_looks(b"".join(look_of(file_of(np.full((9, 9), grey, np.uint8))) for grey in (0, 200)))
    assert not len(alike(blank[0], blank))


def test_skipped_classes_are_in_no_episode_and_the_result_pairs_with_no_other(
    pretrained, glyphs, tmp_path, monkeypatch
):
    command("prepare", glyphs.root, "--out", tmp_path / "data", "--resplit", "--size", 32)
    options = ["--data", tmp_path / "data", "--split", "train", "--ways", 2, "--shots", 1, "--episodes", 30]
    drawn, rows = set(), EpisodeSampler.rows

    def recorded(sampler, episodes):
        drawn.update(sampler.split.classes[label] for label in sampler.split.labels[rows(sampler, episodes)].ravel())
        return rows(sampler, episodes)

    (with_all,) = evaluate(pretrained, *options, "--allow-seen-classes")
    monkeypatch.setattr(EpisodeSampler, "rows", recorded)
    (skipped,) = evaluate(pretrained, *options, "--skip-seen-classes")
    classes = set(open_dataset(Location.of(tmp_path / "data")).split("train").classes)
    assert drawn == classes - set(glyphs.split("train").classes) != classes
    assert skipped["fingerprint"] != with_all["fingerprint"]
