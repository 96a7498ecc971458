"""Tracing and compiling functions on tensors."""

from refgraph.trace import CompiledCallable, StagedGraph, as_subgraph, compile, stage

__all__ = ["CompiledCallable", "StagedGraph", "as_subgraph", "compile", "stage"]
