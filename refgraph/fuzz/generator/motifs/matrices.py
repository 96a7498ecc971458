"""Motifs around products of matrices."""

import math

from refgraph.data.elements import NONZERO, POSITIVE, Interval
from refgraph.fuzz.generator.motifs.algebra import clipped
from refgraph.fuzz.generator.motifs.sketch import Catalogue, Part, Sketch

MOTIFS = Catalogue()


def activated(m: Sketch, x: Part) -> Part:
    op = m.choice(["Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Relu"])
    return clipped(m, x, m.choice([0, -1]), m.choice([6, 1])) if op == "Clip" else m.line(op, x)


def normalised(m: Sketch, x: Part, channels: int) -> Part:
    statistics = [m.weight(channels) for _ in range(3)]
    variance = m.weight(channels, interval=m.choice([POSITIVE, Interval(0.001, 0.01)]))
    return m.BatchNormalization(x, *statistics, variance, epsilon=m.choice([1e-5, 1e-2, 0.5]))


def _sizes(m: Sketch, *ranks: int) -> tuple[tuple[int, ...], int, int, int]:
    """The batch, the rows, the inner size and the columns of a product."""
    *batch, rows, inner = m.shape(*ranks)
    return tuple(batch), rows, inner, inner if rows == inner else m.extent(1, 4)


@MOTIFS.add("MatMul Add", 4)
def _product_with_bias(m: Sketch) -> None:
    batch, rows, inner, columns = _sizes(m, 2, 2, 3)
    y = m.data((*batch, rows, inner)) @ m.weight(inner, columns)
    y += m.weight(*m.choice([(columns,), (columns,), (rows, columns), (rows, 1)]))
    if m.chance(0.3):
        activated(m, y)


@MOTIFS.add("MatMul Transpose", 6)
def _transposed_factor(m: Sketch) -> None:
    batch, rows, inner, columns = _sizes(m, 2, 2, 2, 3, 4)
    swap = [*range(len(batch)), len(batch) + 1, len(batch)]

    def factor(a: int, b: int, turned: bool) -> Part:
        return m.Transpose(m.data((*batch, b, a)), perm=swap) if turned else m.data((*batch, a, b))

    left, right, after = m.choice([(1, 0, 0), (0, 1, 0), (1, 1, 0), (0, 0, 1), (1, 0, 1)])
    a, b = factor(rows, inner, bool(left)), factor(inner, columns, bool(right))
    bias = [m.weight(columns)] if not batch and (m.opset < 11 or m.chance(0.5)) else []
    y = m.Gemm(a, b, *bias) if not batch and m.chance(0.6) else a @ b
    if after:
        m.Transpose(y, perm=swap)


@MOTIFS.add("MatMul Mul", 4)
def _scaled_product(m: Sketch) -> None:
    batch, rows, inner, columns = _sizes(m, 2, 2, 3)
    where = m.choice(["result", "left", "right", "result", "all", "all"])

    def scaled(x: Part, place: str) -> Part:
        if where not in (place, "all"):
            return x
        k = m.weight(interval=NONZERO)
        return x * k if m.chance(0.6) else x / k

    right = m.weight(inner, columns) if m.chance(0.5) else m.data((inner, columns))
    scaled(scaled(m.data((*batch, rows, inner)), "left") @ scaled(right, "right"), "result")


@MOTIFS.add("Gemm BatchNormalization", 4)
def _after_gemm(m: Sketch) -> None:
    _, rows, inner, columns = _sizes(m, 2)
    flip = m.integer(0, 1)
    bias = [m.weight(columns)] if m.opset < 11 or m.chance(0.6) else []
    scales = {name: m.choice([1.0, 1.0, 0.5]) for name in ("alpha", "beta")}
    w = m.weight(*(inner, columns)[:: -1 if flip else 1])
    y = m.Gemm(m.data((rows, inner)), w, *bias, transB=flip, **scales)
    m.one_of(
        lambda: y + m.weight(columns),
        lambda: y * m.weight(*m.choice([(), (columns,)])),
        lambda: normalised(m, y, columns),
        lambda: activated(m, y),
    )


@MOTIFS.add("MatMul Reshape", 2)
def _flattened_product(m: Sketch) -> None:
    (batch,), rows, inner, columns = _sizes(m, 3)
    y = m.Reshape(m.data((batch, rows, inner)), shape=[-1, inner]) @ m.weight(inner, columns)
    m.Reshape(y, shape=[batch, rows, columns]) + m.weight(columns)


@MOTIFS.add("MatMul", 2)
def _several_products(m: Sketch) -> None:
    batch, rows, inner, columns = _sizes(m, 2, 3)
    x = m.data((*batch, rows, inner))
    y = x @ m.weight(inner, columns)
    y @ m.weight(columns, inner) if m.chance(0.5) else y - x @ m.weight(inner, columns)


@MOTIFS.add("Softmax MatMul Transpose", 3)
def _attention(m: Sketch) -> None:
    shape = m.rows(4, 4, 3)
    *batch, steps, size = shape
    q, k, v = (m.data(shape, Interval(-2, 2)) for _ in range(3))
    rank = len(shape)
    scores = q @ m.Transpose(k, perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = scores / math.sqrt(size) if m.chance(0.5) else scores * (1 / math.sqrt(size))
    if m.chance(0.5):
        scores += m.data(m.choice([(steps, steps), (*batch, 1, steps)]))
    m.Softmax(scores, axis=m.axis(rank, -1)) @ v


@MOTIFS.add("MatMul Expand", 2)
def _needless_work(m: Sketch) -> None:
    """A batch that the product would broadcast by itself, or sums of one term."""
    (batch,), rows, inner, columns = _sizes(m, 3)
    if m.chance(0.5):
        wide = m.Expand(m.data((1, rows, inner)), shape=[batch, rows, inner])
        wide @ m.data((batch, inner, columns))
    else:
        m.data((batch, rows, 1)) @ m.data((1, columns))
