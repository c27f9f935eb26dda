"""The self-supervised and mutual-learning losses of the fusion paper."""

import torch
import torch.nn.functional as F
from torch import Tensor


def instance_loss(projections: Tensor, temperature: Tensor | float) -> Tensor:
    """InfoNCE. A view's positives are the other views of its image; the denominator has all but itself.

    projections: [views, images, channels].
    """
    views, images, _ = projections.shape
    points = F.normalize(projections.flatten(0, 1), dim=1)
    number = torch.arange(views * images, device=points.device)
    itself = number[:, None] == number
    positives = (number[:, None] % images == number % images) & ~itself
    similarity = points @ points.T / temperature
    log_denominator = similarity.masked_fill(itself, -torch.inf).logsumexp(dim=1)
    return (log_denominator - (similarity * positives).sum(dim=1) / (views - 1)).mean()


def mutual_loss(logits: Tensor, peer_logits: Tensor, temperature: Tensor | float) -> Tensor:
    """KL(peer ‖ own) over the base classes, for logits [views, classes]. The peer gets no gradient."""
    own, peer = ((x / temperature).log_softmax(dim=1) for x in (logits, peer_logits.detach()))
    return F.kl_div(own, peer, reduction="batchmean", log_target=True) * temperature**2
