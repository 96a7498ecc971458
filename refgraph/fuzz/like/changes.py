"""Changing one detail of a cut. Many a change makes it invalid, which only building it can tell."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, TypeVar

import numpy as np

from refgraph.fuzz.generator import attributes
from refgraph.fuzz.generator.enumerations import values_of
from refgraph.fuzz.generator.options import OPERATORS
from refgraph.fuzz.generator.scope import Unfit
from refgraph.fuzz.generator.sources import Source
from refgraph.fuzz.like import sizes
from refgraph.fuzz.like.cuts import Cut
from refgraph.ir import dtypes
from refgraph.ir.edit import rename_node
from refgraph.ir.graphs import Node
from refgraph.semantics import table
from refgraph.semantics.signature import as_stored

T = TypeVar("T")

_EDGES = (1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129)
_OTHER_DTYPES = {
    "float32": ("float16", "float16", "float64", "bfloat16"),
    "float16": ("float32", "bfloat16"),
    "bfloat16": ("float32", "float16"),
    "float64": ("float32",),
    "uint8": ("int8",),
    "int8": ("uint8",),
    "int64": ("int32",),
}
_WINDOWED = {"strides": 1, "dilations": 1, "pads": 0}


def _any(source: Source, options: Sequence[T]) -> T:
    if not options:
        raise Unfit
    return source.choice(options)


def _data(cut: Cut) -> list[str]:
    return [name for name, x in cut.leaves.items() if x.exactly is None]


def _nothing(source: Source, cut: Cut, opset: int) -> Cut:
    return cut


def _size(source: Source, cut: Cut, opset: int) -> Cut:
    found, name = sizes.shapes_of(cut), _any(source, _data(cut))
    shape = cut.leaves[name].shape
    axis = _any(source, range(len(shape)))
    old = shape[axis]
    new = source.choice([old - 1, old + 1, 2 * old, *source.sample(_EDGES, 4)])
    if not found or new in (0, old) or not old:
        raise Unfit
    if old == 1 or source.chance(0.2):  # this axis alone, which then may broadcast
        return cut.with_leaf(name, shape=(*shape[:axis], new, *shape[axis + 1 :]))
    if not (changed := sizes.resized(source, cut, found, old, new)):
        raise Unfit
    return changed


def _attribute(source: Source, cut: Cut, opset: int) -> Cut:
    """Or a list of axes, or another setting that is an operand."""
    node = source.choice(cut.nodes)
    signature = table.resolve(node.domain, node.op, node.opset).signature
    usual = {name: x.default for name, x in signature.attributes.items()}
    if kernel := node.attributes.get("kernel_shape"):
        usual |= {name: (x,) * len(kernel) * (2 - x) for name, x in _WINDOWED.items()}
    given: dict[str, Any] = {
        name: x
        for name, x in (usual | dict(node.attributes)).items()
        if x is not None and name in signature.attributes and signature.has(name, node.opset)
        if signature.attributes[name].kind not in ("dtype", "tensor")
    }
    lists = [x for x in node.reads if x in cut.leaves and cut.leaves[x].exactly is not None]
    name, op = _any(source, [*given, *lists]), node.qualified_op
    if name in lists:
        old = np.asarray(cut.leaves[name].exactly)
        new = np.array(attributes.varied(source, "", "", old.ravel().tolist()))
        return cut.with_leaf(name, exactly=new.astype(old.dtype).reshape(old.shape))
    listed = values_of(op, name, opset) if node.domain or op in OPERATORS else ()
    others = [x for x in listed if x != given[name]]
    value = source.choice(others) if others else attributes.varied(source, op, name, given[name])
    changed = replace(node, attributes={**node.attributes, name: as_stored(value)})
    return replace(cut, nodes=tuple(changed if x is node else x for x in cut.nodes))


def _dtype(source: Source, cut: Cut, opset: int) -> Cut:
    old = cut.leaves[_any(source, _data(cut))].dtype
    new = dtypes.BY_NAME[_any(source, _OTHER_DTYPES.get(dtypes.name_of(old), ()))]
    low, high = dtypes.bounds(new)
    shift = low - dtypes.bounds(old)[0] if old.itemsize == 1 else 0  # codes keep their meaning
    for name in (name for name in _data(cut) if cut.leaves[name].dtype == old):
        levels = (
            x if np.isinf(x) else min(max(x + shift, low), high) for x in cut.leaves[name].levels
        )
        cut = cut.with_leaf(name, dtype=new, levels=tuple(levels))

    def recast(node: Node) -> Node:
        if node.op != "Cast" or node.attributes.get("to") != dtypes.TABLE[old].code:
            return node
        return replace(node, attributes={**node.attributes, "to": dtypes.TABLE[new].code})

    return replace(cut, nodes=tuple(map(recast, cut.nodes)))


def _layout(source: Source, cut: Cut, opset: int) -> Cut:
    """An operand has another rank, or arrives transposed, as the result may leave."""
    # Runtimes refuse a single scale in a tensor of another rank.
    name = _any(source, [name for name in _data(cut) if cut.leaves[name].size > 1])
    shape = cut.leaves[name].shape
    if len(shape) < 2 or not opset or source.chance(0.25):
        ranked = [(1, *shape), (2, *shape), (*shape, 1), shape[1:]]
        return cut.with_leaf(name, shape=source.choice(ranked), open_axes=())
    *outer, a, b = range(len(shape))
    order = [*outer, b, a]
    if outer:
        rest = [*outer[1:], a, b]
        order = source.choice([order, [0, *rest[1:], rest[0]], source.shuffled(order)])
    back = tuple(np.argsort(order).tolist())
    nodes = [rename_node(node, {name: "turned"}) for node in cut.nodes]
    nodes.insert(0, Node("Transpose", (name,), ("turned",), {"perm": back}, opset=opset))
    last = next(filter(None, nodes[-1].outputs))
    if len((sizes.shapes_of(cut) or {}).get(last, ())) == len(shape) and source.chance(0.5):
        nodes.append(Node("Transpose", (last,), ("back",), {"perm": tuple(order)}, opset=opset))
    turned = cut.with_leaf(name, shape=tuple(shape[axis] for axis in order), open_axes=())
    return replace(turned, nodes=tuple(nodes))


def _shared_value(source: Source, cut: Cut, opset: int) -> Cut:
    """Two operands are one, or an inner value has another reader, or is an output."""
    leaves, read = cut.leaves, {name for node in cut.nodes for name in node.reads}
    alike = [
        (a, b)
        for a, b in combinations(_data(cut), 2)
        if (leaves[a].dtype, leaves[a].shape) == (leaves[b].dtype, leaves[b].shape)
    ]
    inner = [x for node in cut.nodes for x in node.outputs if x in read and x not in cut.shown]
    if alike and (not inner or source.chance(0.3)):
        merged = dict([source.choice(alike)])
        return replace(cut, nodes=tuple(rename_node(node, merged) for node in cut.nodes))
    name = _any(source, inner)
    if not opset or source.chance(0.4):
        return replace(cut, shown=(*cut.shown, name))
    reader = source.choice([x for x in cut.nodes if name in x.reads])
    twin = replace(reader, outputs=tuple(x and f"{x}_again" for x in reader.outputs))
    other = source.choice([twin, *[Node("Neg", (name,), ("other",), opset=opset)] * 2])
    return replace(cut, nodes=(*cut.nodes, other))


def _constancy(source: Source, cut: Cut, opset: int) -> Cut:
    """A weight is fed, or an input is a constant. Kernels prepare the two differently."""
    name = _any(source, _data(cut))
    return cut.with_leaf(name, is_constant=not cut.leaves[name].is_constant)


CHANGES: tuple[Callable[[Source, Cut, int], Cut], ...] = (
    *[_size, _attribute] * 5,
    *[_dtype, _layout, _shared_value] * 2,
    *[_constancy, _nothing],
)
