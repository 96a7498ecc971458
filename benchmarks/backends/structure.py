"""Backends that go wrong on control flow, names, functions, defaults, old opsets and dims."""

from dataclasses import replace
from typing import Any

import numpy as np
from planting import View, like, rewriting, run, with_attributes

from refgraph.ir import Node, Program, Region, Tensor
from refgraph.ir.edit import map_regions
from refgraph.onnx import from_proto
from refgraph.semantics import table


@rewriting("Loop")
def loop_tests_at_the_end(view: View, loop: Node) -> Node | None:
    """A Loop whose condition is false at the start still runs once."""
    trips, condition, *carried = loop.inputs
    return replace(loop, inputs=(trips, condition and view.constant(loop, True), *carried))


@rewriting("Loop")
def counted_loop_stops_early(view: View, loop: Node) -> Node | None:
    """A Loop with no condition obeys the one that its body gives."""
    trips, condition, *carried = loop.inputs
    return replace(loop, inputs=(trips, condition or view.constant(loop, True), *carried))


@rewriting("Loop")
def loop_counts_from_one(view: View, loop: Node) -> Node | None:
    """The first iteration's number is 1."""
    body = loop.attributes["body"]
    number, *others = body.inputs
    before = replace(number, name=f"{number.name}/before")
    one = view.constant(loop, np.int64(1))
    add = Node("Add", (before.name, one), (number.name,), opset=loop.opset)
    body = replace(body, inputs=(before, *others), nodes=(add, *body.nodes))
    return with_attributes(loop, body=body)


@rewriting("Scan")
def scan_outputs_always_forward(view: View, scan: Node) -> Node | None:
    """A Scan ignores the directions of its outputs."""
    return with_attributes(scan, scan_output_directions=None)


@rewriting("Softmax", "LogSoftmax", "Hardmax")
def old_softmax_does_not_flatten(view: View, node: Node) -> Node | None:
    """Before opset 13 too, a Softmax works along one axis."""
    axis = node.attributes.get("axis", 1)
    return replace(with_attributes(node, axis=axis), opset=13) if node.opset < 13 else None


@rewriting("Resize", "Upsample")
def old_resize_uses_half_pixels(view: View, node: Node) -> Node | None:
    """Before opset 11 too, a Resize maps the centres of pixels."""
    if node.opset >= 11 or len(node.inputs) != 2:
        return None
    return replace(node, op="Resize", inputs=(node.inputs[0], "", node.inputs[1]), opset=13)


@rewriting("Reshape")
def allow_zero_ignored(view: View, reshape: Node) -> Node | None:
    """A 0 in a Reshape's target always copies a size."""
    return with_attributes(reshape, allowzero=None)


@rewriting("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
def no_axes_means_all_axes(view: View, node: Node) -> Node | None:
    """`noop_with_empty_axes` is ignored."""
    return with_attributes(node, noop_with_empty_axes=None)


@rewriting("Shape")
def symbolic_dim_folded_as_one(view: View, node: Node) -> Node | None:
    """A Shape is folded, with 1 for each size that is not known."""
    if (shape := view.shape(node.inputs[0])) is None:
        return None
    sizes = [size if isinstance(size, int) else 1 for size in shape]
    sizes = sizes[node.attributes.get("start") : node.attributes.get("end")]
    return like(node, "Identity", view.constant(node, np.array(sizes, np.int64)))


@rewriting()
def function_taken_for_an_operator(view: View, node: Node) -> Node | None:
    """A local function that is named like a standard operator is taken for it."""
    if node.callee not in view.program.functions or not table.definitions("", node.op):
        return None
    return replace(node, domain="", overload="", opset=view.program.opsets[""], attributes={})


def attribute_default_wins(model: Any, feeds: dict[str, Any]) -> list[Any]:
    """A function's attribute that has a default keeps it, whatever the call gives."""
    program = from_proto(model)

    def without_given(node: Node) -> Node:
        function = program.functions.get(node.callee)
        defaults = function.attributes.items() if function else ()
        return with_attributes(node, **{key: None for key, x in defaults if x is not None})

    nodes = tuple(map(without_given, program.main.nodes))
    return _run_or(replace(program, main=replace(program.main, nodes=nodes)), program, feeds)


def default_folded(model: Any, feeds: dict[str, Any]) -> list[Any]:
    """An input with a default is folded like a constant, so a value that is fed has no effect."""
    program = from_proto(model)
    others = {name: x for name, x in feeds.items() if name not in program.main.constants}
    try:
        return run(program, others)
    except ValueError:
        return run(program, feeds)


def constants_hoisted_by_name(model: Any, feeds: dict[str, Any]) -> list[Any]:
    """The constants of all regions go into one table, where the last of each name wins."""
    program = from_proto(model)
    inner = [region for node in program.main.walk() for region in node.regions.values()]
    pool = {name: x for region in (*inner, program.main) for name, x in _held(region).items()}

    def pooled(region: Region) -> Region:
        def fitting(name: str, own: np.ndarray) -> np.ndarray:
            return pool[name] if str(Tensor.of(pool[name])) == str(Tensor.of(own)) else own

        held = {name: fitting(name, x) for name, x in _held(region).items()}
        nodes = (map_regions(x, pooled) for x in region.nodes if held.keys().isdisjoint(x.outputs))
        return replace(region, nodes=tuple(nodes), constants=held)

    return _run_or(replace(program, main=pooled(program.main)), program, feeds)


def _held(region: Region) -> dict[str, np.ndarray]:
    nodes = (node for node in region.nodes if node.op == "Constant" and "value" in node.attributes)
    return {**region.constants, **{node.outputs[0]: node.attributes["value"] for node in nodes}}


def _run_or(changed: Program, program: Program, feeds: dict[str, Any]) -> list[Any]:
    try:
        return run(changed, feeds)
    except ValueError:
        return run(program, feeds)
