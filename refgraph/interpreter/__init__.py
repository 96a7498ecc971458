"""The reference interpreter: `evaluate.py` has the loop, and a policy makes its choices."""

from refgraph.interpreter.eager import eager

__all__ = ["eager"]
