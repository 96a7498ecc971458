"""`com.microsoft`: the operators that onnxruntime adds to the standard ones."""

from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.semantics.domain import Domain
from refgraph.semantics.domains.microsoft import fused

DOMAIN = Domain(MICROSOFT_DOMAIN, {1: 7}, (fused.family,))
