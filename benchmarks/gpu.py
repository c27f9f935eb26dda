"""python -m benchmarks.gpu: all that needs a GPU, in pieces, with no Ray."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import tyro

from fsldist.cli.parsing import run
from fsldist.common.errors import UserError
from fsldist.common.messages import say
from fsldist.common.storage import Location
from fsldist.runs.results import VALIDATION, load_results
from fsldist.runs.run import Run

AGAIN = 75
"""The exit status that asks for another call: EX_TEMPFAIL."""
SECONDS_TO_STOP = 20


@dataclass(frozen=True)
class Options:
    """Check the fast path against fp32, run the benchmarks, then train CIFAR-FS, choose its length on val, and test.

    A call stops in time, with the status 75 if there is more to do. The same command goes on from there.
    """

    out: Path
    """The folder of each stage's output, and of the runs."""
    data: str = "cifar-fs"
    """Prepared CIFAR-FS, where it cannot be downloaded."""
    minutes: float = 9
    epochs: tuple[float, ...] = (20, 60)
    """The lengths of the `fast` recipe that are trained."""
    rehearse: bool = False
    """Try the command on a CPU: with the CPU's checks, one benchmark and an eighth of the width."""


def _stages(options: Options) -> Iterator[tuple[str, list[object]]]:
    """Lazily, since the last depends on those before it."""
    marks = ["-m", "not gpu"] if options.rehearse else ["-m", "gpu", "--require-gpu"]
    yield "check-heads", ["pytest", "-q", *marks, "tests/heads"]
    for method in ("fusion", "muon", "watf", "frn"):
        yield f"check-{method}", ["pytest", "-q", *marks, "tests/training/test_fast_path.py", "-k", method]
    for suite in ("descriptors",) if options.rehearse else ("pretraining", "evaluation", "descriptors", "episodes"):
        yield f"benchmark-{suite}", ["benchmarks", "--only", suite, "--data", options.data]
    runs = {epochs: Run(Location.of(options.out / f"run-{epochs:g}-epochs")) for epochs in options.epochs}
    for epochs, trained in runs.items():
        recipe = ["--recipe", "fast", "--epochs", epochs, "--test-episodes", 0, *["--width", 0.125] * options.rehearse]
        places = ["--data", options.data, "--out", trained.root, "--workers", 0, "--checkpoint-seconds", 10]
        yield f"train-{epochs:g}-epochs", ["fsldist.pretrain", *recipe, *places]
    best = max(runs.values(), key=lambda each: max(r.accuracies.mean() for r in load_results(each, VALIDATION)))
    yield "test", ["fsldist.evaluate", best.root, "--data", options.data, "--actors", 0]


def _work(arguments: list[object], log: Path, seconds: float) -> int | None:
    """The exit status, or None if the time ran out."""
    began = time.monotonic()
    with log.open("a") as output:
        command = [sys.executable, "-m", *map(str, arguments)]
        program = subprocess.Popen(command, stdout=output, stderr=output, cwd=Path(__file__).parents[1])
        try:
            return program.wait(seconds)
        except subprocess.TimeoutExpired:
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
    options.out.mkdir(parents=True, exist_ok=True)
    deadline, is_first = time.monotonic() + 60 * options.minutes - SECONDS_TO_STOP, True
    for name, command in _stages(options):
        log, done = options.out / f"{name}.log", options.out / f"{name}.txt"
        if done.exists():
            continue
        say(f"{name}: {log}")
        status = _work(command, log, deadline - time.monotonic())
        if status is None and is_first and not name.startswith("train"):  # Only training keeps part of its work.
            raise UserError(f"{name} does not fit in {options.minutes:g} minutes. Allow more with --minutes.")
        if status is None:
            say("The time is up. Run the same command again.")
            sys.exit(AGAIN)
        if status:
            raise UserError(f"{name} failed:\n{log.read_text()[-3000:]}")
        log.rename(done)
        is_first = False
    for file in [*sorted(options.out.glob("benchmark-*.txt")), *sorted(options.out.glob("train-*.txt")), done]:
        print(f"## {file.stem}\n{file.read_text()}")


def _absolute(data: str) -> str:
    """The stages run in the checkout's folder."""
    return str(Path(data).resolve()) if Path(data).exists() else data


if __name__ == "__main__":
    run(main)
