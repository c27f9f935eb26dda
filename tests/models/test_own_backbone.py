"""A user's backbone in ordinary PyTorch."""

import sys

import pytest
import torch

from fsldist.common.errors import UserError
from fsldist.models.architecture import Architecture
from fsldist.models.backbone import channels_last
from tests.helpers import write_files

SOURCE = """
import torch
from torch import nn

class Own(nn.Module):
    def __init__(self{arguments}):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 4, stride=4), nn.BatchNorm2d(4))
        self.last = {last}

    def forward(self, x):
        x = self.features(x)
        return {output}
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    def own(output="x", last="None", arguments=""):
        name = tmp_path.name  # Shapes are remembered by the backbone's name.
        source = SOURCE.format(output=output, last=last, arguments=arguments)
        monkeypatch.syspath_prepend(write_files(tmp_path, {f"fsldist_backbones/{name}.py": source}))
        return Architecture(name, size=16)

    yield own
    for name in [name for name in sys.modules if name.startswith("fsldist_backbones")]:
        del sys.modules[name]


def test_a_plain_module_gives_descriptors_and_their_mean(own):
    architecture, images = own(), torch.randn(2, 3, 16, 16)
    architecture.require_maps(16)
    assert (architecture.shape(16), architecture.shape(16, local=False)) == ((16, 4), (1, 4))
    backbone = architecture.build().eval()
    maps = backbone.model.features(images)
    torch.testing.assert_close(backbone.image_features(images, True), maps.flatten(2).mT)
    torch.testing.assert_close(backbone.image_features(images, False)[:, 0], maps.mean((2, 3)))


def test_vectors_serve_as_pooled_features_only_and_view_works(own):
    architecture = own("x.view(x.size(0), -1)")
    images = torch.randn(2, 3, 16, 16).contiguous(memory_format=torch.channels_last)
    channels_last(backbone := architecture.build(), torch.device("cpu"))
    assert backbone.image_features(images, False).shape == (2, *architecture.shape(16, local=False)) == (2, 1, 64)
    for needs_maps in (lambda: backbone.image_features(images, True), lambda: architecture.require_maps(16)):
        with pytest.raises(UserError, match="needs feature maps"):
            needs_maps()


def test_lazy_layers_are_drawn_from_the_seed_and_leave_batch_norm_untouched(own):
    architecture, built = own("self.last(x.flatten(1))", "nn.LazyLinear(5)"), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        built.append(architecture.build().model)
    assert built[0].last.weight.shape == (5, 64)
    assert torch.equal(built[0].last.weight, built[1].last.weight)
    assert not torch.equal(built[0].last.weight, built[2].last.weight)
    assert built[0].features[1].training and built[0].features[1].num_batches_tracked == 0


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"output": "x, x"}, "returns a tuple"),
        ({"output": "x.flatten(2)"}, r"returns \[1, 4, 16\]"),
        ({"output": "x.mean((2, 3)).squeeze()"}, r"returns \[4\]"),
        ({"output": "self.last(x)", "last": "nn.BatchNorm2d(4, track_running_stats=False)"}, "statistics of a batch"),
        ({"output": "self.last(x)", "last": "nn.Linear(7, 2)"}, "fails on images of 16 pixels"),
        ({"last": "nn.LazyLinear(2)"}, "no image reaches: 'last.weight'"),
        ({"arguments": ", depth"}, "'depth'"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(own, parts, reason):
    with pytest.raises(UserError, match=reason):
        own(**parts).shape(16)
