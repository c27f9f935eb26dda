"""One trial of a search, or run of a study, as Ray Tune drives it."""

import contextlib
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ray import tune

from fsldist.common.errors import UserError
from fsldist.common.notices import notices_to
from fsldist.common.plugins import PassedClasses, passed_classes
from fsldist.common.storage import exclusive
from fsldist.evaluation.pool import Pool
from fsldist.runs.results import VALIDATION, Result, load_results
from fsldist.runs.run import Run
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.resources import Allocation
from fsldist.runtime.train_run import train_and_validate
from fsldist.search.search import Entry
from fsldist.settings.options import Execution
from fsldist.training.experiment import Experiment
from fsldist.training.loop import Job

Report = dict[str, Any]


@dataclass(frozen=True)
class SharedByTrials:
    run_of: Callable[[Entry], tuple[Run, Experiment]]
    workers: Allocation
    pool: Pool
    scratch: Path | None
    execution: Execution
    runs_alike: int = 1
    classes: PassedClasses = field(default_factory=passed_classes.copy)

    def train(self, entry: Entry, report: Callable[[Report], None]) -> None:
        passed_classes.update(self.classes)
        run, experiment = self.run_of(entry)

        def on_result(result: Result) -> None:
            rungs = sorted(run.record().as_recipe().validation_steps())
            if (step := result.conditions.step) < rungs[-1]:  # The last validation decides nothing.
                report({"rung": rungs.index(step) + 1, "step": step, "accuracy": 100 * result.accuracies.mean()})

        # On a resume, this gives ASHA back what it knew.
        for result in load_results(run, VALIDATION):
            on_result(result)
        if not entry.ended:
            with exclusive(run.root, wait=True), Cluster(self.scratch) as cluster:
                experiment.begin(run, self.workers.count)
                job = Job.of(experiment, run, self.execution, self.runs_alike)
                train_and_validate(experiment, job, cluster, self.workers, self.pool, on_result)


class _Stopped(Exception):
    pass


class TrialDriver(tune.Trainable):
    """Tune does not wait for a stopped function to take its workers down, and their resources can then be lost.
    It does wait for a class's `cleanup`."""

    def setup(self, config: dict[str, Entry], shared: SharedByTrials) -> None:  # type: ignore[override]
        self.shared = shared
        self._begin(config["entry"])

    def step(self) -> Report:
        self.verdicts.put(True)
        if isinstance(report := self.reports.get(), Exception):
            raise report
        return report

    def cleanup(self) -> None:
        self.verdicts.put(False)
        self.thread.join()

    def reset_config(self, new_config: dict[str, Entry]) -> bool:
        self.cleanup()
        self._begin(new_config["entry"])
        return True

    def _begin(self, entry: Entry) -> None:
        self.reports: queue.Queue[Report | Exception] = queue.Queue()
        self.verdicts: queue.Queue[bool] = queue.Queue()
        self.thread = threading.Thread(target=self._run, args=(entry,), daemon=True)
        self.thread.start()

    def _run(self, entry: Entry) -> None:
        def report(values: Report) -> None:
            self.reports.put(values)
            if not self.verdicts.get():
                raise _Stopped

        try:
            with contextlib.suppress(_Stopped), notices_to(lambda notice: report({"notice": vars(notice)})):
                if self.verdicts.get():
                    self.shared.train(entry, report)
            self.reports.put({"done": True})
        except UserError as error:  # Such as a loss that is not finite: a fact about these values.
            self.reports.put({"done": True, "failure": str(error)})
        except Exception as error:
            self.reports.put(error)
