import pytest

from fsldist.common.errors import UserError
from fsldist.data.cards import benchmark_names, load_card
from fsldist.data.class_splits import BenchmarkSplitter, Splitter
from fsldist.data.names import Matcher
from fsldist.data.sources.sample import Label
from tests.data import layouts
from tests.helpers import write_files

ROWS = [(split, name) for name, split in layouts.SPLIT_OF.items()]
CLEAN = "split,class\n" + "".join(f"{split},{name}\n" for split, name in ROWS)


def test_the_cards_have_the_published_splits_with_credit_and_licence():
    cards = {name: load_card(name) for name in benchmark_names()}
    assert {name: tuple(len(card.classes[split]) for split in layouts.SPLITS) for name, card in cards.items()} == {
        "cifar-fs": (64, 16, 20),
        "fc100": (60, 20, 20),
        "mini-imagenet": (64, 16, 20),
        "tiered-imagenet": (351, 97, 160),
        "cub": (100, 50, 50),
        "cub-dn4": (130, 20, 50),
        "stanford-dogs": (70, 20, 30),
        "stanford-cars": (130, 17, 49),
    }
    for card in cards.values():
        assert all([card.credit, card.licence, card.obtain])
        splitter = BenchmarkSplitter(card)
        assert all(splitter.match(name.upper().replace("_", " ")) == name for name in splitter.split_of)


@pytest.mark.parametrize(
    ("benchmark", "label", "name"),
    [
        ("cifar-fs", "cra", "crab"),
        ("cifar-fs", "Aquarium Fish", "aquarium_fish"),
        ("cub", "black footed albatross", "001.Black_footed_Albatross"),
        ("cub", "1", "001.Black_footed_Albatross"),
        ("cub", "002.Black_footed_Albatross", None),
        ("stanford-dogs", "n02085620-renamed", "n02085620-Chihuahua"),
        ("stanford-dogs", "chihuahua", "n02085620-Chihuahua"),
        ("stanford-cars", "Ram C-V Cargo Van Minivan 2012", "Ram C/V Cargo Van Minivan 2012"),
        ("stanford-cars", "174", "Ram C/V Cargo Van Minivan 2012"),
        ("tiered-imagenet", "birds/n01530575", "n01530575"),
    ],
)
def test_names_match_across_their_usual_spellings(benchmark, label, name):
    assert BenchmarkSplitter(load_card(benchmark)).match(label) == name


def test_different_names_do_not_match():
    match = Matcher(["c++", "v1.2", "1.apple", "2.apple", "A", "a"])
    assert [match(label) for label in ("c#", "v12", "apple", "3.apple", "a", "A")] == [None] * 4 + ["a", "A"]


def test_cubs_2010_edition_cannot_pass_for_2011():
    splitter = BenchmarkSplitter(load_card("cub"))
    with pytest.raises(UserError, match=r"(?s)6,000 images, not 11,788.*2010 edition"):
        splitter.assign({Label(name): 30 for name in splitter.split_of})


def test_missing_classes_and_wrong_counts_are_listed(prepare, card):
    files = layouts.folders()
    with pytest.raises(UserError, match=r"lacks 1 of the 6 classes of plants:\n  'rose' \(the source has 'roses'\)"):
        prepare({name.replace("rose", "roses"): file for name, file in files.items()}, "--benchmark", card)
    with pytest.raises(UserError, match="'sea' has 4 images, not 3"):
        prepare(files | {"sea/more.png": layouts.png(99)}, "--benchmark", card)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.upper(),
        "My split, third try\n\n" + CLEAN.replace("\n", "\n,\n\n"),
        "sep=;\n" + CLEAN.replace(",", " ; ").replace("val", "Validation"),
        ",Class Name,Split,Note\n" + "".join(f'{n},"{name}",{split},"a, b"\n' for n, (split, name) in enumerate(ROWS)),
    ],
)
def test_a_split_file_as_people_save_it_gives_the_same_data(text, prepare, card, tmp_path):
    write_files(tmp_path, {"split.csv": text})
    data = prepare(layouts.folders(), "--splits", tmp_path / "split.csv", "--size", 32)
    assert data.fingerprint == prepare(layouts.folders(), "--benchmark", card).fingerprint
    assert data.split("val").classes == ["oak_tree"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "test,apple", "'apple' in both train and test"),
        (CLEAN + "test,Apple", "lacks 1 of the 7 classes"),
        (CLEAN + "tset,pear", "line 8: the split 'tset'"),
        (CLEAN + "test,", "line 8 has no class"),
        (CLEAN.partition("\n")[2], "needs a header row"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_split_file_names_the_cause(text, message, prepare, tmp_path):
    write_files(tmp_path, {"split.csv": text})
    with pytest.raises(UserError, match=message):
        prepare(layouts.folders(), "--splits", tmp_path / "split.csv")


def test_classes_that_a_split_file_omits_are_reported(prepare, tmp_path):
    write_files(tmp_path, {"split.csv": CLEAN.replace("test,sea\n", "")})
    assert prepare(layouts.folders(), "--splits", tmp_path / "split.csv").split("test").classes == ["rose"]
    assert "1 classes left out, by --leave-out or as the split does not list them:\n  'sea'" in prepare.output


def test_own_images_get_a_seeded_split_with_room_for_five_ways():
    def split(classes, seed):
        places = Splitter(seed).assign({Label(f"kind {n}"): 1 for n in range(classes)})
        return [split for split, _ in places.values()]

    assert [split(100, 0).count(name) for name in layouts.SPLITS] == [64, 16, 20]
    assert [split(15, 0).count(name) for name in layouts.SPLITS] == [5, 5, 5]
    assert split(100, 0) == split(100, 0) != split(100, 1)


def test_a_sources_split_is_kept_if_by_class_and_merged_if_by_image(prepare):
    assert prepare(layouts.folders_by_class()).split("train").classes == ["apple", "crab", "train"]
    unsplit = prepare(layouts.folders()).fingerprint
    assert prepare(layouts.folders_by_image()).fingerprint == unsplit
    rows = "".join(f"{seed}.png,{name}\n" for name, seed in layouts.IMAGES)
    assert prepare(layouts.flat() | {"train.csv": "file,class\n" + rows}).fingerprint == unsplit


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([("a", "train"), ("a", "test"), ("b", "train"), ("c", "test")], "'a' is in test and train"),
        ([("0", "train"), ("1", "train"), ("2", "train"), ("0", "test"), ("1", "test")], "count its own classes"),
        ([("Cat", "train"), ("cat", "test")], "'Cat' and 'cat'"),
    ],
)
def test_a_class_that_may_be_in_two_splits_is_an_error(labels, message):
    with pytest.raises(UserError, match=message):
        Splitter().assign({Label(*label): 1 for label in labels})
