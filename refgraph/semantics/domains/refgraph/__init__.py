"""`refgraph`: what ONNX lacks for state and devices."""

from refgraph.ir.graphs import OWN_DOMAIN, OWN_VERSION
from refgraph.semantics.domain import Domain
from refgraph.semantics.domains.refgraph import effects

DOMAIN = Domain(OWN_DOMAIN, {OWN_VERSION: 7}, (effects.family,))
