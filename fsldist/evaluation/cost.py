"""What a model costs at test."""

import statistics
import timeit

import torch

from fsldist.common.hardware import default_device
from fsldist.evaluation.embedder import Embedder, images_per_batch
from fsldist.evaluation.model import Model
from fsldist.models.building import build_backbones


@torch.inference_mode()
def cost(model: Model) -> dict[str, float]:
    """Its backbones' parameters, and the median time to embed an image in fp32, in batches, on this machine."""
    device = default_device()
    embedder = Embedder(model, local=False).tuned_for(device)
    images = torch.zeros(images_per_batch(model.size), model.size, model.size, 3, dtype=torch.uint8, device=device)
    seconds = statistics.median(timeit.repeat(lambda: embedder(images).cpu(), number=1, repeat=11))
    parameters = sum(parameter.numel() for parameter in build_backbones(model.networks).parameters())
    return {"parameters": parameters, "milliseconds_an_image": 1000 * seconds / len(images)}
