"""The reverse of MaxPool, as far as there is one."""

from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import allowances, shapes, typesets
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.domains.onnx.spatial import windows
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("Unpooling")

PAIRED = Rule("`indices` has the shape of `x`.")
UNPOOLED_SHAPE = Rule("`output_shape` lists a size for each axis of `x`, and keeps the first two.")
FLAT_INDEX = Rule("Each index is in [0, n - 1], where the result has n elements.")

REPEATED_INDEX = Unspecified(
    "Where different values have one index, any of them may be kept. Canonically it is the last.",
    undefined=True,
)


def _unpooled(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Ints,
    **geometry: Any,
) -> Shape:
    pooled = windows.layout(x, len(kernel_shape))
    pooled = shapes.merge_shapes(PAIRED, "the shapes", pooled, indices.shape) or pooled
    if output_shape is None:
        shape = (*pooled[:2], *windows.spreading(pooled[2:], kernel_shape, **geometry).sizes)
    else:
        windows.described(pooled[2:], kernel_shape, **geometry)
        listed = shapes.listed(output_shape)
        kept = (*pooled[:2], *shapes.unknown(len(kernel_shape)))
        target = None if listed is None else tuple(listed)
        shape = shapes.merge_shapes(UNPOOLED_SHAPE, "the shapes", kept, target) or kept
        windows.FITS.require(not any(dims.less(size, 0) for size in shape), f"found {shape}")
    if indices.data is not None and indices.data.size:
        low, high, size = int(indices.data.min()), int(indices.data.max()), dims.product(shape)
        in_range = low >= 0 and (size == UNKNOWN or not dims.at_least(high, size))
        FLAT_INDEX.require(in_range, f"the indices run from {low} to {high} and n is {size}")
    return shape


@family.primitive(
    "MaxUnpool",
    (9, 11, 22),
    "T, int64, setting(int64) -> T",
    types={"T": typesets.FLOATS_22},
    rules=(*windows.GEOMETRY, PAIRED, shapes.VECTOR, UNPOOLED_SHAPE, FLAT_INDEX),
    open=(REPEATED_INDEX,),
    infer=_unpooled,
    allowance=allowances.MOVED,
)
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
    choose: Choices,
) -> Array:
    """Puts the two results of MaxPool back. The result is zero, except that each element of `x`
    stands at its index.

    Takes:
        x [N, C, *positions]: The maxima.
        indices [N, C, *positions]: The index of each in the flattened result.
        output_shape: The result's shape. By default it is the smallest that a MaxPool with these
            attributes turns into the shape of `x`.
        ...: As for MaxPool.
    Gives:
        [N, C, *sizes] if output_shape is None else output_shape
    Where:
        sizes = (positions - 1) * strides + kernel_shape - padding

    >>> op.MaxUnpool([[[5.0, 7.0]]], [[[1, 2]]], kernel_shape=[2], strides=[2])
    float32[1, 1, 4] [[[0.0, 5.0, 7.0, 0.0]]]
    """
    if output_shape is None:
        window = windows.spreading(x.shape[2:], kernel_shape, pads=pads, strides=strides)
        output_shape = np.array([*x.shape[:2], *window.sizes])
    y, disputed = np.zeros(output_shape, x.dtype), np.zeros(output_shape, bool)
    y.put(indices, x)
    kept = y.take(indices)
    disputed.put(indices[(kept != x) & ~(np.isnan(kept) & np.isnan(x))], True)
    return choose.undefined(REPEATED_INDEX, y, where=disputed)
