"""Valid graphs and their inputs, as Hypothesis strategies or from a seed. See `docs/fuzzing.md`."""

from refgraph.fuzz.assertions import Tested, assert_no_fault, changed
from refgraph.fuzz.cases import case
from refgraph.fuzz.generator.options import (
    DOMAINS,
    DTYPES,
    FEATURES,
    OPERATORS,
    OPSETS,
    Options,
    versions,
)
from refgraph.fuzz.generator.usage import Uses, uses
from refgraph.fuzz.strategies import dims, graphs, inputs_for, tensors, types

__all__ = [
    "DOMAINS",
    "DTYPES",
    "FEATURES",
    "OPERATORS",
    "OPSETS",
    "Options",
    "Tested",
    "Uses",
    "assert_no_fault",
    "case",
    "changed",
    "dims",
    "graphs",
    "inputs_for",
    "tensors",
    "types",
    "uses",
    "versions",
]
