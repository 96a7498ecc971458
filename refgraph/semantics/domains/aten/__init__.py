"""`aten`: PyTorch's operators, as `torch.export` leaves them. See `spec/pytorch.md`.

Takes:
    x: The input.
    other: The second operand.
    dim: The axis to work along.
    keepdim: If set, each reduced axis stays, with size 1.
    device: Where the result lives. It changes no value.
    memory_format: How the result lies in memory. It changes no value.
    numbers: The arguments that only a run knows, if there are any.
    symbolic: For each of `numbers`, the argument that it stands for, such as `size[0]`.
Gives:
    x.shape
"""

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
