"""ONNX's preview domains, whose operators are not yet part of the standard one."""

from refgraph.semantics.domain import Domain
from refgraph.semantics.domains.onnx_preview import flex_attention, optimiser_steps

DOMAIN = Domain("ai.onnx.preview", {1: 13}, (flex_attention.family,))
TRAINING = Domain("ai.onnx.preview.training", {1: 12}, (optimiser_steps.family,))
