import numpy as np
import pytest
import torch

from fsldist import Classifier
from fsldist.common.errors import UserError
from fsldist.inference import finetuning
from tests.helpers import command, glyph_photos, write_photos, write_timm_model


def stripes(count, seed):
    """Across or down, under a colour that an untuned network sees far more of."""
    generator, photos = np.random.default_rng(seed), {"across": [], "down": []}
    for name in [*photos] * count:
        waves = 40 * np.sin(np.arange(32) * 0.8 + 7 * generator.random())[:, None, None]
        image = generator.integers(60, 195, 3) + generator.normal(0, 6, (32, 32, 3)) + waves
        photos[name].append((image.swapaxes(0, 1) if name == "down" else image).clip(0, 255).astype(np.uint8))
    return photos


def test_a_backbone_that_gains_is_kept_and_judged_only_on_photos_that_it_was_not_tuned_on(tmp_path, monkeypatch):
    monkeypatch.setattr(finetuning, "LR_WITH_BATCH_NORM", 3e-3)  # The network is tiny, and untrained.
    model, _ = write_timm_model(tmp_path / "model", "test_resnet")
    settings = {"model": model, "size": 32, "head": "simpleshot", "distinct_photos": True, "precision": "fp32"}
    frozen = Classifier.fit(stripes(24, 0), **settings)
    Classifier.fit(stripes(24, 0), finetune=True, finetune_steps=60, **settings).save(tmp_path / "file")
    tuned = Classifier.load(tmp_path / "file")
    assert tuned.score(stripes(30, 1)).accuracy > frozen.score(stripes(30, 1)).accuracy + 15
    assert (len(tuned.photos), tuned.review.tried) == (48, 16)
    assert tuned.update(stripes(1, 2)).review.tried == 18


def test_one_that_does_not_gain_changes_nothing(pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr(finetuning, "LR_WITH_BATCH_NORM", 0)
    photos, file = write_photos(tmp_path / "photos", glyph_photos({"a": 15, "b": 15})), tmp_path / "file"
    options = "--model", pretrained.root, "--distinct-photos", "--finetune", "--finetune-steps", 2
    assert "on 10 held-back photos. That is no clear gain" in command("fit", photos, "--out", file, *options)
    frozen = Classifier.fit(photos, model=pretrained.root, distinct_photos=True)
    assert torch.equal(Classifier.load(file).logits(photos), frozen.logits(photos))
    with pytest.raises(UserError, match="needs the pixels of all photos"):
        command("fit", photos, "--update", file, "--finetune")
    with pytest.raises(UserError, match="There are 2"):
        Classifier.fit(glyph_photos({"a": 3, "b": 3}), model=pretrained.root, finetune=True)
