"""Shapes as results: the nodes that compute a dimension or an expression in a run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from refgraph.errors import GraphError
from refgraph.ir import dims, dtypes
from refgraph.ir.dim_nodes import emit_dim
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.values import shapes_differ
from refgraph.onnx.builder.ports import Ports
from refgraph.onnx.builder.results import describe


class Sizes(Ports):
    def make_shape_from_results(self, shape: Sequence[Any], name: str = "") -> str:
        """An int64 vector of numbers, results that hold one integer, dimensions and expressions.

        `name` names the node that joins them.
        """
        if not isinstance(shape, tuple | list):
            raise GraphError(f"a shape is a tuple of dimensions, not {shape!r}")
        sizes = tuple(
            dims.symbol(x) if isinstance(x, str) and self.has_name(x) else self._dim(x)
            for x in shape
        )
        if all(isinstance(size, int) for size in sizes):
            return self.make_initializer("", np.array(sizes, np.int64))
        if sizes not in self._cache_shape:
            with self._atomic():
                parts = list(map(self._size, sizes))
                self._cache_shape[sizes] = self.make_node("Concat", parts, axis=0, name=name)
        return self._cache_shape[sizes]

    def _size(self, dim: Dim) -> str:
        """A result of shape [1] that holds the dim."""
        if isinstance(dim, int):
            return self.make_initializer("", np.array([dim], np.int64))
        if dim not in self._cache_shape:
            self._cache_shape[dim] = self._computed_size(dim)
        return self._cache_shape[dim]

    def _computed_size(self, dim: dims.Expr) -> str:
        def node(op: str, *inputs: str, **attributes: Any) -> str:
            return str(self.make_node(op, inputs, **attributes))

        name = dims.symbol_name(dim)
        source = self._stated_sources.get(dim) or self._sources.get(dim)
        if name and self.has_name(name) and (not source or name in self._dimension_names):
            if shapes_differ((1,), (getattr(self._types[name], "size", UNKNOWN),)):
                raise GraphError(f"{name!r} is {describe(self._types[name])}, not one integer")
            if not self.has_type(name) or self.get_type(name) != onnx.TensorProto.INT64:
                name = node("Cast", name, to=dtypes.INT64)
            return name if self._shape(name) == (1,) else node("Reshape", name, self._size(1))
        if source:
            return node("Gather", node("Shape", source[0]), self._size(source[1]))
        if name or dim == UNKNOWN:
            raise GraphError(f"no result has or holds the dimension {name!r}")
        return emit_dim(dim, self._size, node)
