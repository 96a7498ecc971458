"""Making a failing case small: by its nodes, its structure and its values."""

from refgraph.check.reduce.edits import Part, edited, parts_left, parts_of
from refgraph.check.reduce.isolation import isolate, polish
from refgraph.check.reduce.structure import reuses_names
from refgraph.check.reduce.values import data_operands, tensors_of, with_tensors

__all__ = [
    "Part",
    "data_operands",
    "edited",
    "isolate",
    "parts_left",
    "parts_of",
    "polish",
    "reuses_names",
    "tensors_of",
    "with_tensors",
]
