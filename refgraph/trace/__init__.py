"""Tracing Python functions into graphs. See `docs/modules.md`."""

from refgraph.trace.compiled import CompiledCallable, compile
from refgraph.trace.deferred_layers import deferred
from refgraph.trace.layout import BufferLayout, TensorLayout
from refgraph.trace.staging import StagedGraph, stage
from refgraph.trace.subgraphs import as_subgraph
from refgraph.trace.tensor import Tensor

__all__ = [
    "BufferLayout",
    "CompiledCallable",
    "StagedGraph",
    "Tensor",
    "TensorLayout",
    "as_subgraph",
    "compile",
    "deferred",
    "stage",
]
