"""python -m benchmarks.gpu: all that needs a GPU, in pieces. Only scaling needs Ray."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import tyro

from benchmarks.gpu_report import report
from fsldist.cli.parsing import run
from fsldist.common.errors import UserError
from fsldist.common.hardware import usable_gpus
from fsldist.common.messages import say
from fsldist.common.storage import Location
from fsldist.runs.results import VALIDATION, load_results
from fsldist.runs.run import Run

AGAIN = 75
"""The exit status that asks for another call: EX_TEMPFAIL."""
SECONDS_TO_STOP = 20
CHECKOUT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Options:
    """Check the fast path against fp32, run the benchmarks, then train CIFAR-FS, choose its length on val, and test.

    A call stops in time, with the status 75 if there is more to do. The same command goes on from there.
    """

    out: Path
    """The folder of the report, of each stage's output, and of the runs."""
    data: str = "cifar-fs"
    """Prepared CIFAR-FS, where it cannot be downloaded."""
    minutes: float = 9
    epochs: tuple[float, ...] = (20, 60)
    """The lengths of the `fast` recipe that are trained."""
    rehearse: bool = False
    """Try the command on a CPU: with the pretend GPU, one benchmark and an eighth of the width."""


def _stages(options: Options) -> Iterator[tuple[str, list[object] | str]]:
    """Each with its program, or with why it is left out. Lazily, since the last depends on those before it."""
    runner: list[object] = ["tests.pretend_gpu", "pytest"] if options.rehearse else ["pytest"]
    pytest = [*runner, "-q", "--tb=short", "--require-gpu"]
    yield "check-heads", [*pytest, "-m", "gpu", "tests/heads"]
    yield "check-commands", [*pytest, "-m", "gpu", "tests/gpu"]
    for method in ("fusion", "muon", "watf", "frn"):
        yield f"check-{method}", [*pytest, "-m", "gpu", "tests/training/test_fast_path.py", "-k", method]
    suites = ["pretraining", "evaluation", "descriptors", "episodes", "parts", "streaming"]
    for suite in ["descriptors"] if options.rehearse else suites:
        yield f"benchmark-{suite}", ["benchmarks", "--only", suite, "--data", options.data]
    if find_spec("ray") and usable_gpus() > 1:
        yield "check-two-gpus", [*pytest, "-m", "gpu", "tests/runtime"]
        yield "benchmark-gpus", ["benchmarks", "--only", "gpus", "--data", options.data]
    else:
        yield "benchmark-gpus", "left out: it needs Ray and several GPUs"

    runs = {epochs: Run(Location.of(options.out / f"run-{epochs:g}-epochs")) for epochs in options.epochs}
    for epochs, trained in runs.items():
        recipe = ["--recipe", "fast", "--epochs", epochs, "--test-episodes", 0]
        if options.rehearse:
            recipe += ["--width", 0.125, "--validations", 1]
        places = ["--data", options.data, "--out", trained.root, "--workers", 0]
        yield f"train-{epochs:g}-epochs", ["fsldist.pretrain", *recipe, *places]
    scores = [(result.accuracies.mean(), each) for each in runs.values() for result in load_results(each, VALIDATION)]
    if scores:
        _, best = max(scores, key=lambda score: score[0])
        yield "test", ["fsldist.evaluate", best.root, "--data", options.data, "--actors", 0]


def _work(arguments: list[object], log: Path, seconds: float) -> int | None:
    """The exit status, or None if the time ran out."""
    began = time.monotonic()
    with log.open("a") as output:
        command = [sys.executable, "-m", *map(str, arguments)]
        program = subprocess.Popen(command, stdout=output, stderr=output, cwd=CHECKOUT)
        try:
            return program.wait(seconds)
        except subprocess.TimeoutExpired:
            print("Stopped, as the call's --minutes are over.", file=output, flush=True)
            return None
        finally:
            program.send_signal(signal.SIGTERM)
            try:
                program.wait(SECONDS_TO_STOP)
            except subprocess.TimeoutExpired:
                program.kill()
            print(f"[{time.monotonic() - began:.0f} s]", file=output)


def main(arguments: Sequence[str]) -> None:
    options = tyro.cli(Options, args=arguments)
    options = replace(options, data=_absolute(options.data))
    if not (options.rehearse or usable_gpus()):
        raise UserError("There is no GPU to check. --rehearse tries the stages without one.")
    options.out.mkdir(parents=True, exist_ok=True)
    stages: dict[str, tuple[str, str]] = {}
    try:
        is_done = _run_stages(options, stages)
    finally:
        private = [options.out.resolve(), CHECKOUT, Path(sys.prefix), Path(options.data).resolve()]
        (options.out / "report.md").write_text(report(stages, private), encoding="utf-8")
        say(f"The report: {options.out / 'report.md'}")
    if not is_done:
        say("The time is up. Run the same command again.")
        sys.exit(AGAIN)
    if failed := [name for name, (end, _) in stages.items() if end == "failed"]:
        raise UserError(f"These failed: {', '.join(failed)}. Delete a stage's .failed file to try it again.")


def _run_stages(options: Options, stages: dict[str, tuple[str, str]]) -> bool:
    """Notes how each ended, with its output. One that fails does not stop the others. Returns whether all ended."""
    deadline, is_first = time.monotonic() + 60 * options.minutes - SECONDS_TO_STOP, True
    for name, program in _stages(options):
        if isinstance(program, str):
            stages[name] = program, ""
            continue
        log, passed, failed = (options.out / f"{name}.{end}" for end in ("log", "passed", "failed"))
        if not (passed.exists() or failed.exists()):
            say(f"{name}: {log}")
            status = _work(program, log, deadline - time.monotonic())
            # Only training keeps part of its work. Any other stage that had the whole call would never end.
            if status is None and (name.startswith("train") or not is_first):
                stages[name] = "not finished", ""
                return False
            log.rename(passed if status == 0 else failed)
            is_first = False
        ended = passed if passed.exists() else failed
        stages[name] = ended.suffix[1:], ended.read_text(errors="replace")
    return True


def _absolute(data: str) -> str:
    """The stages run in the checkout's folder."""
    return str(Path(data).resolve()) if Path(data).exists() else data


if __name__ == "__main__":
    run(main)
