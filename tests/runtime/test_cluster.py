"""What Ray is told, with a stand-in for Ray."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from fsldist.common.errors import UserError
from fsldist.common.storage import Location
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.evaluate_run import ready_node
from tests.helpers import evaluate, tiny_run


@pytest.fixture
def told(monkeypatch):
    told = {}

    def init(**arguments):
        told.update(
            arguments=arguments, environment=dict(os.environ), home=sorted(p.name for p in Path.home().iterdir())
        )

    ray = SimpleNamespace(init=init, is_initialized=lambda: False, shutdown=lambda: told.update(ended=True))
    ray._private = mock.Mock()
    monkeypatch.setitem(sys.modules, "ray", ray)
    for name in [name for name in os.environ if name.startswith(("RAY_", "GLOO_"))]:
        monkeypatch.delenv(name)
    return told


def test_a_private_ray_is_closed_to_the_outside_and_leaves_nothing(told):
    before = dict(os.environ)
    with Cluster() as cluster:
        cluster.start()
        assert os.environ["HOME"] == before["HOME"]
    arguments, environment = told["arguments"], told["environment"]
    assert (arguments["address"], arguments["include_dashboard"]) == ("local", False)
    assert environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == environment["RAY_USAGE_STATS_ENABLED"] == "0"
    assert environment["GLOO_SOCKET_IFNAME"] == environment["NCCL_SOCKET_IFNAME"] in ("lo", "lo0")
    assert environment["RAY_AUTH_MODE"] == "token"
    assert len(environment["RAY_AUTH_TOKEN"]) == 64
    assert told["home"] == ["ray_bootstrap_config.yaml"]
    assert arguments["runtime_env"]["env_vars"]["HOME"] == before["HOME"] != environment["HOME"]
    assert told["ended"]
    assert not Path(environment["RAY_TMPDIR"]).exists()
    assert dict(os.environ) == before


def test_a_job_joins_its_cluster_as_it_is(told, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
    with Cluster() as cluster:
        cluster.start()
    assert "address" not in told["arguments"]
    assert not {"RAY_AUTH_TOKEN", "GLOO_SOCKET_IFNAME", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"} & set(told["environment"])


def test_ray_need_not_be_installed_to_work_in_this_process(glyphs, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    run = tiny_run("pretrain", glyphs, tmp_path)
    assert evaluate(run)[0]["episodes"] == 20
    with pytest.raises(UserError, match="Ray is not installed"):
        evaluate(run, "--actors", 1)


def test_a_node_that_cannot_see_the_run_says_so(tmp_path):
    with pytest.raises(UserError, match="every node"):
        ready_node(Location.of(tmp_path), [])


def test_the_address_of_a_job_server_is_not_joined(told, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:8265")
    with Cluster() as cluster:
        assert list(cluster.map(abs, [-1])) == [1]
        assert not told
        cluster.start()
    assert told["arguments"]["address"] == told["environment"]["RAY_ADDRESS"] == "local"


def test_a_head_that_offers_no_cores_to_ray_prepares_on_its_own(told, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
    monkeypatch.setattr(sys.modules["ray"], "available_resources", dict, raising=False)
    monkeypatch.setattr("fsldist.runtime.cluster.map_on_cores", lambda *_: "every core")
    with Cluster() as cluster:
        assert cluster.map(abs, [-1]) == "every core"
