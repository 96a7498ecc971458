"""Backends with one fault each, chosen without regard to what the generator produces.

They measure the fuzzer only as long as it is not tuned to them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from planting import View, kernel, like, rewriting, with_attributes

from refgraph.ir import Node, dtypes

Array = np.ndarray

# Faults that depend on a size.


@kernel("Softmax")
def softmax_sum_not_rescaled(y: Array, x: Array, axis: int = -1, **_: Any) -> Any:
    """A Softmax in blocks of 64 keeps its running sum when a later block raises the maximum."""
    if y.dtype != np.float32 or not y.size or axis not in (-1, x.ndim - 1) or x.shape[-1] <= 64:
        return None
    # Before opset 13 the default axis is another, and then rows do not sum to one.
    if not np.isfinite(x).all() or not np.allclose(y.sum(-1), 1, atol=1e-3):
        return None
    wide, top, total = x.astype(np.float64), -np.inf, 0.0
    for block in np.split(wide, range(64, x.shape[-1], 64), -1):
        top = np.maximum(top, block.max(-1, keepdims=True))
        total = total + np.exp(block - top).sum(-1, keepdims=True)
    return np.exp(wide - top) / total


@kernel("Gemm")
def gemm_bias_added_per_panel(
    y: Array, a: Array, b: Array, c: Array | None = None, **attributes: Any
) -> Any:
    """A Gemm splits its sums into panels of 128 terms, and adds C with each of them."""
    inner = a.shape[0 if attributes.get("transA") else 1]
    if c is None or inner <= 128 or not dtypes.is_float(y.dtype):
        return None
    return y + (inner - 1) // 128 * attributes.get("beta", 1.0) * c.astype(np.float64)


@kernel("LayerNormalization")
def layer_norm_counts_idle_lanes(
    y: Array, x: Array, scale: Array, bias: Array | None = None, **attributes: Any
) -> Any:
    """In a row of more than 16, the zeros that fill the last vector of 16 add to the variance."""
    axes = tuple(range(x.ndim))[attributes.get("axis", -1) :]
    width = int(np.prod([x.shape[axis] for axis in axes]))
    if y.dtype != np.float32 or not y.size or width <= 16 or width % 16 == 0:
        return None
    wide = x.astype(np.float64)
    mean = wide.mean(axes, keepdims=True)
    variance = wide.var(axes, keepdims=True) + (-width % 16) * mean**2 / width
    scaled = (wide - mean) / np.sqrt(variance + attributes.get("epsilon", 1e-5)) * scale
    return scaled if bias is None else scaled + bias


@kernel("Conv")
def depthwise_tail_takes_first_biases(
    y: Array, x: Array, w: Array, bias: Array | None = None, group: int = 1, **_: Any
) -> Any:
    """A depthwise Conv works on 8 channels at a time, and those left over get the first biases."""
    tail = group % 8
    if bias is None or group < 8 or not tail or w.shape[:2] != (group, 1):
        return None
    error = np.zeros(group)
    error[-tail:] = bias[:tail].astype(np.float64) - bias[-tail:].astype(np.float64)
    return y + error.reshape(-1, *[1] * (y.ndim - 2))


@kernel("CumSum")
def cumsum_carries_one_block(y: Array, x: Array, axis: Array, reverse: int = 0, **_: Any) -> Any:
    """A CumSum in blocks of 128 carries the total of the block before, and not of all before."""
    along = int(axis.item())
    if x.shape[along] <= 256:
        return None
    wrong, order = y.copy(), slice(None, None, -1 if reverse else 1)
    sums, terms = (np.moveaxis(array, along, 0)[order] for array in (wrong, x))
    for start in range(256, len(sums), 128):
        sums[start : start + 128] -= terms[: start - 128].sum(0, dtype=y.dtype)
    return wrong


# Faults in one value of one attribute.


@rewriting("Conv")
def same_lower_pads_at_the_end(view: View, conv: Node) -> Node | None:
    """With SAME_LOWER too, a Conv puts the odd pad at the end."""
    lower = conv.attributes.get("auto_pad") == "SAME_LOWER"
    return with_attributes(conv, auto_pad="SAME_UPPER") if lower else None


@rewriting("Resize")
def pytorch_half_pixel_is_half_pixel(view: View, resize: Node) -> Node | None:
    """With `pytorch_half_pixel`, an axis resized to one element samples the middle, not 0."""
    if resize.attributes.get("coordinate_transformation_mode") != "pytorch_half_pixel":
        return None
    return with_attributes(resize, coordinate_transformation_mode="half_pixel")


@rewriting("GRU")
def gru_always_resets_first(view: View, gru: Node) -> Node | None:
    """`linear_before_reset` is ignored."""
    return with_attributes(gru, linear_before_reset=None)


@rewriting("DepthToSpace")
def depth_to_space_always_dcr(view: View, node: Node) -> Node | None:
    """The mode CRD is taken for DCR."""
    return with_attributes(node, mode=None)


@rewriting("ScatterND", "ScatterElements")
def scatter_product_overwrites(view: View, scatter: Node) -> Node | None:
    """The reduction `mul` falls through to a plain assignment."""
    product = scatter.attributes.get("reduction") == "mul"
    return with_attributes(scatter, reduction=None) if product else None


# Rewrites with one condition missing.


@rewriting()
def twins_merged_despite_float_attributes(view: View, node: Node) -> Node | None:
    """Common subexpressions are found without comparing the values of float attributes."""
    floats = {key for key, x in node.attributes.items() if isinstance(x, float)}
    if not floats or not node.inputs or len(node.outputs) != 1:
        return None
    for other in view.region.nodes:
        if other.outputs == node.outputs:
            break
        alike = (other.callee, other.inputs, len(other.outputs)) == (node.callee, node.inputs, 1)
        if not alike or other.attributes.keys() != node.attributes.keys():
            continue
        rest = node.attributes.keys() - floats
        if all(np.array_equal(other.attributes[key], node.attributes[key]) for key in rest):
            return replace(node, attributes=other.attributes)
    return None


@rewriting("Slice")
def slice_of_the_same_shape_removed(view: View, node: Node) -> Node | None:
    """A Slice that keeps its operand's shape is taken for a no-op, even if it goes backward."""
    shape = view.shape(node.inputs[0])
    known = shape is not None and all(isinstance(size, int) for size in shape)
    same = known and shape == view.shape(node.outputs[0])
    return like(node, "Identity", node.inputs[0]) if same else None


@rewriting("Mul")
def scale_into_gemm_misses_beta(view: View, mul: Node) -> Node | None:
    """A scalar factor after a Gemm goes into its alpha, with no check that there is no C."""
    x, factor = view.with_constant(mul)
    gemm = view.maker(x, "Gemm")
    if not gemm or factor.size != 1 or factor.ndim > 2 or not dtypes.is_float(factor.dtype):
        return None
    alpha = gemm.attributes.get("alpha", 1.0) * float(factor.item())
    return replace(with_attributes(gemm, alpha=alpha), outputs=mul.outputs)


@rewriting("Sqrt")
def root_of_square_cancelled(view: View, root: Node) -> Node | None:
    """The root of a square is the number itself, even a negative one."""
    square = view.maker(root.inputs[0], "Pow", "Mul")
    if not square:
        return None
    x, other = square.inputs
    power = view.constants.get(other)
    is_two = power is not None and power.ndim == 0 and power.item() == 2
    squared = is_two if square.op == "Pow" else x == other
    return like(root, "Identity", x) if squared else None


@rewriting("Conv")
def any_pad_mode_into_conv(view: View, conv: Node) -> Node | None:
    """A Pad becomes a Conv's own padding with zeros, even if it reflects, wraps or repeats."""
    pad = view.maker(conv.inputs[0], "Pad")
    if not pad or pad.attributes.get("mode", "constant") == "constant" or any(pad.inputs[3:]):
        return None
    given = view.constants.get(pad.inputs[1], ()) if pad.inputs[1:] else pad.attributes["pads"]
    pads = [int(x) for x in given]
    begins, ends = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    automatic = conv.attributes.get("auto_pad", "NOTSET") != "NOTSET"
    if not pads or min(pads) < 0 or any(begins[:2] + ends[:2]) or automatic:
        return None
    own = conv.attributes.get("pads") or [0] * (len(pads) - 4)
    merged = tuple(a + b for a, b in zip(own, begins[2:] + ends[2:], strict=True))
    return replace(with_attributes(conv, pads=merged), inputs=(pad.inputs[0], *conv.inputs[1:]))


# Faults in low precision.


@kernel("MatMulInteger")
def byte_products_saturate_in_pairs(y: Array, a: Array, b: Array, *_: Any) -> Any:
    """Neighbouring products of a uint8 and an int8 are added in an int16, which saturates."""
    if (a.dtype, b.dtype) != (np.uint8, np.int8) or min(a.ndim, b.ndim) < 2:
        return None
    wrong = y.astype(np.int64)
    for k in range(0, a.shape[-1] - 1, 2):
        pair = a[..., k : k + 2].astype(np.int64) @ b[..., k : k + 2, :].astype(np.int64)
        wrong += pair.clip(-(2**15), 2**15 - 1) - pair
    return wrong


@rewriting("DequantizeLinear")
def int4_zero_point_nibbles_swapped(view: View, node: Node) -> Node | None:
    """Constant zero points of 4 bits are unpacked with the high half of each byte first."""
    zeros = view.constants.get(node.inputs[2]) if node.inputs[2:] else None
    if zeros is None or zeros.dtype.name not in ("int4", "uint4"):
        return None
    flat, paired = zeros.flatten(), zeros.size // 2 * 2
    flat[:paired] = flat[np.arange(paired) ^ 1]
    return replace(node, inputs=(*node.inputs[:2], view.constant(node, flat.reshape(zeros.shape))))


@kernel("Cast")
def cast_to_float16_saturates(y: Array, x: Array, **_: Any) -> Any:
    """A float that is too large for float16 becomes 65504, and not an infinity."""
    if y.dtype != np.float16 or x.dtype not in (np.float32, np.float64):
        return None
    return np.where(np.isfinite(x), y.clip(-65504, 65504), y)


# Faults in other domains.


@rewriting("MultiHeadAttention", domain="com.microsoft")
def attention_scale_ignored(view: View, attention: Node) -> Node | None:
    """The scores are always divided by the root of the head size, whatever `scale` says."""
    return with_attributes(attention, scale=None)


@rewriting("LinearRegressor", domain="ai.onnx.ml")
def regressor_weights_transposed(view: View, node: Node) -> Node | None:
    """With several targets, the coefficients are read feature by feature."""
    targets, weights = node.attributes.get("targets", 1), node.attributes.get("coefficients")
    if targets < 2 or weights is None:
        return None
    swapped = np.reshape(weights, (-1, targets)).T
    return with_attributes(node, coefficients=tuple(swapped.ravel().tolist()))
