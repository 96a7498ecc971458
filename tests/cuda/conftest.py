import pytest

from refgraph.engine.cuda import kernel_cache
from refgraph.engine.planning import planner
from refgraph.engine.planning.lowering import GaveUp
from refgraph.errors import RefgraphError
from refgraph.semantics.rules import RuleViolation
from tests.cuda.support import GRID, ON_A_GPU, assert_accepted, standing_in


@pytest.fixture(scope="session", autouse=True)
def own_kernel_cache(tmp_path_factory):
    """So that the compiler does run, and the user's cache stays as it is."""
    folder = tmp_path_factory.mktemp("kernels")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel_cache, "folder", lambda: folder)
        yield


@pytest.fixture(autouse=True)
def open_sizes_do_not_fail(monkeypatch):
    monkeypatch.setattr(planner, "NEEDS_NUMBERS", (GaveUp, RefgraphError, RuleViolation))


@pytest.fixture
def machine():
    """Two stand-in GPUs."""
    with standing_in() as found:
        yield found


@pytest.fixture
def device(request):
    """The same; or None, to use a real GPU."""
    return None if ON_A_GPU else request.getfixturevalue("machine")


@pytest.fixture(scope="module")
def compiled_afterwards():
    """All the kernels that the host has run must compile for a GPU too."""
    yield
    if not ON_A_GPU:
        assert_accepted(GRID)
