"""Choosing a run's best checkpoint on val."""

from dataclasses import replace

from fsldist.evaluation.model import Model
from fsldist.evaluation.pool import Pool
from fsldist.evaluation.scoring import evaluate
from fsldist.evaluation.trial import Trial
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.results import VALIDATION, Result, save_result
from fsldist.runs.run import Run


def validate(run: Run, step: int, trial: Trial, episodes: int, pool: Pool) -> Result:
    """Scores a pending checkpoint, and keeps it if it is the best so far.

    The outcome does not depend on the order of calls: of equal scores the later step wins. The checkpoint
    is removed last, so a run that is killed on the way scores it again.
    """
    checkpoint = Checkpoint.load(run.candidate(step))
    (result,) = evaluate(Model.of(run.record(), checkpoint), [trial], episodes, pool)
    save_result(run, result, VALIDATION)
    accuracy = float(result.accuracies.mean())
    best = Checkpoint.load(run.best) if run.best.exists() else None
    if best is None or (accuracy, step) > (best.val_accuracy, best.step):
        replace(checkpoint, val_accuracy=accuracy).save(run.best)
    run.candidate(step).remove()
    return result
