"""onnxruntime's rotary position embeddings."""

from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.microsoft import draw
from refgraph.semantics.domains.onnx.layers import heads
from refgraph.semantics.domains.onnx.layers.heads import PACKED, SHAPES
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("onnxruntime's rotations", MICROSOFT_DOMAIN)

KNOWN_POSITION = Rule("Each position is at least 0, and below the length of `cos` and `sin`.")
PLAIN_ROTATION = Rule("`scale` is 1 and `is_packed_batching` is 0.")
WHOLE_SAMPLES = Rule("`is_packed_batching` is 0.")
SECTIONS = Rule(
    "`mrope_layout` is 0 or 1. `mrope_section` is three counts that are not negative, and add up to"
    " the number of pairs."
)

_REALS = typesets.of("float16 bfloat16 float32")


def _rotated_shape(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int,
    is_packed_batching: int,
    num_heads: int,
    rotary_embedding_dim: int,
    scale: float,
) -> Shape:
    found = f"they are {scale} and {is_packed_batching}"
    PLAIN_ROTATION.require(scale == 1 and not is_packed_batching, found)
    rows, pairs = shapes.fitted(SHAPES, "sin", sin, shapes.with_rank(SHAPES, cos, 2))
    if x.shape is None:
        return None
    SHAPES.require(x.rank in (3, 4) and pairs != 0, f"`x` is {x}, and `cos` is {cos}")
    batch, steps, size = x.shape[0], x.shape[-2], x.shape[-1]
    if x.rank == 3 and (num_heads or rotary_embedding_dim):
        size = heads.unpacked_shape("x", x, num_heads)[3]
    elif x.rank == 3:
        PACKED.require(not dims.differ(size % (2 * pairs), 0), f"`x` is {x}, and `cos` is {cos}")
        size = 2 * pairs
    turned = rotary_embedding_dim or size
    fits = not (dims.differ(turned, 2 * pairs) or dims.less(size, turned))
    SHAPES.require(fits, f"{turned} of {size} elements turn, and `cos` is {cos}")
    if position_ids.rank in (0, 1):
        SHAPES.require(not dims.differ(position_ids.size, 1), f"`position_ids` is {position_ids}")
        rows -= steps - 1
    elif position_ids.rank:
        shapes.fitted(SHAPES, "position_ids", position_ids, (batch, steps))
    shapes.check_range(KNOWN_POSITION, position_ids.data, rows - 1)
    return x.shape


@family.composite(
    "RotaryEmbedding",
    (1,),
    "T, int64, T, T -> T",
    types={"T": _REALS},
    rules=(SHAPES, PACKED, KNOWN_POSITION, PLAIN_ROTATION),
    infer=_rotated_shape,
    namesake=True,
)
def rotary_embedding(
    op: Ops,
    x: Term,
    position_ids: Term,
    cos: Term,
    sin: Term,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Any:
    """The standard RotaryEmbedding, with its inputs in another order.

    Takes:
        position_ids: The position of each token, as [batch, steps]. Or a single number: the
            position of every sample's first step, from which the others count up.
        cos, sin [positions, pairs]: The cosine and the sine of each pair's angle at each position.
        is_packed_batching: It has to be 0.
        num_heads: The number of heads in a packed `x`. It may be 0 if whole heads are rotated,
            since `cos` then shows their size.
        scale: It has to be 1.
        ...: As for RotaryEmbedding.

    >>> run('''<ir_version: 10, opset_import: ["com.microsoft" : 1]>
    ... g (float[1, 1, 2] x, int64[1] at, float[2, 1] cos, float[2, 1] sin) => (y) {
    ...   y = com.microsoft.RotaryEmbedding(x, at, cos, sin) }''',
    ... x=[[[1, 2]]], at=[1], cos=[[1], [0]], sin=[[0], [1]])
    [float32[1, 1, 2] [[[-2.0, 1.0]]]]
    """
    if position_ids.rank < 2:
        position_ids = op.Unsqueeze(position_ids + op.Range(0, x.shape[-2], 1), [0])
    return op.RotaryEmbedding(
        *(x, cos, sin, position_ids),
        interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // (2 * cos.shape[1]),
        rotary_embedding_dim=rotary_embedding_dim,
    )


def _multimodal_shape(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_layout: int,
    mrope_section: Ints,
    **attributes: Any,
) -> Shape:
    WHOLE_SAMPLES.require(not attributes["is_packed_batching"], "it is set")
    streams = shapes.fitted(SHAPES, "position_ids", position_ids, (3, *shapes.unknown(2)))
    shape = _rotated_shape(
        x, Tensor(dtypes.INT64, streams[1:]), cos, sin, **attributes | {"scale": 1}
    )
    rows, pairs = shapes.with_rank(SHAPES, cos, 2)
    shapes.check_range(KNOWN_POSITION, position_ids.data, rows - 1)
    counts = len(mrope_section) == 3 and min(mrope_section) >= 0
    holds = mrope_layout in (0, 1) and counts and not dims.differ(sum(mrope_section), pairs)
    SECTIONS.require(holds, f"they are {mrope_layout} and {list(mrope_section)}, for {pairs} pairs")
    return shape


@family.composite(
    "MRotaryEmbedding",
    (1,),
    "T, int64, T, T -> T",
    types={"T": _REALS},
    rules=(SHAPES, PACKED, KNOWN_POSITION, WHOLE_SAMPLES, SECTIONS),
    infer=_multimodal_shape,
)
def multimodal_rotary_embedding(
    op: Ops,
    x: Term,
    position_ids: Term,
    cos: Term,
    sin: Term,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    mrope_section: Ints,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Any:
    """com.microsoft.RotaryEmbedding for tokens that have three positions: a time, a height and a
    width. Each pair of elements turns by one of the three.

    Takes:
        position_ids [3, batch, steps]: The three positions of each token.
        mrope_layout: With 0, the first t pairs take the time, the next h the height, and the last w
            the width. With 1, the first h of the pairs 1, 4, 7 and so on take the height, the first
            w of the pairs 2, 5, 8 and so on take the width, and the rest take the time.
        mrope_section: The counts (t, h, w).
        scale: The factor for `cos` and `sin`.
        ...: As for com.microsoft.RotaryEmbedding.

    >>> x, at = [[[[1.0, 2.0, 3.0, 4.0]]]], [[[0]], [[1]], [[0]]]
    >>> cos, sin = [[1.0, 1.0], [0.0, 0.0]], [[0.0, 0.0], [1.0, 1.0]]
    >>> op.MRotaryEmbedding(x, at, cos, sin, mrope_section=[1, 1, 0])
    float32[1, 1, 1, 4] [[[[1.0, -4.0, 3.0, 2.0]]]]
    """
    pair = np.arange(sum(mrope_section))
    stream = np.repeat(np.arange(3), mrope_section)
    if mrope_layout:
        stream = np.where(pair // 3 < np.take(mrope_section, pair % 3), pair % 3, 0)
    positions = op.Transpose(op.Gather(position_ids, stream), perm=[1, 2, 0])
    places = positions * len(pair) + pair
    return op.RotaryEmbedding(
        x,
        *(op.Gather(op.Reshape(table, [-1]), places) * scale for table in (cos, sin)),
        interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // (2 * len(pair)),
        rotary_embedding_dim=rotary_embedding_dim,
    )


@family.recipe("RotaryEmbedding", "MRotaryEmbedding")
def _heads_and_positions(s: Any) -> None:
    batch, count, steps, half = (s.integer(1, 3) for _ in range(4))
    shape = s.choice([(batch, count, steps, 2 * half), (batch, steps, count * 2 * half)])
    x, pairs = s.shaped(*shape), s.integer(1, half)
    cos, sin = (draw.reals(s, x.dtype, steps + 2, pairs) for _ in range(2))
    part: dict[str, Any] = {}
    if pairs < half:
        part = {"num_heads": count, "rotary_embedding_dim": 2 * pairs}
    if s.has("mrope_section"):
        time = s.integer(0, pairs)
        height = s.integer(0, pairs - time)
        part |= {"mrope_section": [time, height, pairs - time - height], "num_heads": count}
    layout = (3, batch, steps) if s.has("mrope_section") else s.choice([(batch, steps), (1,)])
    s.emit(x, s.within(dtypes.INT64, layout, 0, 2), cos, sin, mrope_layout=s.integer(0, 1), **part)
