"""A node whose meaning the text of its version leaves open is not generated."""

import numpy as np
import pytest

from refgraph.fuzz.generator.exclusions import is_excluded
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor


@pytest.mark.parametrize("opset", [9, 12, 13])
@pytest.mark.parametrize(("low", "high"), [(2.0, 0.0), (0.0, 2.0), (2.0, 2.0), (2.0, None)])
def test_a_clip_has_crossed_bounds_only_from_opset_13(opset, low, high):
    x = Tensor.of(np.ones(1))
    if opset < 11:
        given = {"min": low} if high is None else {"min": low, "max": high}
        node, operands = Node("Clip", ("x",), ("y",), given, opset=opset), [x]
    else:
        node = Node("Clip", ("x", "low", "" if high is None else "high"), ("y",), opset=opset)
        operands = [x, *(None if end is None else Tensor.of(np.array(end)) for end in (low, high))]
    assert is_excluded(node, operands, [x]) == (opset < 13 and high == 0)
