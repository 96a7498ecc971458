"""PyTorch is an extra."""

import sys

import pytest

import refgraph
import refgraph.torch


@pytest.mark.parametrize(
    "use", [lambda: refgraph.torch.check(abs, (1,)), lambda: refgraph.compile("model.pt2")]
)
def test_the_error_names_the_extra(use, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(refgraph.InputError, match=r"pip install 'refgraph\[torch\]'"):
        use()
