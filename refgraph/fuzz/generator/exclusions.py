"""Nodes that refgraph accepts, but that ONNX's checker or the text of an old version does not.

A backend may refuse these, so they are not generated.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refgraph.fuzz.generator.usage import dtype_in
from refgraph.ir import dtypes
from refgraph.ir.graphs import ONNX_DOMAIN, Node
from refgraph.semantics import typesets

NEGATIVE_AXES = 11
"""The opset from which axes and indices may count from the end."""

Values = Sequence[Any]


def is_excluded(node: Node, operands: Values, results: Values) -> bool:
    if node.domain != ONNX_DOMAIN:
        return False
    if node.opset < NEGATIVE_AXES:
        axes = [node.attributes.get("axis", 0), *node.attributes.get("axes", ())]
        if min(axes) < 0:
            return True
    if "pads" in node.attributes and node.attributes.get("auto_pad", "NOTSET") != "NOTSET":
        return True
    return node.op in _EXCLUSIONS and bool(_EXCLUSIONS[node.op](node, operands, results))


def _has_no_window(node: Node, operands: Values, results: Values) -> bool:
    return 0 in results[0].shape[2:]


def _window_starts_past_the_input(node: Node, operands: Values, results: Values) -> bool:
    """Before opset 22 the checker counts such a window, and runtimes do not."""
    given, sizes = node.attributes, operands[0].shape[2:]
    if not given.get("ceil_mode") or _has_no_window(node, operands, results):
        return _has_no_window(node, operands, results)
    rank = len(sizes)
    pads = given.get("pads", [0] * 2 * rank)
    strides, dilations = (np.array(given.get(key, 1)) for key in ("strides", "dilations"))
    span = (np.array(given["kernel_shape"]) - 1) * dilations + 1
    steps = -((span - sizes - np.add(pads[:rank], pads[rank:])) // strides)
    past = np.any(steps * strides >= np.add(sizes, pads[:rank]))
    return "auto_pad" in given or (node.opset < 22 and bool(past))


def _passes_a_new_dtype(node: Node, operands: Values, results: Values) -> bool:
    known = typesets.CLASSIC | typesets.BFLOAT16 if node.opset >= 16 else typesets.CLASSIC
    passed = {dtype_in(value) for value in (*operands, *results)} - {None}
    return not passed <= (typesets.CLASSIC if node.op == "SequenceMap" else known)


def _cannot_be_expanded(node: Node, operands: Values, results: Values) -> bool:
    """The checker types this operator by a body that has float32 constants and no default."""
    defaulted = node.opset >= 13 and "axes" not in node.attributes
    return defaulted or operands[0].dtype != dtypes.FLOAT32


def _unsorted_axes(node: Node, operands: Values, results: Values) -> bool:
    axes = list(node.attributes.get("axes", ()))
    return node.opset < 11 and axes != sorted(axes)


def _asks_for_less(node: Node, operands: Values, results: Values) -> bool:
    return "output_shape" in node.attributes and bool(
        np.less(results[0].shape[2:], operands[0].shape[2:]).any()
    )


def _has_a_vector_for_a_scalar(node: Node, operands: Values, results: Values) -> bool:
    return any(x and x.shape for x in operands[0 if node.op == "Range" else 1 :])


def _has_disputed_bounds(node: Node, operands: Values, results: Values) -> bool:
    """Only from opset 13 on does the text say which of two crossed bounds wins."""
    if _has_a_vector_for_a_scalar(node, operands, results):
        return True
    bounds = [node.attributes[name] for name in ("min", "max") if name in node.attributes]
    bounds += [x.array for x in operands[1:] if x]
    return node.opset < 13 and len(bounds) == 2 and bool(bounds[0] > bounds[1])


def _has_a_needless_setting(node: Node, operands: Values, results: Values) -> bool:
    """These apply only to the 8-bit floats."""
    to, given = results[0].dtype, node.attributes
    return ("round_mode" in given and to not in typesets.E8M0) or (
        "saturate" in given and to not in typesets.FLOAT8 | typesets.E8M0
    )


def _has_one_scale_in_a_tensor(node: Node, operands: Values, results: Values) -> bool:
    """It is unclear whether that is one for the tensor, or one for each place or block."""
    return any(x and x.shape and x.size == 1 for x in operands[1:])


def _has_a_vector_for_a_batch(node: Node, operands: Values, results: Values) -> bool:
    """The text lets a scale or a zero point be a vector only beside an operand of rank 2."""
    owners = {2: 0, 3: 1} if node.op == "MatMulInteger" else {1: 0, 2: 0, 4: 3, 5: 3}
    given = ((x, operands[owners[i]]) for i, x in enumerate(operands) if x and i in owners)
    return any(len(x.shape) == 1 and x.size > 1 and len(of.shape) > 2 for x, of in given)


def _has_a_policy_without_sizes(node: Node, operands: Values, results: Values) -> bool:
    has_sizes = any(x and x.size for x in operands[3:])
    return node.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch" and not has_sizes


def _shrinks_by_a_fraction(node: Node, operands: Values, results: Values) -> bool:
    return dtypes.is_integer(results[0].dtype) and bool(node.attributes.get("bias", 0) % 1)


_EXCLUSIONS: dict[str, Callable[[Node, Values, Values], object]] = {
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], _window_starts_past_the_input),
    **dict.fromkeys(["If", "Loop", "Scan", "SequenceMap"], _passes_a_new_dtype),
    **dict.fromkeys(["Cast", "CastLike"], _has_a_needless_setting),
    **dict.fromkeys(["DequantizeLinear", "QuantizeLinear"], _has_one_scale_in_a_tensor),
    **dict.fromkeys(["MatMulInteger", "QLinearMatMul"], _has_a_vector_for_a_batch),
    "Shrink": _shrinks_by_a_fraction,
    "Clip": _has_disputed_bounds,
    "Constant": lambda node, _, results: node.opset < 9 and results[0].dtype not in typesets.IEEE,
    "Conv": _has_no_window,
    "ConvTranspose": _asks_for_less,
    "MeanVarianceNormalization": _cannot_be_expanded,
    "Pad": lambda _, operands, __: any(x and x.dtype != dtypes.INT64 for x in operands[3:]),
    "Range": _has_a_vector_for_a_scalar,
    "Resize": _has_a_policy_without_sizes,
    "Squeeze": _unsorted_axes,
    "Unsqueeze": _unsorted_axes,
}
