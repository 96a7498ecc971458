"""Valid graphs and their inputs, as Hypothesis strategies or from a seed. See `docs/fuzzing.md`."""

from refgraph.fuzz.cases import case
from refgraph.fuzz.generating.options import DTYPES, FEATURES, OPERATORS, OPSETS, Options, versions
from refgraph.fuzz.generating.usage import Uses, uses
from refgraph.fuzz.programs import graphs
from refgraph.fuzz.tensors import inputs_for

__all__ = [
    "DTYPES",
    "FEATURES",
    "OPERATORS",
    "OPSETS",
    "Options",
    "Uses",
    "case",
    "graphs",
    "inputs_for",
    "uses",
    "versions",
]
