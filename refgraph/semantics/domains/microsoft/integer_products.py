"""onnxruntime's exact products of 8-bit codes, scaled to real numbers.

Takes:
    a: The codes of the left matrices.
    b: The codes of the right matrices.
    a_scale: The size of a step of `a`.
    b_scale: The size of a step of `b`: a single value, or one for each column.
    a_zero_point: The code for zero in `a`, a single value.
    b_zero_point: The code for zero in `b`: a single value, or one for each column.
    bias: What is added to each column of the result.
Gives:
    matmul(a.shape, b.shape)
"""

from typing import Any

from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import DType
from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.ir.values import Shape, Tensor, shapes_differ
from refgraph.semantics import costs, shapes, typesets
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.microsoft import draw
from refgraph.semantics.domains.microsoft.qlinear import single
from refgraph.semantics.domains.onnx.layers import recurrent
from refgraph.semantics.domains.onnx.layers.heads import SHAPES
from refgraph.semantics.domains.onnx.sums.matrices import transposed
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Floats, Strings

family = Family("onnxruntime's integer products", MICROSOFT_DOMAIN)

QUANTISED_RESULT = Rule("`y_scale` and `y_zero_point` are given together or not at all.")

SPLIT_BATCH = Unspecified(
    "Canonically the hidden state of the whole batch is quantised at once. The batch may also be"
    " shared out evenly among threads, each of which quantises its own samples, as in onnxruntime."
)

_TYPES = {"A": typesets.BYTES, "B": typesets.BYTES, "T": typesets.of("float16 float32")}


@family.composite(
    "MatMulIntegerToFloat", (1,), "A, B, T, T, A, B, T -> T", types=_TYPES, cost=costs.matmul
)
def matmul_integer_to_float(
    op: Ops,
    a: Term,
    b: Term,
    a_scale: Term,
    b_scale: Term,
    a_zero_point: Term | None = None,
    b_zero_point: Term | None = None,
    bias: Term | None = None,
) -> Any:
    """The MatMulInteger of `a` and `b` with their zero points, times `a_scale` and `b_scale`, plus
    `bias`. The scales and `bias` broadcast against the product, so a vector has an entry for each
    column.

    >>> op.MatMulIntegerToFloat(array([[3, 5]], uint8), array([[2], [-1]], int8), 0.5, 3.0)
    float32[1, 1] [[1.5]]
    """
    sums = op.MatMulInteger(a, b, single(op, a_zero_point), b_zero_point)
    y = sums.computed_as(dtypes.FLOAT32) * (a_scale * b_scale).computed_as(dtypes.FLOAT32)
    y = y.computed_as(a_scale.dtype)
    return y if bias is None else y + bias


@family.composite(
    "DynamicQuantizeMatMul",
    (1,),
    "float32, B, float32, B, float32 -> float32",
    types={"B": typesets.BYTES},
    cost=costs.matmul,
)
def dynamic_quantize_matmul(
    op: Ops,
    a: Term,
    b: Term,
    b_scale: Term,
    b_zero_point: Term | None = None,
    bias: Term | None = None,
) -> Any:
    """Quantises all of `a` with DynamicQuantizeLinear. The result is the MatMulIntegerToFloat of
    that with `b`, `b_scale`, `b_zero_point` and `bias`.

    Takes:
        a: The left matrices, as real numbers.

    >>> op.DynamicQuantizeMatMul([[255.0, 1.25]], array([[1], [4]], int8), 0.5)
    float32[1, 1] [[129.5]]
    """
    codes, scale, zero_point = op.DynamicQuantizeLinear(a)
    return matmul_integer_to_float(op, codes, b, scale, b_scale, zero_point, b_zero_point, bias)


def _gemm_type(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float,
    transA: int,
    transB: int,
) -> Tensor:
    QUANTISED_RESULT.require(bool(y_scale) == bool(y_zero_point), "only one of the two is given")
    rows, left = shapes.with_rank(SHAPES, a, 2)[:: -1 if transA else 1]
    right, columns = shapes.with_rank(SHAPES, b, 2)[:: -1 if transB else 1]
    shapes.merge_dims(SHAPES, "the inner sizes", left, right)
    for x in (b_scale, b_zero_point):
        if dims.differ(x.size, 1):
            shapes.fitted(SHAPES, "b_scale` or `b_zero_point", x, (columns,))
    shapes.check_stretches(c, (rows, columns))
    return Tensor(y_zero_point.dtype if y_zero_point else dtypes.FLOAT32, (rows, columns))


@family.composite(
    "QGemm",
    (1,),
    "A, float32, A, B, float32, B, int32, float32, Q -> Y",
    types={**_TYPES, "Q": typesets.BYTES, "Y": typesets.BYTES | {dtypes.FLOAT32}},
    rules=(SHAPES, shapes.STRETCHES, QUANTISED_RESULT),
    infer=_gemm_type,
    cost=costs.matmul,
)
def quantised_gemm(
    op: Ops,
    a: Term,
    a_scale: Term,
    a_zero_point: Term,
    b: Term,
    b_scale: Term,
    b_zero_point: Term,
    c: Term | None = None,
    y_scale: Term | None = None,
    y_zero_point: Term | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    """Adds `c` to the MatMulInteger of the matrices `a` and `b`, and multiplies the sum by `alpha`,
    `a_scale` and `b_scale`. So unlike in Gemm, `alpha` applies to `c` too.

    Takes:
        a_scale: The size of a step of `a`, a single value.
        c: Integers that broadcast to the result's shape.
        y_scale, y_zero_point: Single values that quantise the result. Without them it is float32.
        alpha: The factor for the sum.
        transA, transB: If 1, `a`, or `b`, is transposed first.
    Gives:
        [a.shape[1 if transA else 0], b.shape[0 if transB else 1]]

    >>> a, b, zero = array([[2, 4]], uint8), array([[3], [5]], uint8), array(0, uint8)
    >>> op.QGemm(a, 0.5, zero, b, 4.0, zero, array([4], int32))
    float32[1, 1] [[60.0]]
    """
    a, b = (transposed(op, x) if swap else x for x, swap in ((a, transA), (b, transB)))
    sums = op.MatMulInteger(a, b, single(op, a_zero_point), op.Reshape(b_zero_point, [-1]))
    scale = alpha * single(op, a_scale) * op.Reshape(b_scale, [-1])
    y = (sums if c is None else sums + c).computed_as(dtypes.FLOAT32) * scale
    return op.QuantizeLinear(y, single(op, y_scale), single(op, y_zero_point)) if y_scale else y


def _lstm_shapes(x: Tensor, w: Tensor, r: Tensor, *others: Any, **attributes: Any) -> list[Shape]:
    *optional, w_scale, w_zero_point, r_scale, r_zero_point = others
    matrices = []
    for codes, parameters in ((w, (w_scale, w_zero_point)), (r, (r_scale, r_zero_point))):
        ways, inputs, gates = shapes.with_rank(recurrent.SHAPES, codes, 3)
        matrices.append(Tensor(x.dtype, (ways, gates, inputs)))
        for one in parameters:
            fits = not (
                shapes_differ(one.shape, (ways,)) and shapes_differ(one.shape, (ways, gates))
            )
            recurrent.SHAPES.require(fits, f"found the scale or zero point {one} for {codes}")
    return recurrent.lstm_types(x, *matrices, *optional, layout=0, **attributes)


@family.composite(
    "DynamicQuantizeLSTM",
    (1,),
    "T, B, B, T?, int32?, T?, T?, T?, T, B, T, B -> T?, T?, T?",
    types={"T": typesets.of("float32"), "B": typesets.BYTES},
    rules=(
        recurrent.SHAPES,
        recurrent.DIRECTION,
        recurrent.LENGTHS,
        recurrent.ACTIVATIONS,
        recurrent.CLIP,
    ),
    open=(recurrent.NO_STEPS, recurrent.LOST_NAN, recurrent.CLIPPED_CELL, SPLIT_BATCH),
    infer=_lstm_shapes,
    cost=costs.recurrent,
)
def dynamic_quantize_lstm(
    op: Ops,
    x: Term,
    w: Term,
    r: Term,
    bias: Term | None,
    sequence_lens: Term | None,
    initial_h: Term | None,
    initial_c: Term | None,
    peepholes: Term | None,
    w_scale: Term,
    w_zero_point: Term,
    r_scale: Term,
    r_zero_point: Term,
    *,
    activation_alpha: Floats | None = None,
    activation_beta: Floats | None = None,
    activations: Strings | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Term]:
    """An LSTM whose two matrix products are those of DynamicQuantizeMatMul. All of `x` is quantised
    at once. The hidden state is quantised at each step, for its product only.

    Takes:
        x [steps, batch, width]: The input sequences.
        w [directions, width, 4 * hidden]: The codes of W, transposed.
        r [directions, hidden, 4 * hidden]: The codes of R, transposed.
        w_scale, w_zero_point, r_scale, r_zero_point: Those of `w` and of `r`. Each has an entry for
            every direction, or for every direction and column.
        ...: As for LSTM.
    Where:
        every_step = [steps, *state]
        state = [directions, batch, hidden]

    >>> w, one, zero = np.zeros((1, 1, 4), int8), [1.0], array([0], int8)
    >>> state = None, None, None, [[[2.0]]], None
    >>> op.DynamicQuantizeLSTM([[[1.0]]], w, w, *state, one, zero, one, zero, hidden_size=1)[1:]
    [float32[1, 1, 1] [[[0.380797]]], float32[1, 1, 1] [[[1.0]]]]
    """

    def matrix(codes: Term, *parameters: Term) -> Any:
        scale, zero = (op.Reshape(one, [codes.shape[0], 1, -1]) for one in parameters)
        return transposed(op, (codes.computed_as(x.dtype) - zero.computed_as(x.dtype)) * scale)

    def coarse(real: Term) -> Any:
        return op.DequantizeLinear(*op.DynamicQuantizeLinear(real))

    batch = max(x.shape[1], 1)
    shares = dict.fromkeys(-(-batch // threads) for threads in range(1, batch + 1))
    size = op.choose.either(SPLIT_BATCH, *shares) if batch > 1 else 1

    def in_parts(hidden: Term) -> Any:
        parts = (op.Slice(hidden, [start], [start + size]) for start in range(0, batch, size))
        return op.Concat(*map(coarse, parts), axis=0)

    settings = activations, activation_alpha, activation_beta, clip, input_forget
    step = recurrent.lstm_step(op, peepholes, r.shape[0], *settings)
    w, r = matrix(w, w_scale, w_zero_point), matrix(r, r_scale, r_zero_point)
    return recurrent.layer(
        op,
        lambda way, share, hidden, cell: step(way, share, in_parts(hidden), cell),
        (coarse(x), w, r, bias, sequence_lens),
        [initial_h, initial_c],
        direction,
        0,
    )


def _weights(s: Any, position: int, inner: int, columns: int, dtype: DType) -> tuple[Any, Any, Any]:
    """Codes, with a scale and a zero point for all of them or for each column."""
    b, each = draw.weight_codes(s, s.dtype(position), inner, columns), s.choice([(), (columns,)])
    return b, draw.scales(s, *each, dtype=dtype), draw.weight_codes(s, b.dtype, *each)


@family.recipe("MatMulIntegerToFloat")
def _codes_and_weights(s: Any) -> None:
    a, columns = draw.codes(s, s.dtype(), *s.shape((2, 3))), s.size()
    b, scale, zero = _weights(s, 1, a.shape[-1], columns, s.dtype(2))
    zeros = (draw.codes(s, a.dtype), zero) if s.chance(0.7) else (None, None)
    s.emit(a, b, draw.scales(s, dtype=scale.dtype), scale, *zeros, s.optional(scale, columns))


@family.recipe("DynamicQuantizeMatMul")
def _reals_and_weights(s: Any) -> None:
    a, columns = s.data((2, 3), empty=False), s.size()
    b, scale, zero = _weights(s, 1, a.shape[-1], columns, a.dtype)
    s.emit(a, b, scale, s.maybe(zero), s.optional(a, columns))


@family.recipe("QGemm")
def _quantised_matrices(s: Any) -> None:
    rows, inner, columns, swap = s.size(), s.size(), s.size(), s.integer(0, 1)
    a = draw.codes(s, s.dtype(), *(rows, inner)[:: -1 if swap else 1])
    b = _weights(s, 3, inner, columns, dtypes.FLOAT32)
    if turned := s.integer(0, 1):
        b = (draw.weight_codes(s, b[0].dtype, columns, inner), *b[1:])
    c = s.within(dtypes.INT32, [columns], -999, 999) if s.chance(0.6) else None
    y = (s.within(dtypes.FLOAT32, (), 0.2, 0.5), draw.codes(s, a.dtype)) if s.chance(0.5) else ()
    s.emit(a, draw.scales(s), draw.codes(s, a.dtype), *b, c, *y, transA=swap, transB=turned)


@family.recipe("DynamicQuantizeLSTM")
def _sequence_and_weights(s: Any) -> None:
    steps, batch, size, hidden = (s.integer(1, 3) for _ in range(4))
    direction, dtype = s.choice(["forward", "reverse", "bidirectional"]), s.dtype(1)
    x, ways = s.shaped(steps, batch, size), 1 + (direction == "bidirectional")
    w, r = (draw.weight_codes(s, dtype, ways, n, 4 * hidden) for n in (size, hidden))
    states = [draw.reals(s, x.dtype, ways, batch, hidden) if s.chance(0.5) else None for _ in "hc"]
    zero = [dtypes.bounds(dtype)[1] // 4 if dtype == dtypes.UINT8 else 0] * ways
    lengths = s.within(dtypes.INT32, [batch], 1, steps) if s.wants("sequence_lens", 0.2) else None
    peepholes = draw.reals(s, x.dtype, ways, 3 * hidden) if s.wants("peepholes", 0.2) else None
    own = {
        "activations": ["HardSigmoid", "Tanh", "Tanh"] * ways,
        "activation_alpha": [0.3] * ways,
        "activation_beta": [0.6] * ways,
    }
    s.emit(
        *(x, w, r, s.optional(x, ways, 8 * hidden), lengths, *states, peepholes),
        **(own if s.wants(" ".join(own), 0.1) else {}),
        **{f"{name}_scale": s.within(x.dtype, [ways], 0.005, 0.01) for name in "wr"},
        **{f"{name}_zero_point": zero for name in "wr"},
        direction=direction,
        hidden_size=hidden,
        results=3,
    )
