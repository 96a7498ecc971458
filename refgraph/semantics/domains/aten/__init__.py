"""`aten`: PyTorch's operators, as `torch.export` leaves them. See `spec/pytorch.md`."""

from refgraph.ir.graphs import ATEN_DOMAIN
from refgraph.semantics.domain import Domain
from refgraph.semantics.domains.aten import (
    activations,
    arithmetic,
    comparisons,
    factories,
    fourier,
    functions,
    indexing,
    norms,
    ordering,
    padding,
    pooling,
    products,
    reductions,
    resampling,
    scatters,
    sizes,
    views,
)

_MODULES = (
    arithmetic,
    functions,
    activations,
    comparisons,
    views,
    padding,
    indexing,
    scatters,
    factories,
    reductions,
    ordering,
    products,
    norms,
    pooling,
    resampling,
    fourier,
    sizes,
)

DOMAIN = Domain(ATEN_DOMAIN, {1: 7}, tuple(module.family for module in _MODULES))
