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


@pytest.mark.parametrize(
    ("weight", "zero_point", "expected"),
    [
        ((2, 3), (3,), False),
        ((4, 2, 3), (4, 1, 3), False),
        ((4, 2, 3), (), False),
        ((4, 2, 3), (3,), True),
    ],
)
def test_a_batch_of_matrices_has_no_vector_of_zero_points(weight, zero_point, expected):
    a, b, zero = (Tensor.of(np.ones(shape, np.uint8)) for shape in ((1, 2), weight, zero_point))
    node = Node("MatMulInteger", ("a", "b", "", "zero"), ("y",), opset=10)
    assert is_excluded(node, [a, b, None, zero], []) == expected


@pytest.mark.parametrize("auto_pad", ["NOTSET", "VALID", "SAME_UPPER"])
def test_pads_do_not_stand_beside_automatic_padding(auto_pad):
    x = Tensor.of(np.ones((1, 1, 2)))
    node = Node("Conv", ("x", "w"), ("y",), {"pads": (0, 0), "auto_pad": auto_pad}, opset=20)
    assert is_excluded(node, [x, x], [x]) == (auto_pad != "NOTSET")


@pytest.mark.parametrize("policy", ["stretch", "not_smaller"])
def test_a_resize_keeps_its_aspect_ratio_only_with_sizes(policy):
    x, sizes = Tensor.of(np.ones(1)), Tensor.of(np.ones(1, np.int64))
    node = Node("Resize", ("x", "", "s"), ("y",), {"keep_aspect_ratio_policy": policy}, opset=20)
    assert is_excluded(node, [x, None, x], [x]) == (policy != "stretch")
    assert not is_excluded(node, [x, None, None, sizes], [x])
