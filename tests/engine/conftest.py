import pytest

from refgraph._kernels.paths import PATHS


@pytest.fixture(params=PATHS)
def every_path(request, monkeypatch):
    monkeypatch.setenv("REFGRAPH_CPU_PATH", request.param)
