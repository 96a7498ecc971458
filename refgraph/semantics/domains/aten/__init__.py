"""`aten`: PyTorch's operators, as `torch.export` leaves them. See `spec/pytorch.md`."""

from refgraph.ir.graphs import ATEN_DOMAIN
from refgraph.semantics.domain import Domain
from refgraph.semantics.domains.aten import arithmetic, sizes, views

_MODULES = (arithmetic, views, sizes)

DOMAIN = Domain(ATEN_DOMAIN, {1: 7}, tuple(module.family for module in _MODULES))
