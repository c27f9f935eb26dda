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
from fsldist.runtime.trial import Setup, TrialDriver
from fsldist.search.ranking import shown
from fsldist.search.search import Entry, Outcome, Search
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


def run_trials(search: Search, cluster: Cluster, plan: Plan, checkpoint_seconds: float, eager: bool) -> None:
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
    shared = Setup(search, plan.workers, pool, cluster.scratch, checkpoint_seconds, eager, runs_alike)
    choices = {"search_alg": _Proposer(search), "num_samples": search.space.count()}
    _fit(shared, plan.runs, search.root / "ray", scheduler=asha if search.space.asha else None, **choices)


class _Lister(Searcher):
    def __init__(self, runs: list[Run]) -> None:
        super().__init__()
        self.runs, self.given = runs, dict[str, Run]()
        self.failures: list[str] = []

    def suggest(self, trial_id: str) -> dict[str, Entry]:
        number = len(self.given)
        self.given[trial_id] = self.runs[number]
        say(f"Run {number + 1} of {len(self.runs)} starts: {self.runs[number].root}")
        return {"entry": Entry(number, {})}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if failure := (result or {}).get("failure"):
            self.failures.append(f"{self.given[trial_id].root}: {failure}")

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


def run_grid(shared: Setup, runs: list[Run], at_once: int) -> None:
    """Trains each run to its end."""
    lister = _Lister(runs)
    _fit(shared, at_once, runs[0].root / "tune", search_alg=lister, num_samples=len(runs))
    if lister.failures:
        raise UserError(f"{len(lister.failures)} run(s) failed:{listing(lister.failures)}")


class _Notices(tune.Callback):
    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any) -> None:
        if "notice" in result:
            notify(Notice(**result["notice"]))


def _fit(shared: Setup, at_once: int, scratch: Location, **choices: Any) -> None:
    trial = tune.with_parameters(TrialDriver, shared=shared)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    tuner = tune.Tuner(
        tune.with_resources(trial, tune.PlacementGroupFactory([TRIAL_DRIVER])),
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
            callbacks=[_Notices()],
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
