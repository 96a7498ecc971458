"""The definitions, one module for each family. A family is in the table once it is listed here."""

from refgraph.semantics.operators import (
    arithmetic,
    casts,
    constants,
    control,
    effects,
    indexing,
    matrices,
    quantisation,
    quantised_matrices,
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
    # Casts and quantisation
    casts.family,
    quantisation.family,
    quantised_matrices.family,
    # Control flow, containers and text
    control.family,
    # refgraph's own
    effects.family,
)
