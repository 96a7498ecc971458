"""`com.microsoft`: the operators that onnxruntime adds to the standard ones."""

from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.semantics.domain import Domain
from refgraph.semantics.domains.microsoft import (
    block_weights,
    experts,
    fused,
    fused_attention,
    fused_norms,
    gated_layers,
    grouped_attention,
    integer_products,
    qlinear,
    rotations,
)

_FAMILIES = (
    fused.family,
    fused_norms.family,
    fused_attention.family,
    grouped_attention.family,
    rotations.family,
    gated_layers.family,
    experts.family,
    block_weights.family,
    integer_products.family,
    qlinear.family,
)

DOMAIN = Domain(MICROSOFT_DOMAIN, {1: 7}, _FAMILIES)
