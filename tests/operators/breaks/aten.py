import numpy as np

from refgraph.semantics import shapes, table
from tests.operators.breaks import node

M = np.ones((2, 2), np.float32)


def aten(name, *inputs, **attributes):
    return node(name, *inputs, domain="aten", **attributes)


def by_axes(name, *inputs, key="dim", listed=False, **attributes):
    """The cases for an axis that does not exist and, in a list, for one that is repeated."""
    operator = table.lookup("aten", name, 1)
    wrong = {shapes.AXIS: (9,), shapes.DISTINCT_AXES: (0, 0)} if listed else {shapes.AXIS: 9}
    return {
        operator.label(rule): aten(name, *inputs, **attributes, **{key: axes})
        for rule, axes in wrong.items()
    }


BREAKS = {
    "div.Tensor_mode.C1": aten("div.Tensor_mode", M, M, rounding_mode="up"),
    "div.Scalar_mode.C1": aten("div.Scalar_mode", M, other=2, rounding_mode="up"),
    # Views
    "copy.C1": aten("copy", [1.0], M),
    "expand.C1": aten("expand", M, size=(2,)),
    "expand.C2": aten("expand", M, size=(2, 1)),
    "repeat.C1": aten("repeat", M, repeats=(2,)),
    "slice.Tensor.C2": aten("slice.Tensor", M, step=-1),
    "diagonal.C1": aten("diagonal", M, dim1=2),
    "diagonal.C2": aten("diagonal", M, dim1=1),
    "as_strided.C1": aten("as_strided", M, size=(2,), stride=(-1,)),
    **by_axes("permute", M, key="dims", listed=True),
    **by_axes("flip", M, key="dims", listed=True),
    **by_axes("squeeze.dims", M, listed=True),
    **by_axes("squeeze.dim", M),
    **by_axes("unsqueeze", M),
    **by_axes("select.int", M, index=0),
    **by_axes("slice.Tensor", M),
    **by_axes("split_with_sizes", M, split_sizes=(2,)),
    **by_axes("cat", M, M),
    # Sizes
    **by_axes("sym_size.int", M),
    "_assert_scalar.C1": aten("_assert_scalar", x=0, assert_msg="no"),
    "_assert_async.msg.C1": aten("_assert_async.msg", [0.0], assert_msg="no"),
    "sym_constrain_range.C1": aten("sym_constrain_range", size=5, max=4),
    "sym_constrain_range_for_size.C1": aten("sym_constrain_range_for_size", size=-1, min=0),
    "_assert_tensor_metadata.C1": aten("_assert_tensor_metadata", M, size=(2, 3)),
}
