import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from fsldist.data.augment import Pixels
from fsldist.data.cache import decoded
from fsldist.data.sampling import EpisodeSampler
from fsldist.data.transforms import evaluation_transform
from fsldist.evaluation import scoring
from fsldist.evaluation.embedding import Embedder, FeatureRequest, embed
from fsldist.evaluation.episodes import EmbeddedTask, Task, confusions
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model
from fsldist.evaluation.pool import Pool
from fsldist.evaluation.scoring import evaluate
from fsldist.evaluation.statistics import mean_and_ci95
from fsldist.models.architecture import build_backbones
from fsldist.runs.checkpoints import Checkpoint
from tests import reference

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="compares fp32 features exactly")


@pytest.fixture
def model(pretrained):
    return Model.of(pretrained.record(), Checkpoint.load(pretrained.best))


@pytest.fixture
def trials(glyphs):
    samplers = [EpisodeSampler(glyphs.split("test"), 5, shots, 4, 0) for shots in (1, 5)]
    heads = ("logistic", "watf", "simpleshot,crops=3,support_copies=2")
    return [Task(HeadChoice().changed(head), sampler, glyphs.split("train")) for head in heads for sampler in samplers]


def test_the_interval_is_students():
    assert mean_and_ci95([0.2, 0.4, 0.6, 0.8]) == pytest.approx((0.5, 0.411), abs=5e-4)
    assert mean_and_ci95([0.2]) == (0.2, None)


def test_accuracies_equal_the_backbone_and_scikit_learn_run_on_each_episode(pretrained, model, trials):
    checkpoint, backbones = Checkpoint.load(pretrained.best), build_backbones(model.networks).double().eval()
    for name, backbone in backbones.items():
        backbone.load_state_dict(checkpoint.backbone(name))
    sampler, expected = trials[1].sampler, []
    for rows in sampler.rows(range(8)):
        images = Pixels(32)(torch.tensor(decoded(sampler.split, evaluation_transform(32))[rows])).double()
        pooled = [backbone(images).mean(dim=(2, 3)).detach().numpy() for backbone in backbones.values()]
        features = np.hstack([x / np.linalg.norm(x, axis=1, keepdims=True) for x in pooled]) / 2**0.5
        oracle = LogisticRegression(tol=1e-12, solver="newton-cg").fit(features[:25], sampler.labels[:25])
        expected.append(oracle.score(features[25:], sampler.labels[25:]))
    assert evaluate(model, [trials[1]], 8, Pool())[0].accuracies.tolist() == expected


def test_an_images_features_do_not_depend_on_its_batch(model, glyphs):
    job = FeatureRequest(model, glyphs.split("test"), True)
    np.testing.assert_allclose(embed(job, np.array([3]))[0], embed(job, np.arange(75))[3], atol=1e-5)


def test_each_image_is_embedded_once_for_all_shots(model, trials, monkeypatch):
    embedded = []
    monkeypatch.setattr(scoring, "embed", lambda job, rows: embedded.extend(rows) or embed(job, rows))
    evaluate(model, trials[:2], 3, Pool())
    assert sorted(embedded) == np.unique(trials[1].sampler.rows(range(3))).tolist()


def test_scores_do_not_depend_on_the_pool_the_memory_or_the_number_of_episodes(model, trials, monkeypatch):
    expected = evaluate(model, trials, 20, Pool())
    pool = Pool()
    pool.size = 3
    monkeypatch.setattr(EmbeddedTask, "per_call", 2)
    monkeypatch.setattr(scoring, "feature_budget", lambda: 300_000)
    for result, whole in zip(evaluate(model, trials, 7, pool), expected, strict=True):
        assert result.accuracies.tolist() == whole.accuracies[:7].tolist()
        assert result.conditions.fingerprint == whole.conditions.fingerprint


def test_the_fingerprint_tells_images_and_episodes_apart_but_not_heads(model, glyphs):
    def mark(split="test", ways=5, shots=1, queries=4, seed=0, head="logistic"):
        return (
            Task(HeadChoice(head), EpisodeSampler(glyphs.split(split), ways, shots, queries, seed))
            .conditions(model, 5, "fp32")
            .fingerprint
        )

    assert mark() == mark(head="dn4")
    assert len({mark(), mark("val"), mark(ways=4), mark(shots=2), mark(queries=5), mark(seed=1)}) == 6


def test_centring_crops_and_support_copies_equal_a_plain_loop(model, glyphs):
    test, train, embedder = glyphs.split("test"), glyphs.split("train"), Embedder(model, local=False)

    def mirrored_mean(split):
        images = torch.tensor(decoded(split, evaluation_transform(32)))
        return (embedder(images) + embedder(images.flip(2)))[:, 0].double().numpy() / 2

    centre, rows = mirrored_mean(train).mean(axis=0), np.arange(len(test))
    views = [mirrored_mean(test), *(embed(FeatureRequest(model, test, False, copy=n), rows)[:, 0] for n in (1, 2))]
    assert not np.allclose(views[1], views[2], atol=1e-3)
    views = [(x - centre) / np.linalg.norm(x - centre, axis=1, keepdims=True) for x in views]
    sampler, expected = EpisodeSampler(test, 5, 2, 4, 0), []
    for episode in sampler.rows(range(10)):
        means = sum(view[episode[:10]].reshape(5, 2, -1).sum(axis=1) for view in views)
        cosines = views[0][episode[10:]] @ (means / np.linalg.norm(means, axis=1, keepdims=True)).T
        losses = list(map(reference.cross_entropy, cosines, sampler.labels[10:]))
        expected.append([np.mean(cosines.argmax(axis=1) == sampler.labels[10:]), np.mean(losses)])
    head = HeadChoice("simpleshot", crops=2, support_copies=2)
    (result,) = evaluate(model, [Task(head, sampler, train)], 10, Pool())
    np.testing.assert_allclose(np.transpose([result.accuracies, result.losses]), expected, atol=1e-4)
    assert result.conditions.settings == {"crops": 2, "support_copies": 2}


def test_the_centre_of_a_large_split_is_of_evenly_spaced_images(model, glyphs):
    train = glyphs.split("train")
    whole = embed(FeatureRequest(model, train, False, crops=3), np.arange(0, len(train), 7))
    sparse = embed(FeatureRequest(model, train, False, crops=3, every=7), np.arange(len(whole)))
    np.testing.assert_allclose(sparse, whole, atol=1e-6)


def test_confusions_add_up_to_the_accuracy(model, trials):
    ((met, taken),) = scoring.over_episodes(confusions, model, trials[1:2], 12, Pool())[0]
    (result,) = evaluate(model, trials[1:2], 12, Pool())
    assert np.trace(taken) / taken.sum() == pytest.approx(result.accuracies.mean())
    assert taken.sum(axis=1).tolist() == np.diag(met).tolist()
    assert (taken <= met).all()
