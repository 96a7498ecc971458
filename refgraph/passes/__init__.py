"""Rewrites of a program that keep its meaning. See `spec/folding.md` and `docs/optimising.md`."""

from refgraph.passes.driver import FUSED
from refgraph.passes.edges import Edge, require
from refgraph.passes.effects import KEEP
from refgraph.passes.folding import fold_constants
from refgraph.passes.inliner import inline_calls
from refgraph.passes.optimiser import optimize
from refgraph.passes.options import OptimizationOptions
from refgraph.passes.patterns import select_patterns
from refgraph.passes.rewrite import Pattern, Rewriter, pattern
from refgraph.passes.schedule import OrderAlgorithm
from refgraph.passes.upgrade import upgrade_opset

__all__ = [
    "FUSED",
    "KEEP",
    "Edge",
    "OptimizationOptions",
    "OrderAlgorithm",
    "Pattern",
    "Rewriter",
    "fold_constants",
    "inline_calls",
    "optimize",
    "pattern",
    "require",
    "select_patterns",
    "upgrade_opset",
]
