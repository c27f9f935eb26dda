"""MAML: the whole network takes a few steps on the support set, and is trained to do well after them."""

import contextlib
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from fsldist.heads.anil import ANIL


class _PlainBatchNorm(TorchFunctionMode):
    """BatchNorm written out. The gradient of its gradient takes a third of the time of torch's own."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function is not F.batch_norm or not keywords["training"] or keywords["bias"] is None:
            return function(*arguments, **keywords)
        pixels = arguments[0].movedim(1, -1)
        rows, exact = pixels.flatten(0, -2), keywords["weight"].dtype
        centred = rows - rows.mean(dim=0, dtype=exact).to(rows.dtype)
        gain = keywords["weight"] * ((centred * centred).mean(dim=0, dtype=exact) + keywords["eps"]).rsqrt()
        return (centred * gain.to(rows.dtype) + keywords["bias"].to(rows.dtype)).view(pixels.shape).movedim(-1, 1)


class MAML(ANIL):
    """As ANIL, with the backbone's weights in θ too.

    BatchNorm takes the statistics of the images at hand, so the queries sway each other. Unless it is `transductive`,
    they get those of the support set at test.
    """

    paper = "Finn et al. 2017", "https://arxiv.org/abs/1703.03400"
    uses_images = needs_gradients = True
    compilable = False

    def __init__(self, channels: int, transductive: bool = True, **settings: Any) -> None:
        super().__init__(channels, **settings)
        self.transductive = transductive

    def adapt(self, backbone: nn.Module, support: Tensor, members: Tensor, query: Tensor) -> Tensor:
        if not self.training:
            _use_statistics_of_each_batch(backbone)
        own = {name: weight for name, weight in backbone.named_parameters() if weight.requires_grad}

        def logits(theta: list[Tensor], images: Tensor) -> Tensor:
            weights, bias, *of_backbone = theta
            features = functional_call(backbone, dict(zip(own, of_backbone, strict=True)), images)
            with torch.autocast(images.device.type, enabled=False):
                return F.linear(features, weights, bias[:, 0])

        theta, targets = [*self.start(members.shape[1]), *own.values()], members.to(support.dtype)
        second_order = self.training and not self.first_order
        for _ in range(self.steps_now):
            with _PlainBatchNorm() if second_order else contextlib.nullcontext():
                loss = F.cross_entropy(logits(theta, support), targets)
            gradients = torch.autograd.grad(loss, theta, create_graph=second_order, materialize_grads=True)
            theta = list(torch._foreach_sub(theta, gradients, alpha=self.lr))
        if self.training:
            return logits(theta, query)
        with torch.no_grad():
            if not self.transductive:
                logits(theta, support)  # It leaves its statistics in BatchNorm.
                backbone.eval()
            return logits(theta, query)


def _use_statistics_of_each_batch(backbone: nn.Module) -> None:
    """As in training, but with no dropout. The running statistics are then those of the last batch."""
    for module in backbone.train().modules():
        if isinstance(module, _BatchNorm):
            module.momentum = 1.0
        else:
            module.training = False
