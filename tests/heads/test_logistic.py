import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression as Oracle
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from fsldist.heads import LogisticRegression


def episodes(seed, count, labels, queries, channels, noise=4.0):
    """Clustered features with a common offset, as a network's are."""
    generator = np.random.default_rng(seed)
    members = np.concatenate([labels, generator.integers(0, max(labels) + 1, queries)])
    centres = generator.normal(size=(count, max(labels) + 1, channels))
    features = 3 + centres[:, members] + noise * generator.normal(size=(count, len(members), channels))
    return features[:, : len(labels)], features[:, len(labels) :]


def ours(head, support, labels, query):
    return head(support[:, :, None], torch.tensor(labels).expand(len(support), -1), query[:, :, None])


@pytest.mark.parametrize("shots", [1, 5])
def test_predictions_agree_with_scikit_learn_at_tight_tolerance(shots, device):
    labels = np.arange(5).repeat(shots)
    support, query = episodes(shots, 150, labels, 75, 160)
    with threadpool_limits(1):
        oracle = [
            Oracle(tol=1e-10, max_iter=10_000).fit(normalize(s), labels).predict(normalize(q))
            for s, q in zip(support, query, strict=True)
        ]
    support, query = (torch.tensor(x, dtype=torch.float32, device=device) for x in (support, query))
    predicted = ours(LogisticRegression(), support, labels, query).argmax(dim=2).cpu().numpy()
    assert (predicted == np.array(oracle)).mean() >= 0.999


@given(
    st.lists(st.integers(1, 6), min_size=2, max_size=7),
    st.sampled_from([2, 7, 60]),
    st.sampled_from([0.01, 1, 100]),
    st.booleans(),
    st.integers(0, 1000),
)
def test_probabilities_agree_for_any_shape_and_strength(counts, channels, C, normalized, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(counts)), counts))
    support, query = episodes(seed, 1, labels, 6, channels, noise=1)
    logits = ours(LogisticRegression(C, normalized), torch.tensor(support), labels, torch.tensor(query))
    support, query = (normalize(x[0]) if normalized else x[0] for x in (support, query))
    # For two classes scikit-learn fits one weight vector where the multinomial has two, which halves its penalty.
    oracle = Oracle(C=C * (2 if len(counts) == 2 else 1), tol=1e-12, max_iter=10_000, solver="newton-cg")
    np.testing.assert_allclose(logits[0].softmax(1), oracle.fit(support, labels).predict_proba(query), atol=1e-4)


def test_an_episode_does_not_depend_on_its_batch():
    labels = np.arange(4).repeat(3)
    support, query = map(torch.tensor, episodes(0, 6, labels, 5, 30))
    support[1] *= 50
    head = LogisticRegression(10, normalize=False)
    torch.testing.assert_close(
        ours(head, support, labels, query)[:1], ours(head, support[:1], labels, query[:1]), rtol=0, atol=1e-10
    )
