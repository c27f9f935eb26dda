"""The papers' equations as slow float64 loops. They share no code with the package."""

import math

import numpy as np
import torch


def cross_entropy(logits, label):
    return math.log(sum(math.exp(x) for x in logits)) - logits[label]


def softmax(values):
    exponentials = [math.exp(x) for x in values]
    return [x / sum(exponentials) for x in exponentials]


def info_nce(projections, image_of, temperature):
    z = [p / np.linalg.norm(p) for p in projections]
    losses = []
    for i in range(len(z)):
        denominator = sum(math.exp(z[i] @ z[a] / temperature) for a in range(len(z)) if a != i)
        positives = [j for j in range(len(z)) if j != i and image_of[j] == image_of[i]]
        losses.append(np.mean([-math.log(math.exp(z[i] @ z[j] / temperature) / denominator) for j in positives]))
    return np.mean(losses)


def mutual_kl(own, peer, temperature):
    losses = []
    for own_row, peer_row in zip(own, peer, strict=True):
        pairs = zip(softmax(peer_row / temperature), softmax(own_row / temperature), strict=True)
        losses.append(sum(p * math.log(p / q) for p, q in pairs))
    return np.mean(losses) * temperature**2


def _cosine(a, b):
    lengths = [x.norm() if x.any() else 1 for x in (a, b)]
    return a @ b / (lengths[0] * lengths[1])


def _weights(images, prototypes):
    per_class = [[softmax([float(_cosine(x, c)) for x in image]) for c in prototypes] for image in images]
    return np.mean(per_class, axis=1)


def _above_threshold(weights):
    return np.full(weights.shape, True) if weights.std() < 1e-12 else weights > weights.mean() - weights.std()


def watf_filter(support, labels, query, k, transductive):
    support, query, ways = support.detach(), query.detach(), range(max(labels) + 1)
    places = [[(s, i) for s in range(len(labels)) for i in range(support.shape[1]) if labels[s] == n] for n in ways]
    weights = _weights(support, [torch.stack([support[p] for p in places[n]]).mean(dim=0) for n in ways])
    support_kept = _above_threshold(weights)
    for n in ways:
        kth_heaviest = sorted(weights[p] for p in places[n])[-k]
        for p in places[n]:
            support_kept[p] |= weights[p] >= kth_heaviest
    weights = _weights(
        query, [torch.stack([support[p] for p in places[n] if support_kept[p]]).mean(dim=0) for n in ways]
    )
    query_kept = _above_threshold(weights) if transductive else np.array([_above_threshold(w) for w in weights])
    for q in range(len(query)):
        query_kept[q, weights[q].argmax()] = True
    return support_kept, query_kept


def nearest_logits(support, labels, query, k, kept=None, temperature=None):
    """One episode: support [images, positions, channels], labels as a list, query [images, positions, channels]."""
    support_kept, query_kept = kept or (np.full(x.shape[:2], True) for x in (support, query))
    logits = []
    for image, image_kept in zip(query, query_kept, strict=True):
        for n in range(max(labels) + 1):
            others = [y for s, label in enumerate(labels) if label == n for y in support[s][support_kept[s]]]
            cosines = [
                cosine
                for x in image[image_kept]
                for cosine in sorted((_cosine(x, y) for y in others), key=lambda c: c.item(), reverse=True)[:k]
            ]
            logits.append(sum(cosines) if temperature is None else sum(cosines) / len(cosines) / temperature)
    return torch.stack(logits).view(len(query), -1)


def class_means(features, labels):
    return torch.stack([features[[label == n for label in labels]].mean(dim=0) for n in range(max(labels) + 1)])


def prototype_logits(support, labels, query):
    means = class_means(support.mean(dim=1), labels)
    return torch.stack([torch.stack([-(x.mean(dim=0) - mean).square().sum() for mean in means]) for x in query])


def frn_logits(support, labels, query, alpha, beta, scale):
    """As the paper first states it: ridge regression of each query descriptor on its class's descriptors."""
    channels, logits = support.shape[2], []
    for image in query / channels**0.5:
        for n in range(max(labels) + 1):
            rows = torch.cat([support[s] for s, label in enumerate(labels) if label == n]) / channels**0.5
            ridge = len(rows) / channels * math.exp(alpha) * torch.eye(len(rows))
            rebuilt = math.exp(beta) * torch.linalg.solve(rows @ rows.T + ridge, rows @ image.T).T @ rows
            logits.append(-scale * (rebuilt - image).square().sum(dim=1).mean())
    return torch.stack(logits).view(len(query), -1)


def tim_logits(support, labels, query, steps, lr, scale, weights):
    support, query = (x.mean(dim=1) / x.mean(dim=1).norm(dim=1, keepdim=True) for x in (support, query))
    prototypes = class_means(support, labels).requires_grad_()
    optimizer = torch.optim.Adam([prototypes], lr)

    def logits(images):
        return scale * images @ (prototypes / prototypes.norm(dim=1, keepdim=True)).T

    for _ in range(steps):
        fit = torch.nn.functional.cross_entropy(logits(support), torch.tensor(labels))
        p = logits(query).softmax(dim=1)
        marginal, conditional = torch.special.entr(p.mean(dim=0)).sum(), torch.special.entr(p).sum(dim=1).mean()
        optimizer.zero_grad()
        (weights[0] * fit - weights[1] * marginal + weights[2] * conditional).backward()
        optimizer.step()
    return logits(query).detach()
