"""Making a failing case small: by its nodes, its structure and its values."""

from refgraph.check.reduce.isolation import isolate, polish
from refgraph.check.reduce.structure import reuses_names
from refgraph.check.reduce.values import data_operands, tensors_of

__all__ = ["data_operands", "isolate", "polish", "reuses_names", "tensors_of"]
