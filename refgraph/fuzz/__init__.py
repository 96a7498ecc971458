"""Hypothesis strategies for valid graphs and their inputs. See `docs/fuzzing.md`."""

from refgraph.fuzz.programs import FEATURES, graphs
from refgraph.fuzz.tensors import inputs_for

__all__ = ["FEATURES", "graphs", "inputs_for"]
