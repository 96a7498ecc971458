"""Attention with regions that change its scores and its probabilities."""

from typing import Any

from refgraph.ir import dtypes
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.dtypes import DType
from refgraph.ir.graphs import Node, Port, Region
from refgraph.ir.values import Shape, Tensor, Value, shapes_differ, type_of
from refgraph.semantics import costs, shapes, typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.flow.regions import check_region
from refgraph.semantics.domains.onnx.layers import heads
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Body

family = Family("Flexible attention", "ai.onnx.preview")

PRECISION = Rule("`softmax_precision` is a float type of 16 bits or more.")
MODIFIER = Rule("A region gives a tensor of the dtype and the shape that it takes.")


def _precision(dtype: DType, given: DType | None) -> DType:
    usual = dtypes.FLOAT64 if dtype == dtypes.FLOAT64 else dtypes.FLOAT32
    return usual if given is None else given


def _checked(taken: Tensor, given: Value) -> Tensor:
    fits = isinstance(given, Tensor) and given.dtype == taken.dtype
    if not isinstance(given, Tensor) or not fits or shapes_differ(given.shape, taken.shape):
        MODIFIER.fail(f"it gives {given} for {taken}")
    return given


def _attended(
    q: Tensor, k: Tensor, v: Tensor, *, softmax_precision: DType | None, **given: Any
) -> Shape:
    batch, many, steps, size = shapes.with_rank(heads.SHAPES, q, 4)
    batch, few, keys, _ = shapes.fitted(heads.SHAPES, "k", k, (batch, UNKNOWN, UNKNOWN, size))
    batch, few, keys, width = shapes.fitted(heads.SHAPES, "v", v, (batch, few, keys, UNKNOWN))
    heads.check_shared(few, many)
    scores = Tensor(_precision(q.dtype, softmax_precision), (batch, many, steps, keys))
    PRECISION.require(scores.dtype in typesets.FLOATS, f"it is {dtypes.name_of(scores.dtype)}")
    for body in filter(None, (given["score_mod"], given["prob_mod"])):
        check_region(body, 1, 1)
        _checked(scores, body.types(scores)[0])
    return batch, many, steps, width


@family.composite(
    "FlexAttention",
    (1,),
    "T, T, T -> T",
    types={"T": typesets.FLOATS},
    rules=(heads.SHAPES, heads.SHARED_HEADS, PRECISION, MODIFIER),
    infer=_attended,
    cost=costs.attention,
)
def flex_attention(
    op: Ops,
    q: Term,
    k: Term,
    v: Term,
    *,
    scale: float | None = None,
    score_mod: Body | None = None,
    prob_mod: Body | None = None,
    softmax_precision: DType | None = None,
) -> Any:
    """`prob_mod(Softmax(score_mod(scale · q kᵀ))) v`. If there are fewer key heads than query
    heads, adjacent query heads share one.

    Each of the two graphs runs once, on a tensor of the shape [batch, heads, queries, keys]. A
    graph that is omitted changes nothing.

    Takes:
        q [batch, heads, queries, size]: The queries.
        k [batch, kv_heads, keys, size]: The keys.
        v [batch, kv_heads, keys, v_size]: The values.
        scale: The factor for the scores. By default it is 1 / √size.
        score_mod: A graph that changes the scores. It masks one by making it -inf.
        prob_mod: A graph that changes the weights.
        softmax_precision: The dtype of the scores and the weights. By default it is float32, or
            float64 for inputs of that dtype.
    Gives:
        [batch, heads, queries, v_size]

    >>> op.FlexAttention([[[[1.0]]]], [[[[0.0], [np.log(3.0)]]]], [[[[4.0], [8.0]]]])
    float32[1, 1, 1, 1] [[[[7.0]]]]
    """

    def modified(x: Term, body: Body | None) -> Term:
        return Term(_checked(type_of(x.value), body(x.value)[0]), op) if body else x

    k, v = (heads.shared(op, x, q.shape[1]) for x in (k, v))
    scale = heads.default_scale(q.shape[3]) if scale is None else scale
    scores = (q @ op.Transpose(k, perm=[0, 1, 3, 2])) * scale
    scores = modified(scores.computed_as(_precision(q.dtype, softmax_precision)), score_mod)
    return modified(op.Softmax(scores), prob_mod).computed_as(q.dtype) @ v


@family.recipe("FlexAttention")
def _heads(s: Any) -> None:
    batch, few, steps, keys, size, width = (s.integer(1, 3) for _ in range(6))
    q = s.shaped(batch, few * s.integer(1, 2), steps, size)
    k, v = (s.operand(q.dtype, (batch, few, keys, last)) for last in (size, width))
    regions = {}
    for name, operator in (("score_mod", "Tanh"), ("prob_mod", "Neg")):
        if s.chance(0.5):
            taken, given = (f"{name}{next(s.scope.draft.numbers)}" for _ in range(2))
            typed = Tensor(_precision(q.dtype, None), shapes.unknown(4))
            node = Node(operator, (taken,), (given,), opset=s.opset)
            regions[name] = Region(name, (Port(taken, typed),), (node,), (Port(given, typed),))
    s.emit(q, k, v, scale=s.maybe(s.choice([0.5, 1.0])), **regions)
