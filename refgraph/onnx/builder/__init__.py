"""Building ONNX models node by node. See `docs/builder.md`.

`GraphBuilder` is a stack of classes, one to a module, each using only those before it: `state`,
`dimensions`, `results`, `constants`, `nodes`, `ports`, `sizes`, `rewriting`, `functions`,
`graph_builder`.
"""

from refgraph.onnx.builder.functions import FunctionOptions
from refgraph.onnx.builder.graph_builder import GraphBuilder
from refgraph.passes import OptimizationOptions

__all__ = ["FunctionOptions", "GraphBuilder", "OptimizationOptions"]
