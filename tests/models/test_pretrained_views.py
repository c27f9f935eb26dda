"""A timm model sees what it was made for, all of it, and gives its best features."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from fsldist.common.errors import UserError
from fsldist.data.transforms import evaluation_transform
from fsldist.evaluation.embedding import Embedder
from fsldist.evaluation.provenance import Provenance
from fsldist.inference.photos import whole_photo
from tests.helpers import noise, write_timm_model


def with_configuration(folder, name, **changes):
    source, original = write_timm_model(folder, name)
    configuration = json.loads((folder / "config.json").read_text())
    configuration["pretrained_cfg"] |= changes
    (folder / "config.json").write_text(json.dumps(configuration))
    return source, original


@pytest.mark.parametrize("shape", [(160, 160), (400, 200)])
@pytest.mark.parametrize(
    "own",
    [
        {"crop_pct": 0.8, "interpolation": "bicubic"},
        {"crop_pct": 1.0, "interpolation": "bilinear"},
        {"crop_pct": 0.8, "interpolation": "bicubic", "crop_mode": "squash"},
    ],
)
def test_a_model_is_tested_on_the_pixels_of_timms_own_transform(own, shape, tmp_path):
    source, _ = with_configuration(tmp_path, "test_resnet", **own)
    image, transform = Image.fromarray(noise(0, shape)), Provenance(source).model().transform
    for ours, changes in [(transform, {}), (whole_photo(transform), {"crop_pct": 1.0, "crop_mode": "squash"})]:
        expected = timm.data.create_transform(160, normalize=False, **own | changes)(image).permute(1, 2, 0)
        assert (torch.tensor(np.float32(ours(image))) - expected).abs().max() <= 1


def test_a_model_that_wants_a_border_is_refused(tmp_path):
    with pytest.raises(UserError, match="a border around them"):
        Provenance(with_configuration(tmp_path, "test_resnet", crop_mode="border")[0]).model()


def test_each_preprocessing_has_its_own_decoded_images():
    owns = [None, {"crop": 1.0}, {"crop": 0.9}, {"crop": 0.9, "resampling": "bicubic"}, {"crop": 0.9, "squash": True}]
    names = [evaluation_transform(32, own).name for own in owns]
    assert (names[0], len(set(names))) == ("centre-32", 5)


@pytest.mark.parametrize(
    ("name", "size", "cells"), [("test_vit", 84, 36), ("test_convnext", 67, 9), ("pit_ti_224", 70, 9)]
)
def test_the_right_and_the_bottom_are_seen_and_local_features_have_places(name, size, cells, tmp_path):
    model = Provenance(write_timm_model(tmp_path, name)[0], size=size).model()
    images = torch.tensor(np.stack([noise(0, (size, size))] * 3))
    images[1, -1], images[2, :, -1] = 0, 0
    whole, *others = Embedder(model, local=False)(images)
    assert all((other - whole).abs().max() > 1e-5 for other in others)
    assert model.feature_shape(local=True)[0] == cells


def test_dinov3_gives_its_class_token(tmp_path):
    source, original = write_timm_model(tmp_path, "vit_tiny_patch16_dinov3_qkvb")
    embedder, images = (
        Embedder(Provenance(source, size=32).model(), local=False),
        torch.tensor(noise(0, (32, 32)))[None],
    )
    expected = original.forward_features(embedder.pixels(images))[:, :1]
    torch.testing.assert_close(embedder(images), expected, atol=1e-4, rtol=1e-4)
