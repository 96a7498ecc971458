"""Attention without a Softmax, which is a recurrence over one matrix for each head."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import FLOAT32
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import costs, shapes, typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.layers import heads
from refgraph.semantics.domains.onnx.layers.heads import PACKED, SHAPES, SHARED_HEADS
from refgraph.semantics.domains.onnx.sums.matrices import transposed
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Linear attention")

UPDATE_RULE = Rule(
    "`update_rule` is linear, gated, delta or gated_delta. `decay` is given just if it is gated,"
    " and `beta` just if it is a delta rule."
)
VALUE_HEADS = Rule("`v_num_heads` is 0, or it is positive and the other two counts are equal.")

_GIVEN = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}
_FLOATS = typesets.of("float16 bfloat16 float32")


def _check_gate(name: str, gate: Tensor | None, batch: Dim, steps: Dim, *widths: Dim) -> None:
    width = shapes.fitted(SHAPES, name, gate, (batch, steps, UNKNOWN))[2]
    if all(dims.differ(width, allowed) for allowed in widths):
        SHAPES.fail(f"`{name}` is {gate}; its last size must be {widths[0]} or {widths[1]}")


def _types(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int,
    update_rule: str,
    results: int,
    **_: Any,
) -> list[Shape | Tensor]:
    found = f"it is {update_rule!r}, with `decay` {decay or 'omitted'}, `beta` {beta or 'omitted'}"
    UPDATE_RULE.require(_GIVEN.get(update_rule) == (bool(decay), bool(beta)), found)
    allowed = v_num_heads == 0 or (v_num_heads > 0 and q_num_heads == kv_num_heads)
    VALUE_HEADS.require(allowed, f"it is {v_num_heads}, for {q_num_heads} and {kv_num_heads}")
    v_heads, out_heads = v_num_heads or kv_num_heads, v_num_heads or q_num_heads
    heads.check_shared(kv_num_heads, out_heads)

    query = Tensor(query.dtype, shapes.with_rank(SHAPES, query, 3))
    batch, _heads, steps, size = heads.unpacked_shape("query", query, q_num_heads)
    shapes.fitted(SHAPES, "key", key, (batch, steps, kv_num_heads * size))
    shapes.fitted(SHAPES, "value", value, (batch, steps, UNKNOWN))
    v_size = heads.unpacked_shape("value", value, v_heads)[3]
    SHAPES.require(0 not in (size, v_size), f"the heads have the sizes {size} and {v_size}")
    state = shapes.fitted(SHAPES, "past_state", past_state, (batch, v_heads, size, v_size))
    _check_gate("decay", decay, batch, steps, v_heads, v_heads * size)
    _check_gate("beta", beta, batch, steps, v_heads, 1)
    dtype = (past_state or query).dtype
    states = Tensor(dtype, (batch, steps, *state[1:]))
    types: list[Shape | Tensor] = [(batch, steps, out_heads * v_size), Tensor(dtype, state)]
    return [*types, states] if results > 2 else types


def _joined(op: Ops, parts: Sequence[Term], shape: Sequence[int], axis: int) -> Any:
    """The parts along `axis`, where there may be none; `shape` is the result's."""
    return op.Concat(*parts, axis=axis) if parts else op.constant(np.zeros(shape), FLOAT32)


@family.composite(
    "LinearAttention",
    (27, 29),
    "T, T, T, S, T, T -> T, S, S?",
    types={"T": _FLOATS, "S": _FLOATS},
    added={"v_num_heads": 29, "output2": 29},
    rules=(SHAPES, PACKED, SHARED_HEADS, VALUE_HEADS, UPDATE_RULE),
    infer=_types,
    iterations=lambda query, *_, **__: query.array.shape[1],
    cost=costs.unknown,
)
def linear_attention(
    op: Ops,
    query: Term,
    key: Term,
    value: Term,
    past_state: Term | None = None,
    decay: Term | None = None,
    beta: Term | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    results: int,
) -> list[Term]:
    """Each value head keeps a matrix S, which starts as `past_state` or as zeros. For each token,
    with its query q, key k and value v as rows, and as accurately as in float32:

        S = exp(decay) · S            if `update_rule` is gated or gated_delta
        v = beta · (v - k S)          if it is delta or gated_delta
        S = S + kᵀ v
        output = scale · q S          where a `scale` of 0 stands for 1 / √(the length of k)

    The heads of the inputs are packed along the last axis. Where one input has fewer heads than
    another, adjacent heads of the other share each of them. The states have the dtype of
    `past_state`, or else of `query`.

    Takes:
        query [batch, steps, q_width]: The queries.
        key [batch, steps, k_width]: The keys.
        value [batch, steps, v_width]: The values.
        past_state [batch, heads, k_size, v_size]: The first S of each value head.
        decay: For each token, the logarithm of the share of S that is kept. It has an entry for
            each value head, or for each row of each S.
        beta: For each token, the rate of the update. It has an entry for each value head, or one.
        q_num_heads: The number of heads in `query`.
        kv_num_heads: The number of heads in `key`.
        v_num_heads: The number of heads in `value`. 0 stands for `kv_num_heads`.
        update_rule: linear, gated, delta or gated_delta.
        scale: The factor for the output.
        chunk_size: A hint to kernels, which changes nothing.
    Gives:
        [batch, steps, (v_num_heads or q_num_heads) * v_size]: The output for each token.
        [batch, heads, k_size, v_size]: The last S.
        [batch, steps, heads, k_size, v_size]: S after each token.
    Where:
        heads = v_num_heads or kv_num_heads
        k_size, v_size = k_width // kv_num_heads, v_width // heads

    >>> op.LinearAttention([[[1.0], [10.0]]], [[[2.0], [3.0]]], [[[1.0], [2.0]]], q_num_heads=1,
    ...                    kv_num_heads=1, update_rule="linear", results=2)
    [float32[1, 2, 1] [[[2.0], [80.0]]], float32[1, 1, 1, 1] [[[[8.0]]]]]
    """

    def widened(x: Term, given: int, wanted: int) -> Any:
        return heads.shared(op, heads.unpacked(op, x.computed_as(FLOAT32), given), wanted)

    def at(x: Term, time: int) -> Any:
        return op.Gather(x, [time], axis=2)

    v_heads, out_heads = v_num_heads or kv_num_heads, v_num_heads or q_num_heads
    q = widened(query, q_num_heads, out_heads)
    k, v = widened(key, kv_num_heads, v_heads), widened(value, v_heads, v_heads)
    kept = decay and op.Exp(widened(decay, v_heads, v_heads))
    rate = beta and widened(beta, beta.shape[2], v_heads)
    batch, _, steps, size = q.shape
    shape = (batch, v_heads, size, v.shape[3])
    state = (past_state or op.constant(np.zeros(shape), FLOAT32)).computed_as(FLOAT32)
    outputs, states = [], []
    for time in range(steps):
        k_row, v_row = at(k, time), at(v, time)
        if kept:
            state = transposed(op, at(kept, time)) * state
        if rate:
            v_row = at(rate, time) * (v_row - k_row @ state)
        state = state + transposed(op, k_row) * v_row
        outputs.append(at(q, time) @ heads.shared(op, state, out_heads))
        if results > 2:
            states.append(op.Unsqueeze(state, [1]))
    y = _joined(op, outputs, (batch, out_heads, 0, shape[3]), axis=2)
    y = heads.packed(op, y * (scale or heads.default_scale(size))).computed_as(query.dtype)
    history = [_joined(op, states, (batch, 0, *shape[1:]), axis=1)] if results > 2 else []
    return [y, *(x.computed_as((past_state or query).dtype) for x in (state, *history))]
