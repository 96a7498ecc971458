"""What was saved in format 1 has to open for ever, so `format_1.onnx` is never written again.

Its graph takes x, a buffer b and a position i. A subgraph makes y = w * x and puts its sum in b[i];
a loop counts from i to 3 in a state that starts at 10; a branch doubles b if i > 0; y is printed.
The outputs are y + bias, on an accelerator, and the state.
"""

from pathlib import Path

import numpy as np
import pytest

from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph

FILE = Path(__file__).with_name("format_1.onnx")


@pytest.mark.parametrize("source", [lambda: FILE, lambda: Graph("stored", path=FILE)])
def test_format_1(source, capsys):
    weights = {"first.w": np.float32(3), "bias": np.float32(0.5)}
    model = InferenceSession().load(source(), weights_registry=weights)
    x, buffer = np.float32([1, 2]), np.float32([1, 1, 1])
    for state in (12, 14):
        y, counted = model.execute(x, buffer, 1)
        assert (y.to_numpy().tolist(), counted.to_numpy().item()) == ([3.5, 6.5], state)
    assert buffer.tolist() == [4, 18, 4]
    assert DeviceRef.from_device(y.device) == DeviceRef.GPU(0)
    assert capsys.readouterr().out.count("[3.0, 6.0]") == 2
