"""Convolutions and pools. MAX puts channels last and ONNX first, so each is transposed around."""

import math
from collections.abc import Sequence
from typing import Any

from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph._emit import claim, emit, retyped
from refgraph.graph.dim import Dim, DimLike
from refgraph.graph.dtype_promotion import adopt, cast, promote
from refgraph.graph.ops.layout import pad
from refgraph.graph.ops.validation import check_rank, check_shape
from refgraph.graph.shape import Shape, show
from refgraph.graph.type import ConvInputLayout, FilterLayout
from refgraph.graph.value import TensorValue, TensorValueLike, as_tensor
from refgraph.ir import dtypes

Pair = int | tuple[int, int]


def _first(x: TensorValue) -> TensorValue:
    return x.permute([0, x.rank - 1, *range(1, x.rank - 1)])


def _last(x: TensorValue) -> TensorValue:
    return x.permute([0, *range(2, x.rank), 1])


def _each(value: DimLike | Sequence[DimLike], count: int, what: str) -> list[int]:
    """One number for all the axes, or one for each."""
    sizes = Shape(value if isinstance(value, list | tuple) else [value] * count)  # type: ignore[list-item]
    if len(sizes) != count:
        raise GraphError(f"{what} needs {count} numbers, not {value}")
    return list(map(int, sizes))


def _filter_as(filter: TensorValue, layout: FilterLayout, order: str) -> TensorValue:
    if sorted(layout.value) != sorted(order):
        raise GraphError(f"a filter of rank {len(order)} cannot have the layout {layout.value}")
    return filter.permute([layout.value.index(letter) for letter in order])


def _convolve(
    op: str,
    order: str,
    operands: tuple[TensorValueLike, TensorValueLike, TensorValueLike | None],
    steps: tuple[Any, Any, Any],
    layouts: tuple[ConvInputLayout, FilterLayout],
    **attributes: Any,
) -> TensorValue:
    """The result has the input's layout. `order` is that of the operator's filter axes."""
    x, filter = promote(*operands[:2])
    bias = None
    if operands[2] is not None:
        x, bias = promote(x, operands[2])
        filter = cast(filter, x.dtype)
    check_rank(x, len(order), "the input")
    check_rank(filter, len(order), "the filter")
    channels_last = layouts[0] is ConvInputLayout.NHWC
    x = _first(x) if channels_last else x
    filter, axes = _filter_as(filter, layouts[1], order), len(order) - 2
    if bias is not None:
        channels = [filter.shape[order.index("F")]]
        bias = bias.broadcast_to(channels) if bias.shape == Shape([1]) else bias
        check_shape(bias.shape, channels, "the bias")
    pads = _each(steps[2], 2 * axes, "padding")
    attributes["strides"] = _each(steps[0], axes, "stride")
    attributes["dilations"] = _each(steps[1], axes, "dilation")
    result = emit(op, x, filter, bias, pads=pads[::2] + pads[1::2], **attributes)
    return _last(result) if channels_last else result


def conv2d(
    x: TensorValueLike,
    filter: TensorValueLike,
    stride: tuple[int, int] = (1, 1),
    dilation: tuple[int, int] = (1, 1),
    padding: tuple[int, int, int, int] = (0, 0, 0, 0),
    groups: int = 1,
    bias: TensorValueLike | None = None,
    input_layout: ConvInputLayout = ConvInputLayout.NHWC,
    filter_layout: FilterLayout = FilterLayout.RSCF,
) -> TensorValue:
    """`padding` is (top, bottom, left, right). The result has the input's layout."""
    steps, layouts = (stride, dilation, padding), (input_layout, filter_layout)
    return _convolve("Conv", "FCRS", (x, filter, bias), steps, layouts, group=groups)


def conv3d(
    x: TensorValueLike,
    filter: TensorValueLike,
    stride: tuple[int, int, int] = (1, 1, 1),
    dilation: tuple[int, int, int] = (1, 1, 1),
    padding: tuple[int, int, int, int, int, int] = (0, 0, 0, 0, 0, 0),
    groups: int = 1,
    bias: TensorValueLike | None = None,
    input_layout: ConvInputLayout = ConvInputLayout.NHWC,
    filter_layout: FilterLayout = FilterLayout.QRSCF,
) -> TensorValue:
    """Like `conv2d`, with a depth axis before the height."""
    steps, layouts = (stride, dilation, padding), (input_layout, filter_layout)
    return _convolve("Conv", "FCQRS", (x, filter, bias), steps, layouts, group=groups)


def conv2d_transpose(
    x: TensorValueLike,
    filter: TensorValueLike,
    stride: tuple[int, int] = (1, 1),
    dilation: tuple[int, int] = (1, 1),
    padding: tuple[int, int, int, int] = (0, 0, 0, 0),
    output_paddings: tuple[int, int] = (0, 0),
    bias: TensorValueLike | None = None,
    input_layout: ConvInputLayout = ConvInputLayout.NHWC,
    filter_layout: FilterLayout = FilterLayout.RSCF,
) -> TensorValue:
    """The gradient of a convolution with this filter, so RSCF is (height, width, out, in) and CFRS
    is (in, out, height, width). The result has the input's layout."""
    extra = _each(output_paddings, 2, "output_paddings")
    if any(a >= b for a, b in zip(extra, _each(stride, 2, "stride"), strict=True)):
        raise GraphError(f"output_paddings {output_paddings} has to be less than stride {stride}")
    if filter_layout is FilterLayout.RSCF:
        x, filter = promote(x, filter)
        check_rank(filter, 4, "the filter")
        filter = filter.T
    steps, layouts = (stride, dilation, padding), (input_layout, filter_layout)
    return _convolve(
        "ConvTranspose", "CFRS", (x, filter, bias), steps, layouts, output_padding=extra
    )


def _pool(
    op: str,
    x: TensorValue,
    kernel_size: tuple[DimLike, DimLike],
    steps: tuple[Pair, Pair, Pair],
    ceil_mode: bool,
    empty: float,
    **attributes: Any,
) -> TensorValue:
    """`empty` is the result for a window that holds no element."""
    check_rank(x, 4, "the input")
    if isinstance(kernel_size, list | tuple) and not Shape.is_static(Shape(kernel_size)):
        return _pool_whole(op, x, Shape(kernel_size), steps)
    kernel = _each(kernel_size, 2, "kernel_size")
    strides, dilations, pads = map(_each, steps, [2] * 3, ("stride", "dilation", "padding"))
    attributes |= {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    if ceil_mode and attributes.get("count_include_pad"):
        # MAX counts the taps past the padding too, which ONNX leaves open.
        ends = [pads[0], pads[0] + strides[0] - 1, pads[1], pads[1] + strides[1] - 1]
        x, pads, ceil_mode = pad(x, [0, 0, *ends, 0, 0], value=0), [0, 0], False
    pooled = _last(emit(op, _first(x), pads=pads * 2, ceil_mode=ceil_mode, **attributes))
    if not ceil_mode:
        return pooled
    # ONNX drops the windows that start after the input ends, and MAX keeps them.
    missing = []
    for i, stride in enumerate(strides):
        slack = x.shape[i + 1] + 2 * pads[i] - dilations[i] * (kernel[i] - 1) - 1
        missing += [Dim(0), (slack + stride - 1) // stride + 1 - pooled.shape[i + 1]]
    if all(count == 0 for count in missing):
        return pooled
    return pad(pooled, [0, 0, *missing, 0, 0], value=empty)


def _pool_whole(
    op: str, x: TensorValue, kernel: Shape, steps: tuple[Pair, Pair, Pair]
) -> TensorValue:
    """ONNX's kernel sizes are attributes, so a symbolic one can only stand for the whole image."""
    plain = _each(steps[1], 2, "dilation") == [1, 1] and _each(steps[2], 2, "padding") == [0, 0]
    if kernel != x.shape[1:3] or not plain:
        raise GraphError(
            f"the symbolic kernel {show(kernel)} has to be the height and width of {x.type},"
            " with no dilation or padding"
        )
    return _last(emit(f"Global{op}", _first(x)))


def max_pool2d(
    input: TensorValueLike,
    kernel_size: tuple[DimLike, DimLike],
    stride: Pair = 1,
    dilation: Pair = 1,
    padding: Pair = 0,
    ceil_mode: bool = False,
) -> TensorValue:
    """The greatest element of each window. `input` is [batch, height, width, channels]."""
    x, steps = as_tensor(input), (stride, dilation, padding)
    # MaxPool lacks most integer dtypes, and float64 holds all but the widest.
    exact = not x.dtype.is_float() and x.dtype.size_in_bits < 64
    wide = cast(x, DType.float64) if exact else x
    lowest = -math.inf if x.dtype.is_float() else dtypes.bounds(x.dtype.to_numpy())[0]
    return cast(_pool("MaxPool", wide, kernel_size, steps, ceil_mode, lowest), x.dtype)


def avg_pool2d(
    input: TensorValueLike,
    kernel_size: tuple[DimLike, DimLike],
    stride: Pair = 1,
    dilation: Pair = 1,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_boundary: bool = True,
) -> TensorValue:
    """With `count_boundary`, the padding counts as zeros in each mean."""
    x, steps = as_tensor(input), (stride, dilation, padding)
    empty = 0.0 if count_boundary else math.nan
    return _pool(
        "AveragePool", x, kernel_size, steps, ceil_mode, empty, count_include_pad=count_boundary
    )


def fold(
    input: TensorValueLike,
    output_size: tuple[DimLike, DimLike],
    kernel_size: tuple[DimLike, DimLike],
    stride: Pair = 1,
    dilation: Pair = 1,
    padding: Pair = 0,
) -> TensorValue:
    """Sums sliding blocks (N, C * kernel, L) into images (N, C, height, width)."""
    x, image, kernel = as_tensor(input), Shape(output_size), Shape(kernel_size)
    check_rank(x, 3, "the input")
    return emit(
        "Col2Im",
        x,
        image,
        kernel,
        shape=[x.shape[0], x.shape[1] // (kernel[0] * kernel[1]), *image],
        strides=_each(stride, 2, "stride"),
        dilations=_each(dilation, 2, "dilation"),
        pads=_each(padding, 2, "padding") * 2,
    )


def roi_align(
    input: TensorValueLike,
    rois: TensorValueLike,
    output_height: int,
    output_width: int,
    spatial_scale: float = 1.0,
    sampling_ratio: float = 0.0,
    aligned: bool = False,
    mode: str = "AVG",
) -> TensorValue:
    """Pools regions of an NHWC input. Each row of `rois` is (image, x1, y1, x2, y2)."""
    x = as_tensor(input)
    regions = adopt(rois, x.dtype, x.device)
    check_rank(x, 4, "the input")
    check_shape(regions.shape[1:], [5], "a row of rois")
    if mode.upper() not in ("AVG", "MAX"):
        raise GraphError(f"the mode is 'AVG' or 'MAX', not {mode!r}")
    pooled = emit(
        "RoiAlign",
        _first(x),
        cast(regions[:, 1:], x.dtype),
        cast(regions[:, 0], DType.int64),
        output_height=output_height,
        output_width=output_width,
        spatial_scale=float(spatial_scale),
        sampling_ratio=int(sampling_ratio),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        mode=mode.lower(),
    )
    return _last(pooled)


def non_maximum_suppression(
    boxes: TensorValueLike,
    scores: TensorValueLike,
    max_output_boxes_per_class: TensorValueLike,
    iou_threshold: TensorValueLike,
    score_threshold: TensorValueLike,
    out_dim: str = "num_selected",
) -> TensorValue:
    """A row (batch, class, box) for each box that is kept. A box is (y1, x1, y2, x2)."""
    corners, ranked = (cast(x, DType.float32) for x in promote(boxes, scores))
    limits = [
        retyped(cast(adopt(limit, dtype, corners.device), dtype).reshape([1]), corners.device)
        for limit, dtype in (
            (max_output_boxes_per_class, DType.int64),
            (iou_threshold, DType.float32),
            (score_threshold, DType.float32),
        )
    ]
    kept = emit("NonMaxSuppression", corners, ranked, *limits)
    return claim(kept, [out_dim, 3], "the number of boxes that are kept")
