"""Motifs of operators that only move data, and of arithmetic on shapes."""

import math

import numpy as np

from refgraph.fuzz.generator.motifs.sketch import Catalogue, Part, Sketch
from refgraph.fuzz.generator.operands import Shape
from refgraph.fuzz.generator.recipes.structure import regrouped, replaced
from refgraph.fuzz.generator.scope import Unfit
from refgraph.ir import dtypes

MOTIFS = Catalogue()

_END = 2**63 - 1
_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceSumSquare")


def _sliced(m: Sketch, x: Part, axis: int, start: int, end: int, step: int = 1) -> Part:
    return m.Slice(x, starts=[start], ends=[end], axes=[axis], steps=[step])


@MOTIFS.add("Add Reshape", 8)
def _no_op(m: Sketch) -> None:
    shape = m.shape(2, 3, 4)
    x, rank = m.data(shape), len(shape)
    axis, ones = m.axis(rank), [1] * rank
    empty = "zero_dims" in m.scope.draft.constraints.features
    m.one_of(
        lambda: m.Reshape(x, shape=shape),
        lambda: m.Transpose(x, perm=list(range(rank))),
        lambda: m.Expand(x, shape=m.choice([shape, ones, [1, *ones]])),
        lambda: _sliced(m, x, axis, 0, m.choice([_END, shape[axis]])),
        lambda: _sliced(m, x, axis, 0, m.choice([_END, -1]), m.choice([1, 2])),
        lambda: _sliced(m, x, axis, -1, -_END, -1),
        lambda: m.Pad(x, pads=[0] * 2 * rank),
        lambda: m.Pad(x, pads=[1, *[0] * (rank - 1), -1, *[0] * (rank - 1)]),
        lambda: m.Tile(x, repeats=ones),
        lambda: m.Concat(x, axis=axis),
        lambda: m.Concat(x, _sliced(m, x, axis, 0, 0 if empty else 1), axis=axis),
        lambda: m.Cast(x, to=m.dtype),
        lambda: m.Dropout(x, ratio=m.choice([0.0, 0.5])),
        lambda: m.Identity(m.Identity(x)),
        lambda: m.Flatten(x, axis=1),
        lambda: m.Gather(x, m.ints(range(shape[axis])), axis=axis),
        lambda: m.ScatterND(x, m.ints(np.arange(shape[0])[:, None]), m.data(shape)),
        lambda: m.line(m.choice(_REDUCTIONS), m.data(replaced(shape, axis, 1)), axes=[axis]),
        lambda: m.line(m.choice(_REDUCTIONS), x, noop_with_empty_axes=1),
    )


@MOTIFS.add("Transpose", 3)
def _transposes(m: Sketch) -> None:
    shape = m.shape(3, 4, 2, 3)
    perm = m.permutation(len(shape))
    again = m.choice([np.argsort(perm).tolist(), perm, m.permutation(len(shape)), None])
    m.Transpose(m.Transpose(m.data(shape), perm=perm), perm=again)


@MOTIFS.add("Relu Transpose", 5)
def _through_transpose(m: Sketch) -> None:
    """An optimiser moves the first transpose past the operator, to cancel it with the second."""
    shape = m.shape(3, 4, 3, 2)
    rank, perm = len(shape), m.permutation(len(shape))
    x, turned = m.Transpose(m.data(shape), perm=perm), tuple(shape[i] for i in perm)
    axis = m.axis(rank)
    y = m.one_of(
        lambda: m.Relu(x),
        lambda: x + m.weight(*turned[m.integer(0, rank) :]),
        lambda: x - m.Transpose(m.data(shape), perm=perm),
        lambda: m.line(m.choice(_REDUCTIONS), x, axes=[axis], keepdims=1),
        lambda: m.line(m.choice(["Softmax", "LogSoftmax", "ArgMax"]), x, axis=axis),
        lambda: m.Concat(x, m.Transpose(m.data(shape), perm=perm), axis=axis),
        lambda: m.Pad(x, pads=[m.integer(0, 1) for _ in range(2 * rank)]),
        lambda: _sliced(m, x, axis, 0, -1 if turned[axis] > 1 else 1),
        lambda: m.Tile(x, repeats=[m.integer(1, 2) for _ in shape]),
        lambda: m.Gather(x, m.ints([0, turned[axis] - 1]), axis=axis),
    )
    if m.chance(0.8):
        m.Transpose(y, perm=np.argsort(perm).tolist())


def _target(m: Sketch, shape: Shape) -> list[int]:
    kept = len(shape) - m.source.early(range(1, len(shape) + 1))
    target = [*(m.choice([0, 0, n]) for n in shape[:kept]), *regrouped(m.source, shape[kept:])][:5]
    if m.chance(0.5) or len(target) == 5:
        target[-1] = -1
    return target


@MOTIFS.add("Reshape", 4)
def _reshapes(m: Sketch) -> None:
    shape = m.shape(2, 3, 4)
    if "zero_dims" in m.scope.draft.constraints.features and m.opset >= 14 and m.chance(0.2):
        empty = m.Reshape(m.data((0, *shape)), shape=[m.integer(1, 5), -1])
        m.Reshape(empty, shape=m.choice([[0, 0], [0, 3], [2, 0]]), allowzero=1)
        return
    middle = tuple(regrouped(m.source, shape))
    y = m.Reshape(m.data(shape), shape=middle)
    y = m.Abs(y) if m.chance(0.2) else y
    m.Flatten(y, axis=1) if m.chance(0.15) else m.Reshape(y, shape=_target(m, middle))


@MOTIFS.add("Squeeze Unsqueeze", 3)
def _unit_axes(m: Sketch) -> None:
    shape = m.shape(1, 2, 3)
    at, rank = m.integer(0, len(shape)), len(shape) + 1
    if m.chance(0.3):
        y = m.Squeeze(m.data((*shape[:at], 1, *shape[at:])), axes=[m.axis(rank, at)])
        m.Unsqueeze(y, axes=[m.axis(rank, m.choice([at, None]))])
        return
    y = m.Unsqueeze(m.data((*shape, 1)), axes=[m.axis(rank + 1, at)])
    if m.chance(0.5):
        m.Unsqueeze(y, axes=[m.axis(rank + 2)])
    else:
        m.Squeeze(y, axes=[m.axis(rank + 1, m.choice([at, -1]))])


@MOTIFS.add("Slice", 3)
def _slices(m: Sketch) -> None:
    shape = tuple(size + 3 for size in m.shape(1, 2, 3))
    y, axis = m.data(shape), m.axis(len(shape))
    for _ in range(2):
        span = m.choice([(1, _END, 1), (0, -1, 1), (0, _END, 2), (-1, -_END, -1), (-3, _END, 1)])
        y = _sliced(m, y, m.choice([axis, m.axis(len(shape))]), *span)


@MOTIFS.add("Concat Slice Split", 4)
def _cut_and_joined(m: Sketch) -> None:
    part = m.shape(1, 2, 3)
    axis = m.axis(len(part))
    size = part[axis]
    whole = replaced(part, axis, 2 * size)
    match m.integer(0, 4):
        case 0:
            halves = m.Split(m.data(whole), axis=axis, split=[size, size], results=2)
            m.Concat(halves[0], halves[1], axis=axis)
        case 1:
            x = m.data(whole)
            a, b = _sliced(m, x, axis, 0, size), _sliced(m, x, axis, size, 2 * size)
            m.Concat(a, b, axis=axis) if m.chance(0.5) else a - b
        case 2:
            joined = m.Concat(m.data(part), m.data(part), axis=axis)
            _sliced(m, joined, axis, *m.choice([(0, size), (size, 2 * size)]))
        case 3:
            x = m.data(replaced(part, axis, 2))
            m.Gather(x, m.ints(0), axis=axis) - m.Gather(x, m.ints(1), axis=axis)
        case _:
            joined = m.Concat(m.data(part), m.data(part), axis=axis)
            m.Concat(joined, m.data(m.choice([whole, part])), axis=axis)


@MOTIFS.add("Pad", 2)
def _pads(m: Sketch) -> None:
    shape = m.shape(1, 2)
    y = m.data(shape)
    for _ in range(2):
        pads = [m.integer(0, 2) for _ in shape * 2]
        y = m.Pad(y, pads=pads, constant_value=m.choice([None, 0.0, 2.0]))


@MOTIFS.add("Add Expand", 2)
def _expanded_operand(m: Sketch) -> None:
    shape = m.shape(2, 3)
    wide = m.Expand(m.data(replaced(shape, m.integer(0, 1), 1)), shape=shape)
    other = m.data(m.choice([shape, shape[-1:], ()]))
    m.either_way(m.choice(["Add", "Mul", "Sub"]), wide, other)


@MOTIFS.add("ReduceSum ReduceMax", 4)
def _reductions(m: Sketch) -> None:
    shape = m.shape(3, 2, 4)
    x, rank, op = m.data(shape), len(shape), m.choice(_REDUCTIONS)
    axis, keeps = m.axis(rank), m.integer(0, 1)
    match m.integer(0, 4):
        case 0 | 1:
            y = m.line(op, x, axes=[axis], keepdims=keeps)
            m.line(op, y, axes=[m.axis(rank - 1 + keeps)], keepdims=keeps)
        case 2:
            m.Unsqueeze(m.line(op, x, axes=[axis], keepdims=0), axes=[axis])
        case 3:
            m.ReduceSum(x, axes=[axis], keepdims=keeps) / shape[axis]
        case _:
            m.line(op, x * m.choice([2, -1, -3]), axes=[axis], keepdims=keeps)


@MOTIFS.add("Reshape Transpose", 2)
def _shuffled_blocks(m: Sketch) -> None:
    """DepthToSpace in either mode, as exporters spell it."""
    c, h, w = (m.integer(1, 2) for _ in range(3))
    split, perm = m.choice([((2, 2, c), [0, 3, 4, 1, 5, 2]), ((c, 2, 2), [0, 1, 4, 2, 5, 3])])
    y = m.Transpose(m.Reshape(m.data((1, 4 * c, h, w)), shape=[1, *split, h, w]), perm=perm)
    m.Reshape(y, shape=[1, c, 2 * h, 2 * w])


def _size_of(m: Sketch, x: Part, rank: int, axis: int) -> Part:
    """One size of `x`, as a vector."""
    at = m.axis(rank, axis)
    match m.integer(0, 3 if m.opset >= 15 else 2):
        case 0:
            return m.Gather(m.Shape(x), m.ints([at]), axis=0)
        case 1:
            return m.Unsqueeze(m.Gather(m.Shape(x), m.ints(at), axis=0), axes=[0])
        case 2:
            return _sliced(m, m.Shape(x), 0, at, axis + 1)
    return m.Shape(x, start=at, end=axis + 1)


@MOTIFS.add("Reshape Shape Gather Concat", 4)
def _computed_shape(m: Sketch) -> None:
    shape = m.shape(2, 3, 3)
    x, rank = m.data(shape), len(shape)
    a, b = (_size_of(m, x, rank, axis) for axis in m.source.sample(range(rank), 2))
    rest = m.ints([-1])
    sizes = m.one_of(lambda: (a, rest), lambda: (a, b, rest), lambda: (rest, a * b))
    other = m.data([math.prod(shape)]) if m.chance(0.3) else x
    m.Reshape(other, m.Concat(*sizes, axis=0))


@MOTIFS.add("Add Shape Gather", 3)
def _arithmetic_on_sizes(m: Sketch) -> None:
    shape = m.shape(2, 3)
    x, rank = m.data(shape), len(shape)
    y = _size_of(m, x, rank, m.integer(0, rank - 1))
    for _ in range(m.integer(2, 3)):
        size = m.chance(0.3) and _size_of(m, x, rank, m.integer(0, rank - 1))
        op = m.choice(["Sub", "Div", "Mul", "Add", "Mod", "Div", "Max"])
        y = m.line(op, y, size or m.ints([m.choice([2, 3, 7, -2])]))


@MOTIFS.add("Add Shape ConstantOfShape Range", 2)
def _made_to_measure(m: Sketch) -> None:
    shape = m.shape(1, 2, 3)
    x = m.data(shape)
    if m.chance(0.5):
        filler = np.full(1, m.integer(0, 2)).astype(m.dtype)
        filled = m.ConstantOfShape(m.Shape(x), value=filler)
        m.either_way(m.choice(["Add", "Mul"]), filled, m.data(m.choice([shape, shape[-1:]])))
    else:
        count = m.Gather(m.Shape(x), m.ints(0), axis=0)
        places = m.Range(m.ints(0), count, m.ints(1))
        m.Gather(x, m.Cast(places, to=dtypes.INT32) if m.chance(0.3) else places, axis=0)


@MOTIFS.add("Add Reshape", 2)
def _between_reshapes(m: Sketch) -> None:
    shape = m.shape(2, 3)
    middle = regrouped(m.source, shape)
    x, op = m.Reshape(m.data(shape), shape=middle), m.choice(["Add", "Sub", "Mul"])
    if m.chance(0.5):
        m.line(op, x, m.Reshape(m.data(shape), shape=middle))
    else:
        m.Reshape(m.line(op, x, m.data(m.choice([middle, (), middle[-1:]]))), shape=shape)


@MOTIFS.add("Abs Expand Concat", 2)
def _after_copies(m: Sketch) -> None:
    """An optimiser applies the operator first, to fewer elements."""
    shape = m.shape(2, 3)
    x = m.data(replaced(shape, 0, 1))
    m.Abs(m.Expand(x, shape=shape) if m.chance(0.5) else m.Concat(x, x, axis=m.axis(len(shape))))


@MOTIFS.add("Gather Transpose Concat", 2)
def _picked(m: Sketch) -> None:
    shape = (2, *m.shape(1, 2))
    x = m.data(shape)
    m.one_of(
        lambda: m.Gather(m.Transpose(x, perm=m.permutation(len(shape))), m.ints(0), axis=1),
        lambda: m.Gather(x, m.ints([0]), axis=0) - m.Gather(x, m.ints([1]), axis=0),
        lambda: m.Gather(m.Concat(m.data([1]), m.data([2]), axis=0), m.ints(m.integer(0, 2))),
    )


@MOTIFS.add("ReduceMax Squeeze")
def _reduced_and_squeezed(m: Sketch) -> None:
    shape = m.shape(2, 3)
    axes = [m.axis(len(shape))]
    m.Squeeze(m.line(m.choice(_REDUCTIONS), m.data(shape), axes=axes, keepdims=1), axes=axes)


@MOTIFS.add("Abs SequenceConstruct SequenceAt")
def _through_a_sequence(m: Sketch) -> None:
    if "containers" not in m.scope.draft.constraints.features:
        raise Unfit
    shape = m.shape(1, 2)
    m.SequenceAt(m.SequenceConstruct(m.data(shape), m.data(shape)), m.ints(m.integer(-2, 1)))


@MOTIFS.add("Abs Shape Expand Range Size", 2)
def _measured(m: Sketch) -> None:
    """Sizes that are read from a value, and give another its shape or its start."""
    shape = m.shape(1, 2)
    x = m.data(shape)
    sizes = m.Shape(m.Abs(x))
    m.one_of(
        lambda: m.Expand(x, m.Concat(m.ints([2]), sizes, axis=0)),
        lambda: m.Reshape(x, m.Concat(sizes, m.ints([1]), axis=0)),
        lambda: m.Reshape(x, m.Concat(m.ints([1]), sizes, axis=0), allowzero=1),
        lambda: m.Range(m.ints(0), m.Size(x), m.ints(1)) + m.Size(x),
    )
