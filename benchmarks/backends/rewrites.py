"""Optimisers with one faulty rewrite each, and the operators that a test of each would ask for."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benchmarks.backends.planting import View, like
from refgraph.ir import Node
from refgraph.ir.edit import prune
from refgraph.onnx import from_proto, to_proto
from refgraph.semantics.verify import verify

FAULTY: dict[str, tuple[Callable, set[str]]] = {}


def optimiser(
    rewrite: Callable[[View, Node, Node], Node | None], outer: str, inner: str
) -> Callable:
    """It offers the rewrite each `outer` node whose first operand an `inner` node makes."""

    def optimise(model):
        program = from_proto(model)
        main = program.main
        constants = {
            k: x for k, x in main.constants.items() if k not in (p.name for p in main.inputs)
        }
        view, nodes = View(program, main, constants, verify(program).types), []
        for node in main.nodes:
            first = (
                view.maker(node.inputs[0], inner) if node.op == outer and not node.domain else None
            )
            fits = first and not first.domain
            nodes.append((rewrite(view, first, node) if fits else None) or node)
        if nodes == list(main.nodes):
            return model
        main = replace(main, nodes=tuple(nodes), constants={**main.constants, **view.constants})
        return to_proto(replace(program, main=prune(main)))

    return optimise


def faulty(inner: str, outer: str, others: str) -> Callable:
    def register(rewrite: Callable) -> Callable:
        operators = {inner, outer, *others.split()}
        FAULTY[rewrite.__name__] = optimiser(rewrite, outer, inner), operators
        return rewrite

    return register


def merged_transposes(view: View, a: Node, b: Node, order: int = 1) -> Node | None:
    """This one is right."""
    if "perm" not in a.attributes or "perm" not in b.attributes:
        return None
    first, second = (a.attributes["perm"], b.attributes["perm"])[::order]
    return like(b, "Transpose", a.inputs[0], perm=tuple(first[i] for i in second))


@faulty("Transpose", "Transpose", "Add Relu")
def transposes_in_the_wrong_order(view: View, a: Node, b: Node) -> Node | None:
    return merged_transposes(view, a, b, -1)


@faulty("Cast", "Cast", "Add Relu")
def first_cast_dropped(view: View, a: Node, b: Node) -> Node:
    """Although it may round."""
    return replace(b, inputs=a.inputs)


@faulty("Transpose", "MatMul", "Add Gemm")
def any_transpose_taken_for_a_swap(view: View, a: Node, b: Node) -> Node | None:
    ranks = [len(view.shape(name) or ()) for name in b.inputs]
    if ranks != [2, 2] or view.dtype(b.inputs[0]) != np.float32 or b.opset < 11:
        return None
    return like(b, "Gemm", a.inputs[0], b.inputs[1], transA=1)


@faulty("Pad", "MaxPool", "Conv Relu")
def zeros_taken_for_padding(view: View, a: Node, b: Node) -> Node | None:
    pads = view.constants.get(a.inputs[1]) if len(a.inputs) == 2 else None
    if pads is None or a.attributes or b.attributes.keys() & {"pads", "auto_pad"}:
        return None
    ends = pads.reshape(2, -1)
    if ends[:, :2].any() or (ends < 0).any() or (ends[:, 2:] >= b.attributes["kernel_shape"]).any():
        return None
    own = {**b.attributes, "pads": tuple(ends[:, 2:].ravel().tolist())}
    return replace(b, inputs=a.inputs[:1], attributes=own)


@faulty("Conv", "Mul", "Add Relu")
def bias_not_scaled(view: View, a: Node, b: Node) -> Node | None:
    w, factor = view.constants.get(a.inputs[1]), view.constants.get(b.inputs[1])
    if w is None or factor is None or factor.shape not in ((), (len(w), *[1] * (w.ndim - 2))):
        return None
    scaled = view.constant(b, w * factor.reshape(-1, *[1] * (w.ndim - 1)))
    return replace(a, inputs=(a.inputs[0], scaled, *a.inputs[2:]), outputs=b.outputs)


@faulty("Clip", "Clip", "Add Relu")
def outer_clip_wins(view: View, a: Node, b: Node) -> Node:
    return replace(b, inputs=(a.inputs[0], *b.inputs[1:]))
