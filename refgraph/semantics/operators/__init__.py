"""The definitions, one module for each family. A family is in the table once it is listed here."""

from refgraph.semantics.operators import (
    arithmetic,
    constants,
    control,
    effects,
    indexing,
    matrices,
    shaping,
)

FAMILIES = (
    # Elementwise
    arithmetic.family,
    # Structure
    constants.family,
    shaping.family,
    indexing.family,
    # Sums and layers
    matrices.family,
    # Windows and signals
    # Control flow, containers and text
    control.family,
    # refgraph's own
    effects.family,
)
