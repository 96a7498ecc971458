"""Every test here has the marker `torch`, and none is collected where PyTorch is missing."""

from importlib.util import find_spec
from pathlib import Path

import pytest


def pytest_ignore_collect(config):
    """Importing PyTorch takes seconds, which a run that deselects these tests should not pay."""
    return find_spec("torch") is None or config.option.markexpr.endswith("not torch") or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.torch)
