"""Searches and grids under Ray Tune. Each trial drives a Ray Train run, and all share one evaluation pool."""

import contextlib
import json
import logging
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from fsldist.common.errors import UserError, listing
from fsldist.common.messages import say
from fsldist.common.notices import Notice, notify
from fsldist.common.storage import Location
from fsldist.runs.board import open_board
from fsldist.runs.run import Run
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.mailbox import stop_all_training
from fsldist.runtime.resources import Plan
from fsldist.runtime.trial import SharedByTrials, TrialDriver
from fsldist.search.ranking import shown
from fsldist.search.search import Entry, Outcome, Search
from fsldist.settings.options import Execution
from fsldist.training.experiment import Experiment
from fsldist.training.fast_path import NOT_COMPILED_IN

# Tune refuses a trial that needs nothing, and one that held a core could starve its own workers.
# On the head, a trial also outlives the nodes of its workers.
TRIAL_DRIVER = {"node:__internal_head__": 0.001}
TRIAL_RESTARTS = 2


class _Proposer(Searcher):
    """Keeps every trial in the search's folder. `Tuner.restore` would resume from pickles instead."""

    def __init__(self, search: Search) -> None:
        super().__init__()
        self.search, self.stored = search, search.entries()
        self.given: dict[str, Entry] = {}
        self.outcomes: dict[int, Outcome] = {}

    def suggest(self, trial_id: str) -> dict[str, Entry]:
        number = len(self.given)
        if number not in self.stored:
            scored = [(o.entry.values, o.accuracy) for o in self.outcomes.values() if o.best]
            self.stored[number] = Entry(number, self.search.space.propose(number, scored))
            self.search.save(self.stored[number])
        entry = self.given[trial_id] = self.stored[number]
        if not entry.ended:
            say(f"Trial {number} starts: {shown(entry.values)}")
        return {"entry": entry}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "accuracy" in result and not (entry := self.given[trial_id]).ended:
            say(f"Trial {entry.number}, step {result['step']:,}: {result['accuracy']:.2f}% on val")

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if error:  # It stays open, for the next attempt at the search.
            return
        before = self.given[trial_id]
        entry = replace(before, ended=True, error=before.error or (result or {}).get("failure"))
        outcome = self.outcomes[entry.number] = self.search.outcome(entry)
        if before.ended:
            return
        with open_board(self.search.run(entry.number).tensorboard) as board:
            values = {name: json.dumps(v) if isinstance(v, list) else v for name, v in entry.values.items()}
            board.writer.add_hparams(
                values | {"finished": outcome.finished}, {"val/best": outcome.accuracy}, run_name="."
            )
        self.search.save(entry)
        state = "finished" if outcome.finished else "failed" if entry.error else "was stopped by ASHA"
        done = f"{len(self.outcomes)} of {self.search.space.count()} done"
        say(f"Trial {entry.number} {state}: {entry.error or f'{outcome.accuracy:.2f}% on val'} ({done})")

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


def run_trials(search: Search, cluster: Cluster, plan: Plan, execution: Execution) -> None:
    rungs = search.base.recipe.validations
    asha = ASHAScheduler(
        "rung",
        "accuracy",
        "max",
        max_t=rungs,
        grace_period=max(1, rungs // 4),
        reduction_factor=2,
        stop_last_trials=False,
    )
    runs_alike = search.space.count() if set(search.space.space) <= NOT_COMPILED_IN else 1
    pool = cluster.claim(plan.workers, plan.actors)
    shared = SharedByTrials(search.trial, plan.workers, pool, cluster.scratch, execution, runs_alike)
    choices = {"search_alg": _Proposer(search), "num_samples": search.space.count()}
    _fit(shared, plan.runs, search.root / "ray", None, [], scheduler=asha if search.space.asha else None, **choices)


class _GridMessages(tune.Callback):
    def __init__(self, runs: list[Run]) -> None:
        self.runs, self.failures = runs, list[str]()

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        number = trial.config["entry"].number
        say(f"Run {number + 1} of {len(self.runs)} starts: {self.runs[number].root}")

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any) -> None:
        if "failure" in result:
            self.failures.append(f"{self.runs[trial.config['entry'].number].root}: {result['failure']}")


def run_grid(runs: dict[Run, Experiment], cluster: Cluster, plan: Plan, execution: Execution) -> None:
    """Trains each run to its end."""
    numbered, pool = list(runs.items()), cluster.claim(plan.workers, plan.actors)
    shared = SharedByTrials(lambda entry: numbered[entry.number], plan.workers, pool, cluster.scratch, execution)
    messages, grid = _GridMessages(list(runs)), tune.grid_search([Entry(number, {}) for number in range(len(runs))])
    _fit(shared, plan.runs, numbered[0][0].root / "tune", {"entry": grid}, [messages])
    if messages.failures:
        raise UserError(f"{len(messages.failures)} run(s) failed:{listing(messages.failures)}")


class _Notices(tune.Callback):
    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any) -> None:
        if "notice" in result:
            notify(Notice(**result["notice"]))


def _fit(
    shared: SharedByTrials,
    at_once: int,
    scratch: Location,
    space: dict[str, Any] | None,
    callbacks: list[tune.Callback],
    **choices: Any,
) -> None:
    trial = tune.with_parameters(TrialDriver, shared=shared)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    tuner = tune.Tuner(
        tune.with_resources(trial, tune.PlacementGroupFactory([TRIAL_DRIVER])),
        param_space=space,
        tune_config=tune.TuneConfig(
            max_concurrent_trials=at_once,
            reuse_actors=True,  # Spares each trial the import of torch.
            trial_dirname_creator=lambda trial: trial.trial_id,
            **choices,
        ),
        run_config=tune.RunConfig(
            name=uuid.uuid4().hex,
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            failure_config=tune.FailureConfig(max_failures=TRIAL_RESTARTS),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
            callbacks=[_Notices(), *callbacks],
        ),
    )
    try:
        errors = tuner.fit().errors
    except KeyboardInterrupt:
        stop_all_training()
        raise
    finally:
        with contextlib.suppress(OSError):
            scratch.remove()
    if errors:
        cause = getattr(errors[0], "cause", errors[0])
        raise UserError(
            f"{len(errors)} trial(s) could not be run. The same command tries them again. The first:\n{cause}"
        )
