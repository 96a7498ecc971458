"""Shapes as results: the nodes that compute a dimension or an expression in a run."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx

from refgraph.errors import GraphError
from refgraph.ir import dims, dtypes
from refgraph.ir.dim_nodes import emit_dim
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.values import shapes_differ
from refgraph.onnx.builder.dimensions import as_dim
from refgraph.onnx.builder.nodes import atomic, make_node
from refgraph.onnx.builder.ports import make_initializer
from refgraph.onnx.builder.results import describe, get_type, has_type, known_shape
from refgraph.onnx.builder.state import BuilderState


def make_shape_from_results(g: BuilderState, shape: Sequence[Any], name: str = "") -> str:
    """An int64 vector of numbers, results that hold one integer, dimensions and expressions.

    `name` names the node that joins them.
    """
    if not isinstance(shape, tuple | list):
        raise GraphError(f"a shape is a tuple of dimensions, not {shape!r}")
    sizes = tuple(
        dims.symbol(x) if isinstance(x, str) and g.has_name(x) else as_dim(g, x) for x in shape
    )
    if all(isinstance(size, int) for size in sizes):
        return make_initializer(g, "", np.array(sizes, np.int64))
    if sizes not in g._cache_shape:
        with atomic(g):
            parts = [_size_result(g, x) for x in sizes]
            g._cache_shape[sizes] = make_node(g, "Concat", parts, axis=0, name=name)
    return g._cache_shape[sizes]


def _size_result(g: BuilderState, dim: Dim) -> str:
    """A result of shape [1] that holds the dim."""
    if isinstance(dim, int):
        return make_initializer(g, "", np.array([dim], np.int64))
    if dim not in g._cache_shape:
        g._cache_shape[dim] = _computed_size(g, dim)
    return g._cache_shape[dim]


def _computed_size(g: BuilderState, dim: dims.Expr) -> str:
    def node(op: str, *inputs: str, **attributes: Any) -> str:
        return str(make_node(g, op, inputs, **attributes))

    name = dims.symbol_name(dim)
    source = g._stated_sources.get(dim) or g._sources.get(dim)
    if name and g.has_name(name) and (not source or name in g._dimension_names):
        if shapes_differ((1,), (getattr(g._types[name], "size", UNKNOWN),)):
            raise GraphError(f"{name!r} is {describe(g._types[name])}, not one integer")
        if not has_type(g, name) or get_type(g, name) != onnx.TensorProto.INT64:
            name = node("Cast", name, to=dtypes.INT64)
        return name if known_shape(g, name) == (1,) else node("Reshape", name, _size_result(g, 1))
    if source:
        return node("Gather", node("Shape", source[0]), _size_result(g, source[1]))
    if name or dim == UNKNOWN:
        raise GraphError(f"no result has or holds the dimension {name!r}")
    return emit_dim(dim, partial(_size_result, g), node)
