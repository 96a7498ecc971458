"""onnxruntime's normalisations of a sum: of a residual connection, or of BERT's embeddings.

Takes:
    x: The output of a layer.
    skip: The residual connection, which is added to `x`.
    gamma: The factor for each element along the last axis.
    beta: What is added to each element along the last axis, after normalising.
    bias: What is added to each element along the last axis, before normalising.
    epsilon: What is added under the root, to keep the divisor from 0.
Where:
    total = broadcast(x.shape, skip.shape)
"""

from typing import Any

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.microsoft import draw
from refgraph.semantics.domains.microsoft.qlinear import dequantised
from refgraph.semantics.domains.microsoft.unofficial_norms import root_mean_square_norm
from refgraph.semantics.domains.onnx.layers.heads import SHAPES
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("onnxruntime's normalisations", MICROSOFT_DOMAIN)

SEGMENTS = Rule("The inputs that concern segments are given together or not at all.")
KNOWN_ROW = Rule("Each id, and each position, is at least 0 and below the length of its table.")

MASK_WITH_GAPS = Unspecified(
    "Canonically the second output counts the ones in `mask`, as onnxruntime's kernel does. It may"
    " also be the position of the first zero, as its documentation says.",
    answers=("the number of ones", "the position of the first zero"),
)
SUM_WITHOUT_SEGMENTS = Unspecified(
    "Canonically the third output includes the segment's row, as in onnxruntime's kernel. It may"
    " also leave that out, as its documentation says.",
    answers=("with the segment's row", "without it"),
)

_SKIP_OUTPUTS = "T, float32?, float32?, T?"


@family.composite(
    "SkipLayerNormalization",
    (1,),
    f"T, T, T, T, T -> {_SKIP_OUTPUTS}",
    types={"T": typesets.of("float16 bfloat16 float32")},
)
def skip_layer_normalization(
    op: Ops,
    x: Term,
    skip: Term,
    gamma: Term,
    beta: Term | None = None,
    bias: Term | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Term]:
    """The LayerNormalization of `x + skip + bias` over the last axis.

    Gives:
        total
        [*total[:-1], 1]: The mean.
        [*total[:-1], 1]: 1 / √(variance + `epsilon`).
        total: The sum, before it is normalised.

    >>> op.SkipLayerNormalization([[1.0, 2.0]], [[0.0, 3.0]], [1.0, 10.0])[0]
    float32[1, 2] [[-1.0, 10.0]]
    """
    total = x + skip if bias is None else x + skip + bias
    stash = dtypes.FLOAT32
    return [*op.LayerNormalization(total, gamma, beta, epsilon=epsilon, stash_type=stash), total]


@family.composite(
    "SkipSimplifiedLayerNormalization",
    (1,),
    f"T, T, T, T -> {_SKIP_OUTPUTS}",
    types={"T": typesets.of("float16 bfloat16 float32")},
)
def skip_simplified_layer_normalization(
    op: Ops, x: Term, skip: Term, gamma: Term, bias: Term | None = None, *, epsilon: float = 1e-12
) -> list[Term]:
    """The RMSNormalization of `x + skip + bias` over the last axis.

    Gives:
        total
        [*total[:-1], 1]: Zeros, since no mean is taken off.
        [*total[:-1], 1]: 1 / √(mean square + `epsilon`).
        total: The sum, before it is normalised.

    >>> op.SkipSimplifiedLayerNormalization([[1.0, 3.0]], [[0.0, 4.0]], [1.0, 10.0])[0]
    float32[1, 2] [[0.2, 14.0]]
    """
    total = x + skip if bias is None else x + skip + bias
    y, inverse = root_mean_square_norm(op, total, gamma, -1, epsilon, dtypes.FLOAT32)
    return [y, op.Expand(op.constant(0, dtypes.FLOAT32), op.Shape(inverse)), inverse, total]


def _embedded_shapes(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    **_: Any,
) -> list[Shape]:
    SEGMENTS.require(bool(segment_ids) == bool(segments), "only the ids or the table is given")
    batch, steps = shapes.with_rank(SHAPES, ids, 2)
    width = shapes.with_rank(SHAPES, words, 2)[1]
    for name, x in (("segment_ids", segment_ids), ("mask", mask)):
        shapes.fitted(SHAPES, name, x, (batch, steps))
    for name, x in (("gamma", gamma), ("beta", beta)):
        shapes.fitted(SHAPES, name, x, (width,))
    samples = shapes.fitted(SHAPES, "position_ids", position_ids, (UNKNOWN, steps))[0]
    fits = not (dims.differ(samples, 1) and dims.differ(samples, batch))
    SHAPES.require(fits, f"`position_ids` is {position_ids}, for a batch of {batch}")
    for name, table, rows in (
        ("words", words, ids),
        ("positions", positions, position_ids),
        ("segments", segments, segment_ids),
    ):
        length = shapes.fitted(SHAPES, name, table, (UNKNOWN, width))[0]
        shapes.check_range(KNOWN_ROW, rows.data if rows else None, length - 1)
        if table and not rows:
            KNOWN_ROW.require(not dims.less(length, steps), f"{steps} steps have {length} rows")
    return [(batch, steps, width), (batch,), (batch, steps, width)]


def _lengths(op: Ops, ids: Term, mask: Term | None) -> Any:
    if mask is None:
        return op.Expand(op.constant(0, dtypes.INT32), ids.shape[:1])
    if op.choose.either(MASK_WITH_GAPS, False, True):
        counted = op.Equal(op.CumSum(op.Cast(op.Equal(mask, 0), to=dtypes.INT32), 1), 0)
    else:
        counted = op.Equal(mask, 1)
    return op.ReduceSum(op.Cast(counted, to=dtypes.INT32), [1], keepdims=0)


@family.composite(
    "EmbedLayerNormalization",
    (1,),
    "int32, int32?, T, T, T?, T, T, int32, int32 -> T, int32?, T?",
    types={"T": typesets.of("float16 float32")},
    rules=(SHAPES, SEGMENTS, KNOWN_ROW),
    open=(MASK_WITH_GAPS, SUM_WITHOUT_SEGMENTS),
    infer=_embedded_shapes,
)
def embed_layer_normalization(
    op: Ops,
    ids: Term,
    segment_ids: Term | None,
    words: Term,
    positions: Term,
    segments: Term | None,
    gamma: Term,
    beta: Term,
    mask: Term | None = None,
    position_ids: Term | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int | None = None,
    results: int,
) -> list[Term]:
    """The first layer of BERT. For each token it adds up a row of each of three tables, and takes
    the LayerNormalization of that sum.

    Takes:
        ids [batch, steps]: Each token's row of `words`.
        segment_ids [batch, steps]: Each token's row of `segments`.
        words [vocabulary, width]: The table of words.
        positions [longest, width]: The table of positions.
        segments [kinds, width]: The table of segments.
        mask [batch, steps]: 1 for a token and 0 for padding. It affects only the second result.
        position_ids: Each token's row of `positions`, as [batch or 1, steps]. By default the
            positions count from 0.
        mask_index_type: A note to tools on whether the second result is used. It changes nothing.
    Gives:
        [batch, steps, width]
        [batch]: The number of tokens in each sample, or 0 if there is no mask.
        [batch, steps, width]: The sum, before it is normalised.

    >>> ids, words = array([[1]], int32), [[0.0, 0.0], [1.0, 5.0]]
    >>> tables = words, [[0.0, 2.0]], None
    >>> op.EmbedLayerNormalization(ids, None, *tables, [1.0, 2.0], [0.0, 0.0], ids)
    [float32[1, 1, 2] [[[-1.0, 2.0]]], int32[1] [1], float32[1, 1, 2] [[[1.0, 7.0]]]]
    """
    places = position_ids or op.Range(0, ids.shape[1], 1)
    total = shown = op.Gather(words, ids) + op.Gather(positions, places)
    if segments:
        total = total + op.Gather(segments, segment_ids)
        if results < 3 or op.choose.either(SUM_WITHOUT_SEGMENTS, True, False):
            shown = total
    y = op.LayerNormalization(total, gamma, beta, epsilon=epsilon)[0]
    return [y, _lengths(op, ids, mask), shown]


def _quantised_shapes(*operands: Any, **_: Any) -> list[Shape]:
    together = {bool(operands[position]) for position in (1, 4, 10, 15)}
    SEGMENTS.require(len(together) == 1, "some of the ids, table, scale and zero point are missing")
    return _embedded_shapes(*operands[:8])[:2]


@family.composite(
    "QEmbedLayerNormalization",
    (1,),
    "int32, int32?, Q, Q, Q?, Q, Q, int32?, float32, float32, float32?, float32, float32,"
    " Q, Q, Q?, Q, Q -> float32, int32",
    types={"Q": typesets.BYTES},
    rules=(SHAPES, SEGMENTS, KNOWN_ROW),
    open=(MASK_WITH_GAPS,),
    infer=_quantised_shapes,
)
def quantised_embed_layer_normalization(
    op: Ops,
    ids: Term,
    segment_ids: Term | None,
    words: Term,
    positions: Term,
    segments: Term | None,
    gamma: Term,
    beta: Term,
    mask: Term | None,
    words_scale: Term,
    positions_scale: Term,
    segments_scale: Term | None,
    gamma_scale: Term,
    beta_scale: Term,
    words_zero_point: Term,
    positions_zero_point: Term,
    segments_zero_point: Term | None,
    gamma_zero_point: Term,
    beta_zero_point: Term,
    *,
    epsilon: float = 1e-12,
) -> list[Term]:
    """EmbedLayerNormalization with quantised tables, `gamma` and `beta`. The positions count from
    0.

    Takes:
        words_scale, positions_scale, segments_scale, gamma_scale, beta_scale: The size of a step of
            the input of that name, a single value.
        words_zero_point, positions_zero_point, segments_zero_point, gamma_zero_point,
            beta_zero_point: The code for zero in the input of that name, a single value.
        ...: As for EmbedLayerNormalization.

    >>> ids, table, zero = array([[0]], int32), array([[1, 5]], uint8), array(0, uint8)
    >>> codes = table, table, None, table[0], table[0]
    >>> scales, zero_points = (1.0, 1.0, None, 1.0, 2.0), (zero, zero, None, zero, zero)
    >>> op.QEmbedLayerNormalization(ids, None, *codes, None, *scales, *zero_points)[0]
    float32[1, 1, 2] [[[1.0, 15.0]]]
    """
    places = op.Range(0, ids.shape[1], 1)
    total = dequantised(op, op.Gather(words, ids), words_scale, words_zero_point)
    total += dequantised(op, op.Gather(positions, places), positions_scale, positions_zero_point)
    if segments and segments_scale:
        rows = op.Gather(segments, segment_ids)
        total += dequantised(op, rows, segments_scale, segments_zero_point)
    gamma = dequantised(op, gamma, gamma_scale, gamma_zero_point)
    beta = dequantised(op, beta, beta_scale, beta_zero_point)
    return [op.LayerNormalization(total, gamma, beta, epsilon=epsilon)[0], _lengths(op, ids, mask)]


@family.recipe("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _residual(s: Any) -> None:
    x = s.shaped(*s.shape((2, 1, 2)), s.size() + 1)
    skip = s.operand(x.dtype, x.shape[-2:] if s.chance(0.2) else x.shape)
    vectors = [s.optional(x, x.shape[-1]) for _ in s.signature.inputs[3:]]
    s.emit(x, skip, s.weight(x, x.shape[-1]), *vectors, results=s.choice([1, 4]))


@family.recipe("EmbedLayerNormalization", "QEmbedLayerNormalization")
def _tokens_and_tables(s: Any) -> None:
    batch, steps, width, dtype = s.integer(1, 2), s.integer(1, 3), s.size() + 1, s.dtype(2)
    quantised, segmented = dtype in typesets.BYTES, s.chance(0.7)
    sizes = [(4, width), (3, width), (2, width) if segmented else None, (width,), (width,)]
    learnt = [x and (draw.codes if quantised else draw.reals)(s, dtype, *x) for x in sizes]

    def up_to(most: int) -> Any:
        return s.within(dtypes.INT32, (batch, steps), 0, most)

    given = [
        up_to(3),
        up_to(1) if segmented else None,
        *learnt,
        up_to(1) if s.chance(0.7) else None,
    ]
    if quantised:
        given += [x and draw.scales(s) for x in sizes]
        s.emit(*given, *(x and draw.codes(s, dtype) for x in sizes), results=2)
    else:
        s.emit(*given, up_to(2) if s.chance(0.3) else None, results=s.integer(2, 3))
