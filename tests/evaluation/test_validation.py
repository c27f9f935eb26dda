import itertools
import threading
from dataclasses import replace

import numpy as np
import pytest

from fsldist.common.storage import Location
from fsldist.evaluation import scoring
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.results import Result, load_results
from fsldist.runs.run import Run
from fsldist.training.events import Candidate
from fsldist.training.monitor import monitoring

SCORES = {1: 0.7, 2: 0.7, 3: 0.6}


@pytest.fixture
def waiting(pretrained, tmp_path, monkeypatch):
    """A run with three pending checkpoints, whose scores are known."""
    run = Run(Location.of(tmp_path))
    run.create(pretrained.record())
    for step in SCORES:
        replace(Checkpoint.load(pretrained.best), step=step).save(run.candidate(step))
    conditions = load_results(pretrained, "validation")[0].conditions
    monkeypatch.setattr(
        scoring,
        "evaluate",
        lambda model, *_: [Result(replace(conditions, step=model.step), np.full(2, SCORES[model.step]))],
    )
    return run


@pytest.mark.parametrize("order", list(itertools.permutations(SCORES)))
def test_the_order_of_scoring_never_changes_the_choice(waiting, order):
    for step in order:
        scoring.validate(waiting, step, None, 2, None)
    assert Checkpoint.load(waiting.best).step == 2
    assert waiting.pending_steps() == []


def test_validation_does_not_hold_training_up_and_all_is_scored_in_the_end(waiting):
    training_went_on = threading.Event()

    def slow(step):
        assert training_went_on.wait(20)
        return scoring.validate(waiting, step, None, 2, None)

    with monitoring(waiting, 3, slow, in_background=True) as emit:
        emit(Candidate(3))
        assert waiting.pending_steps() == [1, 2, 3]
        training_went_on.set()
    assert [result.conditions.step for result in load_results(waiting, "validation")] == [1, 2, 3]
