"""The standard domain, `ai.onnx`. A family is in it once its module is listed here."""

from importlib import import_module

from refgraph.ir.graphs import ONNX_DOMAIN
from refgraph.semantics.domain import Domain

_MODULES = {
    "elementwise": """arithmetic powers trigonometry clip_and_round logic bits rectifiers
        activations random""",
    "structure": """constants fills reshape layout blocks slices padding indexing scatter caches
        search""",
    "sums": "reductions extremes softmax prefixes matrices einsum",
    "layers": "norms channels losses recurrent attention linear_attention",
    "spatial": """convolution convolution_variants quantised_convolution pooling global_pooling
        unpooling resize grids boxes fourier spectral_weights""",
    "encodings": "casts quantisation quantised_matrices packing",
    "flow": "control scans sequences optionals",
    "text": "strings images",
}
"""By package, in the order of the specification's chapters."""

_FAMILIES = tuple(
    import_module(f"{__name__}.{package}.{module}").family
    for package, modules in _MODULES.items()
    for module in modules.split()
)
_OPSETS = {opset: opset for opset in range(7, 30)}

DOMAIN = Domain(ONNX_DOMAIN, _OPSETS, _FAMILIES)
