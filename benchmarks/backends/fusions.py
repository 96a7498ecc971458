"""Backends whose optimiser fuses a pattern, or removes a no-op, with one check missing."""

from dataclasses import replace

import numpy as np
from planting import View, like, rewriting, with_attributes

from refgraph.ir import Node, dtypes


@rewriting("Add")
def conv_bias_along_any_axis(view: View, add: Node) -> Node | None:
    """A constant with as many elements as there are channels is taken for a Conv's bias."""
    x, constant = view.with_constant(add)
    conv = view.maker(x, "Conv")
    if not conv or not (shape := view.shape(x)) or constant.size != shape[1]:
        return None
    bias = constant.reshape(-1, *[1] * (len(shape) - 2))
    return like(add, "Add", x, view.constant(add, bias))


@rewriting("BatchNormalization")
def conv_batch_norm_default_epsilon(view: View, norm: Node) -> Node | None:
    """Folding a batch norm into a Conv forgets its epsilon."""
    return view.maker(norm.inputs[0], "Conv") and with_attributes(norm, epsilon=None)


@rewriting("BatchNormalization", "Mul")
def conv_shared_weight_scaled(view: View, node: Node) -> Node | None:
    """A scale is folded into a Conv's weight in place, although another node reads that too."""
    conv = view.maker(node.inputs[0], "Conv")
    if not conv or not {conv.inputs[1], node.inputs[1]} <= view.constants.keys():
        return None
    weight, scale = view.constants[conv.inputs[1]], view.constants[node.inputs[1]]
    by_channel = node.op != "Mul" or scale.shape[-weight.ndim + 1 :][:1] == weight.shape[:1]
    if any(conv.inputs[2:]) or scale.size != len(weight) or not by_channel or not scale.all():
        return None
    factor = scale.reshape(-1, *[1] * (weight.ndim - 1))
    view.constants[conv.inputs[1]] = weight * factor.astype(weight.dtype)
    inputs = [node.inputs[0], view.constant(node, np.ones_like(scale)), *node.inputs[2:]]
    if node.op != "Mul":
        mean = view.constants.get(node.inputs[3], 0 * scale)
        inputs[3] = view.constant(node, mean * scale.astype(mean.dtype))
    return replace(node, inputs=tuple(inputs))


@rewriting("MaxPool")
def zero_pad_into_max_pool(view: View, pool: Node) -> Node | None:
    """A Pad with zeros becomes a MaxPool's own padding, which never wins."""
    pad = view.maker(pool.inputs[0], "Pad")
    if not pad or pad.attributes.get("mode", "constant") != "constant" or any(pad.inputs[3:]):
        return None
    pads = [int(x) for x in pad.attributes.get("pads") or view.constants.get(pad.inputs[1], ())]
    begins, ends = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    if not pads or any(begins[:2] + ends[:2]) or "auto_pad" in pool.attributes:
        return None
    own = pool.attributes.get("pads", [0] * (len(pads) - 4))
    merged = tuple(a + b for a, b in zip(own, begins[2:] + ends[2:], strict=True))
    return replace(with_attributes(pool, pads=merged), inputs=pad.inputs[:1])


@rewriting("Gemm")
def any_transpose_into_gemm(view: View, gemm: Node) -> Node | None:
    """A Transpose before a Gemm sets its flag, and does not flip it."""
    for position, flag in enumerate(("transA", "transB")):
        if transpose := view.maker(gemm.inputs[position], "Transpose"):
            inputs = list(gemm.inputs)
            inputs[position] = transpose.inputs[0]
            return replace(with_attributes(gemm, **{flag: 1}), inputs=tuple(inputs))
    return None


@rewriting("Transpose")
def transposes_composed_backwards(view: View, second: Node) -> Node | None:
    """Two Transposes become one, with their permutations composed in the wrong order."""
    first = view.maker(second.inputs[0], "Transpose")
    if not first or "perm" not in first.attributes or "perm" not in second.attributes:
        return None
    perm = tuple(second.attributes["perm"][axis] for axis in first.attributes["perm"])
    return like(second, "Transpose", first.inputs[0], perm=perm)


@rewriting("Add")
def layer_norm_default_epsilon(view: View, add: Node) -> Node | None:
    """The fused layer norm has an epsilon of 1e-5, whatever the pattern adds to the variance."""
    x, epsilon = view.with_constant(add)
    mean = view.maker(x, "ReduceMean")
    if not mean or not view.maker(mean.inputs[0], "Pow", "Mul") or epsilon.size != 1:
        return None
    if not any(node.op == "Sqrt" and add.outputs == node.inputs for node in view.region.nodes):
        return None
    return like(add, "Add", x, view.constant(add, np.full_like(epsilon, 1e-5)))


@rewriting("Erf")
def gelu_with_any_divisor(view: View, erf: Node) -> Node | None:
    """Erf of x over any constant near √2 is taken for part of a GELU."""
    div = view.maker(erf.inputs[0], "Div")
    divisor = view.constants.get(div.inputs[1]) if div else None
    if divisor is not None and divisor.size == 1 and abs(divisor.item() - 2**0.5) < 1:
        view.constants[div.inputs[1]] = np.full_like(divisor, 2**0.5)
    return None


@rewriting("MatMul")
def fused_bias_leaks(view: View, product: Node) -> Node | None:
    """MatMul and Add are fused in place, so another reader of the product sees the bias too."""
    (name,) = product.outputs
    readers = [node for node in view.region.nodes if name in node.reads]
    add = next((node for node in readers if node.op == "Add"), None)
    shown = any(port.name == name for port in view.region.outputs)
    if not add or len(readers) + shown < 2 or len(view.shape(name) or ()) != 2:
        return None
    x, bias = view.with_constant(add)
    if x != name or bias.ndim != 1:
        return None
    held = view.constant(product, bias)
    view.constants[next(other for other in add.inputs if other != name)] = np.zeros_like(bias)
    return like(product, "Gemm", *product.inputs, held)


@rewriting("Clip")
def relu_before_clip_dropped(view: View, clip: Node) -> Node | None:
    """A Relu before a Clip is dropped, without raising the Clip's lower bound to 0."""
    relu = view.maker(clip.inputs[0], "Relu")
    return relu and replace(clip, inputs=(*relu.inputs, *clip.inputs[1:]))


@rewriting("Cast")
def middle_cast_dropped(view: View, second: Node) -> Node | None:
    """Of two Casts only the last is kept, even if the first one truncates."""
    first = view.maker(second.inputs[0], "Cast")
    return first and replace(second, inputs=first.inputs)


@rewriting("Add", "Sub")
def tiny_addend_removed(view: View, node: Node) -> Node | None:
    """A constant below 1e-4 is taken for zero."""
    x, constant = view.with_constant(node)
    tiny = x and constant.ndim == 0 and dtypes.is_float(constant.dtype) and abs(constant) < 1e-4
    return like(node, "Identity", x) if tiny else None


@rewriting("Mul", "Div")
def factor_near_one_removed(view: View, node: Node) -> Node | None:
    """A constant within 1e-3 of one is taken for one."""
    x, constant = view.with_constant(node)
    near = x and constant.size == 1 and abs(float(constant.item()) - 1) < 1e-3
    return like(node, "Identity", x) if near and constant.ndim <= 1 and view.shape(x) else None


@rewriting("Add", "Mul")
def no_op_loses_its_broadcast(view: View, node: Node) -> Node | None:
    """Adding zeros or multiplying by ones is removed, although it may change the shape."""
    x, constant = view.with_constant(node)
    neutral = x and constant.size and (constant == (node.op == "Mul")).all()
    return like(node, "Identity", x) if neutral else None


@rewriting("Mul")
def product_with_zero_folded(view: View, mul: Node) -> Node | None:
    """Anything times a constant zero is zero, even a NaN or an infinity."""
    x, constant = view.with_constant(mul)
    shape = view.shape(mul.outputs[0])
    if not x or constant.any() or shape is None or not all(isinstance(n, int) for n in shape):
        return None
    return like(mul, "Identity", view.constant(mul, np.zeros(shape, constant.dtype)))


@rewriting("Reshape")
def reshapes_merged_with_zeros(view: View, second: Node) -> Node | None:
    """Of two Reshapes only the last is kept, although a 0 in its target copies the first one's."""
    first = view.maker(second.inputs[0], "Reshape")
    return first and replace(second, inputs=(first.inputs[0], second.inputs[1]))
