import contextlib
import os
from unittest import mock

import hypothesis
import pytest
import torch

from fsldist.common.notices import notices_to
from tests import pretend_gpu
from tests.gpu.watching import launches_of_each_step
from tests.helpers import write_glyphs

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("quick")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, the GPU tests with no GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)("no CUDA device")
    if item.get_closest_marker("pretend") and not pretend_gpu.is_installed():
        pytest.skip("it runs under `python -m tests.pretend_gpu pytest`")


@pytest.fixture(autouse=True)
def nothing_falls_back_and_no_step_waits(request):
    """The product goes on without a part that fails on a GPU, and a test must not pass on that."""
    told = []
    with contextlib.ExitStack() as stack:
        if request.node.get_closest_marker("gpu") or request.node.get_closest_marker("pretend"):
            stack.enter_context(notices_to(told.append))
            if pretend_gpu.is_installed():
                stack.enter_context(launches_of_each_step())
        yield
    assert not told


@pytest.fixture
def on_the_cpu():
    return lambda: mock.patch.object(torch.cuda, "device_count", lambda: 0)


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSLDIST_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("FSLDIST_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FSLDIST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def glyphs(tmp_path_factory, private_folders):
    return write_glyphs(tmp_path_factory.mktemp("glyphs"))


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory, glyphs):
    from tests.helpers import tiny_run

    return tiny_run("pretrain", glyphs, tmp_path_factory.mktemp("pretrained"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device("cuda", 0) if request.param == "cuda" else torch.device("cpu")
