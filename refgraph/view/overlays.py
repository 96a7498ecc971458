"""A graph's nodes as plain data, each with what the engine does with it."""

import inspect
import os
from collections.abc import Mapping
from typing import Any, TypeAlias, TypedDict

import numpy as np

from refgraph.check.folders import without_folders
from refgraph.engine.model import compile as compile_model
from refgraph.formats import Source, as_program
from refgraph.ir import dims, dtypes
from refgraph.ir.graphs import AttributeRef, Program, Region
from refgraph.ir.values import Buffer, Chain, Tensor, Value
from refgraph.ir.weights import bind_weights
from refgraph.semantics import costs, table
from refgraph.view import fusions, placements
from refgraph.view.structure import structural
from refgraph.view.unfold import DataEdge, Place, refuse_too_large

MOST_SHOWN = 16
"""A tensor with more elements is shown as its type, even if it is no weight."""
_LONGEST_TEXT = 200
"""A longer attribute may be a compiled model, with its weights."""
_SHORT_LISTS = ("scales", "activation_alpha", "activation_beta", "activations")
"""The lists of floats or strings that are settings. Others hold coefficients or a vocabulary."""

Entry: TypeAlias = dict[str, Any]
"""A node, a segment or a value. `docs/viewing.md` lists the fields."""


class Overlay(TypedDict):
    name: str
    nodes: list[Entry]
    segments: list[Entry]
    values: list[Entry]
    outputs: list[int]
    warning: str | None


def overlay(
    model: Source,
    inputs: Mapping[str, Any] | None = None,
    static_inputs: Mapping[str, Any] | None = None,
    compile: Mapping[str, Any] | None = None,
    *,
    fuse: bool = True,
) -> Overlay:
    """Each node of `model`, those of regions and calls too, with what becomes of it.

    With `inputs`, the model is compiled, with the options in `compile`, and called once, and the
    overlay says what that call did. Without them it says what holds for every call. With
    `fuse=False` the nodes are those that were exported.
    """
    program = as_program(model)
    return described(placed(program, inputs, static_inputs, compile, fuse), program)


def placed(
    program: Program,
    inputs: Mapping[str, Any] | None,
    static_inputs: Mapping[str, Any] | None,
    compile: Mapping[str, Any] | None,
    fuse: bool,
) -> placements.Placements:
    refuse_too_large(program)
    options = {"fuse": fuse, "static_inputs": static_inputs or {}, **(compile or {})}
    if inputs is None:
        # They are checked as for a run, and may give the weights.
        inspect.signature(compile_model).bind(program, **options)
        if options.get("weights") is not None:
            program = bind_weights(program, options["weights"])
        shown = fusions.fused(program) if options["fuse"] else program
        return placements.foreseen(shown, options["static_inputs"])
    return placements.recorded(program, inputs, options)


def described(found: placements.Placements, exported: Program) -> Overlay:
    """`exported` has the nodes that any fused ones replaced."""
    graph = found.graph
    operators = {node.name or "".join(node.outputs[:1]): node.op for node in exported.walk()}
    shown = structural(graph)
    values = [_value(edge, found.types.get(edge, edge.type), edge in shown) for edge in graph.edges]
    nodes = []
    for place in graph.places:
        node = _node(place, found, shown) | found.nodes.get(place, {})
        replaced = fusions.replaced_by(place.node)
        node["fused"] = node["fused"] or [f"{operators.get(x, '')} {x}".lstrip() for x in replaced]
        node["parameters"] = sum(values[id]["parameters"] for id in {*node["operands"]} - {None})
        nodes.append(node)
    outputs = [edge.id for edge in graph.outputs]
    names = {one["name"] for one in (*nodes, *values)}
    return Overlay(
        name=graph.program.main.name,
        nodes=nodes,
        segments=found.segments,
        values=values,
        outputs=outputs,
        warning=graph.warning and without_folders(graph.warning, names),
    )


def _node(place: Place, found: placements.Placements, shown: set[DataEdge]) -> Entry:
    node, step = place.node, place.step
    operands, results = (
        [found.types.get(edge, edge.type) if edge else None for edge in edges]
        for edges in (place.operands, place.results)
    )
    read = (edge for edge in (*place.operands, *place.returned) if edge and edge.kind == "result")
    flops = costs.flops(step.operator, operands, step.attributes, results) if step else dims.UNKNOWN
    flops = 0 if found.segments and place not in found.nodes else flops
    seen = any(edge in found.types for edge in place.results)
    return {
        "id": place.id,
        "position": place.position,
        "parent": place.parent and place.parent.id,
        "name": node.name,
        "op_type": node.op,
        "domain": node.domain,
        "opset": node.opset,
        "inputs": list(node.inputs),
        "outputs": list(node.outputs),
        "path": place.path,
        "source": os.path.basename(node.metadata.get("source", "").replace("\\", "/")) or None,
        "bodies": list(place.bodies),
        "call": place.is_call,
        "reads": list(dict.fromkeys(edge.place.id for edge in read if edge.place)),
        "operands": [edge and edge.id for edge in place.operands],
        "results": [edge and edge.id for edge in place.results],
        "returned": [edge.id for edge in place.returned],
        "returned_by": {key: [edge.id for edge in edges] for key, edges in place.bodies.items()},
        "attributes": {key: _attribute(place, key, shown) for key in node.attributes},
        "shapes": [_shape(x) if isinstance(x, Tensor) else None for x in results] if seen else None,
        "flops": None if flops == dims.UNKNOWN else _dim(flops),
        **dict.fromkeys(("placement", "static", "segment", "break", "reason", "kernel", "seconds")),
        "runs": 0 if found.segments else None,
        **{key: [] for key in ("literals", "fused", "kernel_nodes", "timed_with")},
    }


def _value(edge: DataEdge, type: Value | None, shown: bool) -> Entry:
    held = edge.kind in ("constant", "weight") or (edge.place and edge.place.node.op == "Constant")
    size = type.size if isinstance(type, Tensor) else 0
    # Indices, axes and single numbers are settings, not what training learned.
    learned = held and isinstance(type, Tensor) and type.dtype != dtypes.INT64
    known = edge.type if isinstance(edge.type, Tensor) and shown else None
    small = known and isinstance(known.size, int) and known.size <= MOST_SHOWN
    return {
        "name": edge.name,
        "kind": edge.kind,
        "node": edge.place and edge.place.id,
        "initial": edge.initial and edge.initial.id,
        "next": edge.next and edge.next.id,
        "type": type and str(type),
        "tensor": _shape(type) if isinstance(type, Tensor | Buffer) else None,
        "chain": isinstance(type, Chain),
        "contents": (small and repr(known).removeprefix(str(known)).strip()) or None,
        "parameters": size if learned and isinstance(size, int) and size > 1 else 0,
    }


def _shape(x: Tensor | Buffer) -> Entry:
    shape = None if x.shape is None else [_dim(size) for size in x.shape]
    return {"shape": shape, "type": dtypes.name_of(x.dtype)}


def _dim(size: dims.Dim) -> int | str:
    return size if isinstance(size, int) else str(size)


def _attribute(place: Place, key: str, shown: set[DataEdge]) -> Any:
    """One that may hold weights is given as its type."""
    node, value = place.node, place.node.attributes[key]
    if isinstance(value, str | bytes) and len(value) > _LONGEST_TEXT:
        return _shape(Tensor(dtypes.STRING, ()))
    if not isinstance(value, np.ndarray | np.generic | tuple | list | int | float | str):
        return _plain(value)
    if node.op == "Constant":
        is_setting = shown.issuperset(place.results)
    elif table.is_learnt(node, key):
        is_setting = False
    elif isinstance(value, tuple | list):
        whole = all(isinstance(item, int) for item in value)
        is_setting = len(value) <= MOST_SHOWN and (whole or key in _SHORT_LISTS)
    else:
        is_setting = node.op == "ConstantOfShape" or not isinstance(value, np.ndarray)
    if is_setting:
        return _plain(value)
    if isinstance(value, np.ndarray):
        return _shape(Tensor.of(value))
    first, shape = (
        (value[0], (len(value),)) if isinstance(value, tuple | list) and value else (value, ())
    )
    kinds = {float: dtypes.FLOAT32, str: dtypes.STRING}
    return _shape(Tensor(kinds.get(type(first), dtypes.INT64), shape))


def _plain(value: Any) -> Any:
    match value:
        case tuple() | list():
            return [_plain(item) for item in value]
        case np.ndarray() if value.size > MOST_SHOWN:
            return _shape(Tensor.of(value))
        case np.ndarray() | np.generic():
            return _plain(value.tolist())
        case Region():
            return value.name
        case AttributeRef():
            return f"@{value.name}"
        case bytes():
            return value.decode(errors="replace")
    return value if isinstance(value, int | float | str) else str(value)
