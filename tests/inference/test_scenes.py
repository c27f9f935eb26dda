"""Near-duplicates are found, whatever the backbone, and photos that are only alike are not."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps
from scipy.fft import dctn

from fsldist import Classifier
from fsldist.common.errors import UserError
from fsldist.inference.perceptual_hash import likeness, perceptual_hash
from fsldist.inference.scenes import find_scenes
from fsldist.inference.support import Member, Support
from tests.helpers import noise

SIDE = 64


def scene(seed):
    return Image.fromarray(noise(seed, (12, 12))).resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def frame(image, seed, crop=0.04, degrees=0):
    generator = np.random.default_rng(seed)
    left, top, right, bottom = SIDE * generator.uniform(0, crop, 4)
    image = image.rotate(degrees, Image.Resampling.BICUBIC)
    image = image.resize(image.size, Image.Resampling.BICUBIC, (left, top, SIDE - right, SIDE - bottom))
    return ImageEnhance.Brightness(image).enhance(generator.uniform(0.92, 1.08))


def hash_of(image):
    return perceptual_hash(np.array(image, np.float32))


def scenes_of(labels, hashes, features):
    members = (Member(label, f"{row:04}", "", hashes[row]) for row, label in enumerate(labels))
    return find_scenes(Support.of(zip(members, features[:, None], strict=True))).tolist()


def random_features(count, seed=0):
    return torch.randn(count, 16, generator=torch.Generator().manual_seed(seed))


def test_the_hash_is_the_signs_of_the_lowest_frequencies():
    signs = dctn(np.array(scene(0), np.float64).mean(axis=2))[:16, :16] > 0
    assert hash_of(scene(0)) == np.packbits(signs).tobytes().hex()


@given(st.integers(0, 200), st.integers(-10, 10), st.booleans())
def test_a_cropped_tilted_or_mirrored_copy_is_more_alike_than_another_scene(seed, degrees, is_mirrored):
    copy = frame(scene(seed), seed, 0.08, degrees)
    others = [ImageOps.mirror(copy) if is_mirrored else copy, scene(seed + 1)]
    of_copy, of_other = likeness([hash_of(scene(seed))] * 2, list(map(hash_of, others)))
    assert of_copy > max(0.38, of_other + 0.05)


def test_bursts_are_found_by_their_pixels_where_the_features_say_nothing():
    hashes = [hash_of(frame(scene(row // 2), row, 0.02)) for row in range(24)]
    assert scenes_of([row // 4 for row in range(24)], hashes, random_features(24)) == [
        row // 2 * 2 for row in range(24)
    ]


def test_a_long_burst_is_one_scene_though_its_features_form_clumps():
    hashes = [hash_of(frame(scene(row // 30), row)) for row in range(120)]
    features = random_features(4).repeat_interleave(30, 0) + 0.1 * random_features(20, 1).repeat_interleave(6, 0)
    assert scenes_of([row // 60 for row in range(120)], hashes, features) == [row // 30 * 30 for row in range(120)]


def test_different_photos_with_the_same_features_stay_apart():
    features = random_features(2).repeat_interleave(6, 0) + 0.2 * random_features(12, 1)
    assert scenes_of([0] * 6 + [1] * 6, [hash_of(scene(row)) for row in range(12)], features) == list(range(12))


def test_photos_from_a_fixed_camera_stay_apart_though_all_their_pixels_are_alike():
    hashes = [hash_of(Image.blend(scene(99), scene(row), 0.2)) for row in range(12)]
    assert scenes_of([0] * 6 + [1] * 6, hashes, random_features(12)) == list(range(12))


def test_photos_of_format_1_are_grouped_by_their_features():
    features = random_features(4).repeat_interleave(2, 0) + 0.1 * random_features(8, 1)
    assert scenes_of([0] * 4 + [1] * 4, [""] * 7 + [hash_of(scene(0))], features) == [0, 0, 2, 2, 4, 4, 6, 6]


def test_bursts_of_arbitrary_classes_score_at_chance_even_when_added_later(pretrained, tmp_path):
    def bursts(frames):
        return {y: [frame(scene(10 * y + n), k, 0.02) for n in range(4) for k in frames] for y in range(4)}

    Classifier.fit(bursts([0]), model=pretrained.root).save(tmp_path / "file")
    classifier = Classifier.load(tmp_path / "file").update(bursts([1, 2, 3]))
    assert list(map(len, classifier.review.near_duplicates)) == [4] * 16
    with pytest.raises(UserError, match="has 64 and 16"):
        classifier.predict(scene(0), unknown=0.02)
    honest = classifier.review.accuracy
    classifier.update(distinct_photos=True).save(tmp_path / "file")
    assert honest < 45 < Classifier.load(tmp_path / "file").update().review.accuracy
