"""Rewrites of a program that keep its meaning. See `spec/folding.md` and `spec/calls.md`."""

from refgraph.passes.folding import fold_constants
from refgraph.passes.inlining import inline_calls

__all__ = ["fold_constants", "inline_calls"]
