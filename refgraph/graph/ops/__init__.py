"""The operations of a graph. Each adds nodes to the graph whose `with` block is open."""

# `name as name` exports a name. Sorting would give each of those an import of its own.
# isort: skip_file

from typing import TYPE_CHECKING

from refgraph.errors import GraphError
from refgraph.graph.ops import (
    allreduce as allreduce,
    complex as complex,
    elementwise as elementwise,
    random as random,
    reducescatter as reducescatter,
    reduction as reduction,
)
from refgraph.graph.ops.calls import call as call
from refgraph.graph.ops.collectives import allgather as allgather
from refgraph.graph.ops.complex import as_interleaved_complex as as_interleaved_complex
from refgraph.graph.ops.control import cond as cond, while_loop as while_loop
from refgraph.graph.ops.custom import custom as custom, inplace_custom as inplace_custom
from refgraph.graph.ops.effects import (
    buffer_create as buffer_create,
    buffer_load as buffer_load,
    buffer_store as buffer_store,
    buffer_store_slice as buffer_store_slice,
    print as print,
    transfer_to as transfer_to,
)
from refgraph.graph.ops.elementwise import (
    abs as abs,
    acos as acos,
    add as add,
    atanh as atanh,
    cast as cast,
    ceil as ceil,
    cos as cos,
    div as div,
    equal as equal,
    erf as erf,
    exp as exp,
    floor as floor,
    floor_div as floor_div,
    gelu as gelu,
    greater as greater,
    greater_equal as greater_equal,
    is_inf as is_inf,
    is_nan as is_nan,
    log as log,
    log1p as log1p,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    mod as mod,
    mul as mul,
    negate as negate,
    not_equal as not_equal,
    pow as pow,
    relu as relu,
    round as round,
    rsqrt as rsqrt,
    sigmoid as sigmoid,
    silu as silu,
    sin as sin,
    sqrt as sqrt,
    sub as sub,
    tanh as tanh,
    trunc as trunc,
    where as where,
)
from refgraph.graph.ops.indexing import (
    gather as gather,
    gather_nd as gather_nd,
    masked_scatter as masked_scatter,
    scatter as scatter,
    scatter_add as scatter_add,
    scatter_max as scatter_max,
    scatter_min as scatter_min,
    scatter_mul as scatter_mul,
    scatter_nd as scatter_nd,
    scatter_nd_add as scatter_nd_add,
    scatter_nd_max as scatter_nd_max,
    scatter_nd_min as scatter_nd_min,
    scatter_nd_mul as scatter_nd_mul,
)
from refgraph.graph.ops.irfft import irfft as irfft
from refgraph.graph.ops.layers import (
    group_norm as group_norm,
    layer_norm as layer_norm,
    matmul as matmul,
    outer as outer,
    rms_norm as rms_norm,
)
from refgraph.graph.ops.layout import (
    band_part as band_part,
    broadcast_to as broadcast_to,
    chunk as chunk,
    concat as concat,
    flatten as flatten,
    pad as pad,
    permute as permute,
    rebind as rebind,
    repeat_interleave as repeat_interleave,
    reshape as reshape,
    split as split,
    squeeze as squeeze,
    stack as stack,
    tile as tile,
    transpose as transpose,
    unsqueeze as unsqueeze,
)
from refgraph.graph.ops.quantized import dequantize as dequantize, qmatmul as qmatmul
from refgraph.graph.ops.reduction import (
    argmax as argmax,
    argmin as argmin,
    argsort as argsort,
    bottom_k as bottom_k,
    cumsum as cumsum,
    logsoftmax as logsoftmax,
    mean as mean,
    nonzero as nonzero,
    prod as prod,
    softmax as softmax,
    sum as sum,
    top_k as top_k,
)
from refgraph.graph.ops.resize import (
    InterpolationMode as InterpolationMode,
    resize as resize,
    resize_bicubic as resize_bicubic,
    resize_linear as resize_linear,
    resize_nearest as resize_nearest,
)
from refgraph.graph.ops.slicing import slice_tensor as slice_tensor
from refgraph.graph.ops.sources import (
    constant as constant,
    constant_external as constant_external,
    hann_window as hann_window,
    range as range,
    shape_to_tensor as shape_to_tensor,
)
from refgraph.graph.ops.validation import assert_same_device as assert_same_device
from refgraph.graph.ops.windows import (
    avg_pool2d as avg_pool2d,
    conv2d as conv2d,
    conv2d_transpose as conv2d_transpose,
    conv3d as conv3d,
    fold as fold,
    max_pool2d as max_pool2d,
    non_maximum_suppression as non_maximum_suppression,
    roi_align as roi_align,
)
from refgraph.graph.value import TensorValue, TensorValueLike


def max(
    x: TensorValueLike, y: TensorValueLike | None = None, /, axis: int | None = None
) -> TensorValue:
    """The greater of two tensors, or with one the reduction along `axis`."""
    if y is None:
        return reduction.max(x, -1 if axis is None else axis)
    if axis is not None:
        raise GraphError("max takes a second tensor or an axis, not both")
    return elementwise.max(x, y)


def min(
    x: TensorValueLike, y: TensorValueLike | None = None, /, axis: int | None = None
) -> TensorValue:
    """The lesser of two tensors, or with one the reduction along `axis`."""
    if y is None:
        return reduction.min(x, -1 if axis is None else axis)
    if axis is not None:
        raise GraphError("min takes a second tensor or an axis, not both")
    return elementwise.min(x, y)


if not TYPE_CHECKING:  # a type checker goes by the imports, and cannot compute a list
    __all__ = ["allreduce", "complex", "elementwise", "random", "reducescatter", "reduction"]
    __all__ += [k for k, x in globals().items() if callable(x) and __name__ in x.__module__]
