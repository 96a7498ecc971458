import pytest

from tests.cuda.support import GRID, ON_A_GPU, assert_compiles, standing_in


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
        assert_compiles(GRID, [90])
