"""The standard domain, `ai.onnx`. A family is in it once it is listed here."""

from refgraph.ir.graphs import ONNX_DOMAIN
from refgraph.semantics.domain import Domain
from refgraph.semantics.domains.onnx.elementwise import (
    activations,
    arithmetic,
    bits,
    clip_and_round,
    logic,
    powers,
    random,
    rectifiers,
    trigonometry,
)
from refgraph.semantics.domains.onnx.encodings import (
    casts,
    packing,
    quantisation,
    quantised_matrices,
)
from refgraph.semantics.domains.onnx.flow import control, optionals, scans, sequences
from refgraph.semantics.domains.onnx.layers import (
    attention,
    channels,
    linear_attention,
    losses,
    norms,
    recurrent,
)
from refgraph.semantics.domains.onnx.spatial import (
    boxes,
    convolution,
    convolution_variants,
    fourier,
    global_pooling,
    grids,
    pooling,
    quantised_convolution,
    resize,
    spectral_weights,
    unpooling,
)
from refgraph.semantics.domains.onnx.structure import (
    blocks,
    caches,
    constants,
    fills,
    indexing,
    layout,
    padding,
    reshape,
    scatter,
    search,
    slices,
)
from refgraph.semantics.domains.onnx.sums import (
    einsum,
    extremes,
    matrices,
    prefixes,
    reductions,
    softmax,
)
from refgraph.semantics.domains.onnx.text import images, strings

_MODULES = (
    *(arithmetic, powers, trigonometry, clip_and_round, logic, bits),
    *(rectifiers, activations, random),
    *(constants, fills, reshape, layout, blocks, slices, padding, indexing),
    *(scatter, caches, search),
    *(reductions, extremes, softmax, prefixes, matrices, einsum),
    *(norms, channels, losses, recurrent, attention, linear_attention),
    *(convolution, convolution_variants, quantised_convolution, pooling, global_pooling, unpooling),
    *(resize, grids, boxes, fourier, spectral_weights),
    *(casts, quantisation, quantised_matrices, packing),
    *(control, scans, sequences, optionals),
    *(strings, images),
)

_OPSETS = {opset: opset for opset in range(7, 30)}
DOMAIN = Domain(ONNX_DOMAIN, _OPSETS, [module.family for module in _MODULES])
