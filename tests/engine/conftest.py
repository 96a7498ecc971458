import pytest

from refgraph._kernels.paths import PATHS
from refgraph.engine.planning import planner
from tests.engine.many_shapes import EXPECTED


@pytest.fixture(params=PATHS)
def every_path(request, monkeypatch):
    monkeypatch.setenv("REFGRAPH_CPU_PATH", request.param)


@pytest.fixture(autouse=True)
def open_sizes_do_not_fail(monkeypatch):
    monkeypatch.setattr(planner, "NEEDS_NUMBERS", EXPECTED)
