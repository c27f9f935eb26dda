import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import functional as vision

from fsldist.data.augment import MEAN, STD, Augmentation, Pixels
from fsldist.data.transforms import Transform, evaluation_transform
from tests.helpers import noise


@pytest.mark.parametrize(("size", "side", "padding"), [(32, 32, 4), (84, 84, 8), (32, 48, 4)])
def test_an_image_of_the_input_size_gets_a_padded_crop_a_flip_and_jitter(size, side, padding):
    transform, image = Transform("whole", size, side), noise(0, (size, size))
    parameters = Augmentation(transform, 0.4, 0.08, 0).parameters(0, np.full((200, 2), size))
    cached = torch.tensor(np.asarray(transform(Image.fromarray(image)))).expand(200, -1, -1, -1)
    ours = Pixels(size)(cached, torch.tensor(parameters))

    padded = vision.pad(vision.to_tensor(image).double(), [padding])
    corners = np.rint((parameters[:, 2:4] + 1) * side / 2 - size / 2).astype(int) + padding
    assert set(corners.ravel()) == set(range(2 * padding + 1))
    assert 0.4 < (parameters[:, 0] < 0).mean() < 0.6
    assert (parameters[:, 4:].min(), parameters[:, 4:].max()) == pytest.approx((0.6, 1.4), abs=0.01)
    for actual, (left, top), (flip, *_, brightness, contrast, saturation) in zip(
        ours[:20], corners, parameters, strict=False
    ):
        expected = vision.crop(padded, top, left, size, size)
        expected = vision.adjust_brightness(vision.hflip(expected) if flip < 0 else expected, brightness)
        expected = vision.adjust_saturation(vision.adjust_contrast(expected, contrast), saturation)
        torch.testing.assert_close(actual.double(), vision.normalize(expected, MEAN, STD), atol=1e-3, rtol=0)


def test_random_crops_lie_inside_the_image_and_keep_the_originals_proportions():
    shapes = np.tile([300, 100], (2000, 1))
    parameters = Augmentation(Transform("whole", 84, 126), 0.4, 0.08, 0).parameters(3, shapes)
    extent, centre = np.abs(parameters[:, :2]), parameters[:, 2:4]
    assert (np.abs(centre) + extent <= 1 + 1e-6).all()
    aspect = extent[:, 0] * 300 / (extent[:, 1] * 100)
    assert (aspect.min(), aspect.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.01)
    assert extent.prod(axis=1).min() == pytest.approx(0.08, abs=0.005)


def test_a_larger_image_is_tested_as_resize_and_centre_crop():
    image = Image.fromarray(noise(0, (6, 4))).resize((276, 184), Image.Resampling.BICUBIC)
    expected = vision.center_crop(vision.resize(image, 92), 84)
    assert np.abs(np.asarray(evaluation_transform(84)(image), int) - np.asarray(expected)).max() <= 1
