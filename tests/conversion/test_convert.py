"""Conversion, against small networks written here with the layer names of the code bases."""

import argparse
import collections
import sys

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from torch import nn

from fsldist.common.errors import UserError
from fsldist.common.normalisation import MEAN, STD
from fsldist.conversion.converter import convert_checkpoint
from fsldist.conversion.reading import read_tensors
from fsldist.models.architecture import Architecture
from fsldist.runs.checkpoints import Checkpoint
from tests.helpers import command, evaluate, write_files

HALVES = (0.5,) * 3, (0.5,) * 3
MINI = (0.47214, 0.45331, 0.40996), (0.27718, 0.26775, 0.28449)


def named(**layers):
    return nn.Sequential(collections.OrderedDict(layers))


def conv_blocks(slope, pools, bias=True):
    return [
        [nn.Conv2d(inputs, 8, 3, padding=1, bias=bias), nn.BatchNorm2d(8), nn.LeakyReLU(slope)]
        + ([nn.MaxPool2d(2)] if number < pools else [])
        for number, inputs in enumerate([3, 8, 8, 8])
    ]


def in_one_sequence(*settings):
    return named(features=nn.Sequential(*(layer for block in conv_blocks(*settings) for layer in block)))


def in_layers(blocks):
    return named(**{f"layer{number}": nn.Sequential(*block) for number, block in enumerate(blocks, start=1)})


def in_encoder():
    return named(encoder=nn.Sequential(*(nn.Sequential(*block) for block in conv_blocks(0, 4))))


class Residual(nn.Module):
    def __init__(self, inputs, outputs, is_pooled):
        super().__init__()
        for number, channels in enumerate([inputs, outputs, outputs], start=1):
            self.add_module(f"conv{number}", nn.Conv2d(channels, outputs, 3, padding=1, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(outputs))
        self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))
        self.pool = nn.MaxPool2d(2 if is_pooled else 1)

    def forward(self, x):
        inner = F.leaky_relu(self.bn2(self.conv2(F.leaky_relu(self.bn1(self.conv1(x)), 0.1))), 0.1)
        return self.pool(F.leaky_relu(self.bn3(self.conv3(inner)) + self.downsample(x), 0.1))


def resnet(pools=4):
    channels = [3, 8, 20, 40, 80]
    return in_layers([[Residual(channels[n], channels[n + 1], n < pools)] for n in range(4)])


def weights_of(network, prefix=""):
    torch.manual_seed(0)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.normal_(module.bias, std=0.2)
            nn.init.normal_(module.running_mean, std=0.2)
            nn.init.uniform_(module.weight, 0.5, 1.5)
            nn.init.uniform_(module.running_var, 0.1, 0.5)
    return {prefix + name: tensor for name, tensor in network.eval().state_dict().items()}


def normalised(pixels, mean, std):
    return (pixels - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]


def features_of(run, pixels, local):
    backbone = Architecture(**run.record().networks["backbone"]).build()
    backbone.load_state_dict(Checkpoint.load(run.chosen()).backbone("backbone"))
    return backbone.eval().image_features(normalised(pixels, MEAN, STD), local).detach()


@pytest.fixture
def convert(tmp_path):
    def convert(content, backbone="conv4", **options):
        torch.save(content, tmp_path / "model.pth")
        return convert_checkpoint(tmp_path / "model.pth", backbone, tmp_path / "run", **options)

    return convert


CLASSIFIER = {"classifier.weight": torch.ones(3, 8)}
RFS_CIFAR = {"mean": (0.507, 0.487, 0.441), "std": (0.2675, 0.2565, 0.2761)}
POOLINGS = {"mean": lambda x: x.mean((2, 3)), "max": lambda x: x.amax((2, 3)), "flatten": lambda x: x.flatten(1)}
CASES = {
    "dn4 2019": (lambda: in_one_sequence(0.2, 2, False), "state_dict.module.", {}, HALVES, "mean", 84),
    "dn4 local": (lambda: in_one_sequence(0.2, 2), "model.features.", {}, HALVES, "mean", 84),
    "dn4 conv": (lambda: in_one_sequence(0, 4), "model.features.", {}, HALVES, "mean", 84),
    "dn4 resnet": (resnet, "model.features.", {}, HALVES, "mean", 84),
    "rfs conv": (lambda: in_layers(conv_blocks(0, 3)), "", {"size": 84}, MINI, "mean", 84),
    "rfs resnet": (resnet, "", RFS_CIFAR, tuple(RFS_CIFAR.values()), "mean", 32),
    "feat conv": (in_encoder, "params.encoder.", {}, (MEAN, STD), "max", 84),
    "feat resnet": (resnet, "params.encoder.module.", {}, MINI, "mean", 84),
    "libfewshot conv": (
        lambda: in_layers(conv_blocks(0.2, 3)), "emb_func.", {"slope": 0.2, "pooled_blocks": 3}, MINI, "flatten", 84
    ),
    "libfewshot resnet": (lambda: resnet(2), "emb_func.", {"pooled_blocks": 2, "pooling": "mean"}, MINI, "mean", 84),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_features_are_those_of_the_code_base(case, convert):
    build, prefix, options, normalisation, pooling, size = CASES[case]
    network = build()
    run = convert(weights_of(network, prefix) | CLASSIFIER, "resnet12" if "resnet" in case else "conv4", **options)
    pixels = torch.rand(2, 3, size, size)
    maps = network.double()(normalised(pixels.double(), *normalisation)).detach().float()
    close = {"rtol": 1e-3, "atol": 1e-3}
    torch.testing.assert_close(features_of(run, pixels, True), maps.flatten(2).mT, **close)
    torch.testing.assert_close(pooled := features_of(run, pixels, False), POOLINGS[pooling](maps)[:, None], **close)
    assert Architecture(**run.record().networks["backbone"]).shape(run.record().size, False) == pooled.shape[1:]
    assert run.record().size == size


@pytest.mark.parametrize(
    ("content", "backbone", "question"),
    [
        (lambda: weights_of(resnet()) | CLASSIFIER, "resnet12", "(?s)ImageNet: --mean 0.4721.*CIFAR: --mean 0.5071"),
        (lambda: weights_of(resnet()), "resnet12", "(?s)DN4.*RFS.*FEAT.*LibFewShot"),
        (lambda: weights_of(in_layers(conv_blocks(0, 4)), "emb_func."), "conv4", r"--slope \? --pooled-blocks \?"),
        (lambda: dict.fromkeys(["model", "ema"], weights_of(in_encoder())), "conv4", "(?s)--key 'model'.*--key 'ema'"),
    ],
)
def test_what_weights_do_not_say_is_asked(content, backbone, question, convert, tmp_path):
    with pytest.raises(UserError, match=question):
        convert(content(), backbone)
    assert not (tmp_path / "run").exists()


def test_key_chooses_among_copies(convert):
    copies = {"model": weights_of(in_encoder()), "ema": weights_of(in_encoder())}
    copies["ema"]["encoder.0.0.weight"] += 1
    weights = Checkpoint.load(convert(copies, key="ema").latest).backbone("backbone")
    assert torch.equal(weights["blocks.0.layer.conv.weight"], copies["ema"]["encoder.0.0.weight"])


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"layer2.0.bn1.running_var": None}, "layer2.0.bn1.running_var is missing"),
        ({"layer3.0.conv2.weight": torch.ones(2, 2)}, r"layer3.0.conv2.weight has the shape \[2, 2\]"),
        ({"layer4.0.se.fc.0.weight": torch.ones(2)}, "layer4.0.se.fc.0.weight has no place"),
        ({"layer1.0.bn1.bias": torch.full([8], torch.nan)}, "layer1.0.bn1.bias holds NaN"),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name(change, problem, convert):
    with pytest.raises(UserError, match=problem):
        convert({"encoder": weights_of(resnet()) | change}, "resnet12")


@pytest.mark.parametrize("is_zip", [True, False])
def test_what_is_saved_beside_weights_is_passed_over_and_dropped_weights_are_named(is_zip, tmp_path, capsys):
    network = in_encoder()
    content = {
        "params": weights_of(network, "encoder.") | {"fc.weight": torch.ones(2), "fc.bias": torch.ones(2)},
        "opt": argparse.Namespace(lr=np.float32(0.1), folder=tmp_path),
        "log": collections.defaultdict(list, best=[np.float64(0.5), np.arange(3)]),
        "optimizer": {"state": {n: {"step": torch.tensor(1)} for n in range(5)}},
    }
    torch.save(content, tmp_path / "model.pth.tar", _use_new_zipfile_serialization=is_zip)
    run = convert_checkpoint(tmp_path / "model.pth.tar", "conv4", tmp_path / "run")
    said = capsys.readouterr().err
    assert "FEAT's ConvNet" in said and "params.fc.weight, params.fc.bias" in said and "optimizer.* (5" in said
    assert run.record().init["converted"] == "model.pth.tar"


def test_a_checkpoint_from_before_torch_1_6_gives_its_very_tensors_and_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    whole, file = torch.randn(4, 6), tmp_path / "old.pth"
    tensors = {"whole": whole, "view": whole[1:, 2:].T, "half": whole.bfloat16(), "count": torch.tensor(7)}
    tensors |= {"parameter": torch.nn.Parameter(whole * 2), "empty": torch.zeros(0)}
    torch.save(tensors, file, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_tensors(file), tensors, rtol=0, atol=0)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(UserError, match="cut short"):
        read_tensors(file)
    torch.save(tensors | {"extra": Trap()}, file, _use_new_zipfile_serialization=False)
    with pytest.raises(UserError, match=r"would run .*open"):
        read_tensors(file)
    assert not (tmp_path / "sprung").exists()


def test_no_code_runs(convert, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    with pytest.raises(UserError, match=r"would run .*open"):
        convert({"model": weights_of(in_encoder()), "extra": Trap()})
    with pytest.raises(UserError, match="state_dict"):
        convert(in_encoder())
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("name", ["model.pth", "model.safetensors"])
def test_a_damaged_file_is_refused(name, tmp_path):
    (tmp_path / name).write_text("<html>Quota exceeded</html>")
    with pytest.raises(UserError, match="not a whole"):
        convert_checkpoint(tmp_path / name, "conv4", tmp_path / "run")


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"mean": [0.5]}, "together"), ({"mean": [120], "std": [70]}, "255"), ({"mean": [0, 0], "std": [1]}, "one value")],
)
def test_a_wrong_normalisation_is_refused(options, problem, convert):
    with pytest.raises(UserError, match=problem):
        convert(weights_of(in_encoder()), **options)


def test_a_conversion_may_be_repeated_and_replaces_no_other_run(convert):
    run = convert(weights := weights_of(in_encoder()))
    stored = run.latest.read()
    assert convert(weights).latest.read() == stored
    with pytest.raises(UserError, match="another run"):
        convert(weights, size=64)


def test_a_timm_model(convert, capsys):
    network = timm.create_model("test_resnet", num_classes=7)
    run = convert({"state_dict": weights_of(network)}, "timm:test_resnet", mean=[0.4], std=[0.3], size=32)
    pixels = torch.rand(2, 3, 32, 32)
    expected = network.forward_head(network.forward_features((pixels - 0.4) / 0.3), pre_logits=True)
    torch.testing.assert_close(features_of(run, pixels, False)[:, 0], expected, rtol=1e-3, atol=1e-4)
    assert "state_dict.fc.weight" in capsys.readouterr().err


def test_an_own_backbone_is_converted_by_the_command_and_scored(glyphs, tmp_path, monkeypatch, request):
    source = """
from torch import nn

class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.out = nn.Conv2d(3, 4, 8, stride=8), nn.LazyLinear(6)

    def forward(self, x):
        return self.out(self.features(x).view(len(x), -1))
"""
    monkeypatch.syspath_prepend(write_files(tmp_path / "code", {"fsldist_backbones/small.py": source}))
    request.addfinalizer(lambda: [sys.modules.pop(name) for name in list(sys.modules) if "fsldist_backbones" in name])
    network = named(features=nn.Conv2d(3, 4, 8, stride=8), flat=nn.Flatten(), out=nn.Linear(36, 6))
    safetensors.torch.save_file(weights_of(network, "net."), file := tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="--mean, --std and --size"):
        convert_checkpoint(file, "small", tmp_path / "run")
    command("convert", file, "--backbone", "small", "--mean", 0, "--std", 1, "--size", 24, "--out", tmp_path / "run")
    run, pixels = convert_checkpoint(file, "small", tmp_path / "run", [0], [1], 24), torch.rand(2, 3, 24, 24)
    torch.testing.assert_close(features_of(run, pixels, False)[:, 0], network(pixels))
    assert evaluate(run, "--data", glyphs.root, "--episodes", 20, "--shots", 5)[0]["accuracy"] > 20
    with pytest.raises(UserError, match="needs feature maps"):
        evaluate(run, "--data", glyphs.root, "--episodes", 2, "--shots", 5, "--head", "dn4")
