"""Rewrites of a program that keep its meaning. See `spec/folding.md` and `spec/calls.md`."""

from refgraph.passes.folding import fold_constants
from refgraph.passes.inlining import inline_calls
from refgraph.passes.optimising import optimize
from refgraph.passes.options import KEEP, OptimizationOptions, OrderAlgorithm, is_kept

__all__ = [
    "KEEP",
    "OptimizationOptions",
    "OrderAlgorithm",
    "fold_constants",
    "inline_calls",
    "is_kept",
    "optimize",
]
