"""Building ONNX models node by node. See `docs/builder.md`.

`graph_builder.py` has the documented methods. They work through the plain functions of the other
modules, which take the builder's data, a `BuilderState`, as their first argument.
"""

from refgraph.onnx.builder.functions import FunctionOptions
from refgraph.onnx.builder.graph_builder import GraphBuilder
from refgraph.passes import OptimizationOptions

__all__ = ["FunctionOptions", "GraphBuilder", "OptimizationOptions"]
