"""The definitions, one module for each family. A family is in the table once it is listed here."""

from refgraph.semantics.operators import (
    arithmetic,
    casts,
    constants,
    control,
    effects,
    indexing,
    matrices,
    norms,
    prefixes,
    quantisation,
    quantised_matrices,
    reductions,
    rows,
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
    reductions.family,
    rows.family,
    prefixes.family,
    matrices.family,
    norms.family,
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
