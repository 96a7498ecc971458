"""The definitions, one module for each family. A family is in the table once it is listed here."""

from refgraph.semantics.operators import (
    activations,
    arithmetic,
    bits,
    casts,
    clamping,
    constants,
    control,
    convolution,
    draws,
    effects,
    indexing,
    logic,
    matrices,
    norms,
    pooling,
    powers,
    prefixes,
    quantisation,
    quantised_matrices,
    rectifiers,
    reductions,
    resizing,
    rows,
    shaping,
    trigonometry,
)

FAMILIES = (
    # Elementwise
    arithmetic.family,
    powers.family,
    trigonometry.family,
    clamping.family,
    logic.family,
    bits.family,
    rectifiers.family,
    activations.family,
    draws.family,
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
    convolution.family,
    pooling.family,
    resizing.family,
    # Casts and quantisation
    casts.family,
    quantisation.family,
    quantised_matrices.family,
    # Control flow, containers and text
    control.family,
    # refgraph's own
    effects.family,
)
