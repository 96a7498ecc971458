"""The one representation of a graph. See `spec/values.md` and `spec/graphs.md`."""

from refgraph.ir.graphs import (
    AttributeRef,
    Function,
    FunctionId,
    Node,
    Port,
    Program,
    Region,
    to_text,
)
from refgraph.ir.values import Buffer, Chain, Map, Opt, Seq, Tensor, Value

__all__ = [
    "AttributeRef",
    "Buffer",
    "Chain",
    "Function",
    "FunctionId",
    "Map",
    "Node",
    "Opt",
    "Port",
    "Program",
    "Region",
    "Seq",
    "Tensor",
    "Value",
    "to_text",
]
