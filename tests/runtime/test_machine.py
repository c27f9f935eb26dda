"""What the machine really offers: its GPUs, its cores and its memory."""

import os
import warnings

import pytest
import torch

from fsldist.cli.parsing import run_with_messages
from fsldist.common import hardware, notices, parallel, process
from fsldist.common.errors import UserError
from fsldist.common.memory import in_batches_that_fit
from fsldist.runtime.cluster import require_working_gpus
from fsldist.runtime.startup import this_machine
from tests.helpers import tiny_run, write_files


def old_driver():
    warnings.warn(
        "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020).", stacklevel=1
    )
    return False


@pytest.fixture(params=["driver on your system is too old", "GTX 1080 is too old"])
def cause(request, monkeypatch):
    """A GPU that is counted and cannot be used."""
    pretence = {
        "device_count": lambda: 1,
        "is_available": old_driver if "driver" in request.param else lambda: True,
        "get_arch_list": lambda: ["sm_75", "sm_120", "compute_120"],
        "get_device_capability": lambda _: (6, 1),
        "get_device_name": lambda _: "GTX 1080",
    }
    hardware.gpu_problem.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        for name, function in pretence.items():
            patch.setattr(torch.cuda, name, function)
        hardware.gpu_problem()
    monkeypatch.setattr(notices, "_shown", set())
    yield request.param
    hardware.gpu_problem.cache_clear()


def test_an_unusable_gpu_is_named_once_and_the_cpu_does_the_work(cause, glyphs, tmp_path, capsys):
    assert this_machine().gpus == 0
    tiny_run("pretrain", glyphs, tmp_path, "--steps", 1)
    messages = capsys.readouterr().err
    assert messages.count(cause) == 1
    assert "in this process, on the CPU" in messages
    with pytest.raises(UserError, match=cause):
        require_working_gpus()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "800000 100000\n"}, 8),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 96),
        ({"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 96),
        ({}, 96),
    ],
)
def test_a_containers_quota_counts(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "CGROUP", write_files(tmp_path, files))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96))
    monkeypatch.setattr(os, "environ", {})
    process.limit_threads()
    assert (parallel.usable_cores(), int(os.environ.get("OMP_NUM_THREADS", 96))) == (cores, cores)


def test_a_batch_is_halved_until_it_fits_and_other_errors_pass():
    def work(size):
        if size > 5:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return 1 / (size - 2)

    assert in_batches_that_fit(work, 24) == 1
    with pytest.raises(ZeroDivisionError):
        in_batches_that_fit(work, 2)


def test_any_other_lack_of_memory_is_one_message(monkeypatch):
    monkeypatch.setattr("fsldist.cli.parsing.handle_signals", lambda: None)
    with pytest.raises(SystemExit, match="error: There is too little memory"):
        run_with_messages(lambda _: torch.empty(2**60, dtype=torch.uint8), [])
