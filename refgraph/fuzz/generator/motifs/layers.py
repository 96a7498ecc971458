"""Motifs around convolutions, pools and normalisations."""

from typing import Any

from refgraph.data.elements import ANY, MODERATE, Interval
from refgraph.fuzz.generator.motifs.matrices import activated, normalised
from refgraph.fuzz.generator.motifs.sketch import Catalogue, Part, Sketch
from refgraph.fuzz.generator.operands import Shape
from refgraph.fuzz.generator.recipes.windows import draw_window
from refgraph.ir import dtypes

MOTIFS = Catalogue()


def _image(m: Sketch) -> Shape:
    rank = m.choice([2, 2, 1])
    if not m.scope.swarm.wide and m.chance(0.5):
        return (m.integer(1, 2), *(m.integer(2, 4),) * (rank + 1))
    return (m.integer(1, 2), m.extent(1, 4, 65), *(m.integer(3, 6) for _ in range(rank)))


def _convolved(m: Sketch, x: Part, shape: Shape, op: str = "Conv") -> Part:
    """It keeps the number of channels, and often the whole shape."""
    channels, sizes = shape[1], shape[2:]
    window: dict[str, Any] = draw_window(m.source, sizes, auto=op == "Conv")
    if m.chance(0.85 if len(set(shape[1:])) == 1 else 0.3):
        k = m.choice([1, 3])
        window = {"kernel_shape": [k] * len(sizes), "pads": [k // 2] * 2 * len(sizes)}
    group = m.choice([n for n in (1, 1, 2, channels) if channels % n == 0])
    w = m.weight(channels, channels // group, *window["kernel_shape"])
    bias = None
    if m.chance(0.6):
        bias = m.weight(channels) if m.chance(0.9) else m.constant([0] * channels)
    return m.line(op, x, w, bias, group=group, **window)


def _per_channel(m: Sketch, shape: Shape) -> Part:
    sizes = (shape[1], *(1,) * (len(shape) - 2))
    return m.weight(*m.choice([sizes, sizes, (1, *sizes), (), sizes[: m.integer(1, 2)]]))


@MOTIFS.add("Conv BatchNormalization", 5)
def _conv_batch_norm(m: Sketch) -> None:
    shape = _image(m)
    y = _convolved(m, m.data(shape), shape, m.choice(["Conv", "Conv", "Conv", "ConvTranspose"]))
    y = normalised(m, y, shape[1])
    if m.chance(0.2):
        activated(m, y)


@MOTIFS.add("Conv Add", 5)
def _conv_affine(m: Sketch) -> None:
    shape = _image(m)
    y = _convolved(m, m.data(shape), shape, m.choice(["Conv", "Conv", "Conv", "ConvTranspose"]))
    for op in m.choice([["Add"], ["Mul"], ["Add"], ["Mul", "Add"]]):
        y = m.either_way(op, y, _per_channel(m, shape))


@MOTIFS.add("Conv Relu", 2)
def _conv_activation(m: Sketch) -> None:
    shape = _image(m)
    x = m.data(shape)
    y = _convolved(m, x, shape)
    activated(m, y + x if m.chance(0.25) else y)


@MOTIFS.add("Conv Mul", 2)
def _affine_conv(m: Sketch) -> None:
    """Folding a shift into the bias is wrong where the window lies on padding."""
    shape = _image(m)
    x, op = m.data(shape), m.choice(["Mul", "Add", ""])
    y = m.either_way(op, x, _per_channel(m, shape)) if op else normalised(m, x, shape[1])
    _convolved(m, y, shape)


@MOTIFS.add("BatchNormalization Mul")
def _batch_norm_affine(m: Sketch) -> None:
    shape = _image(m)
    y = normalised(m, m.data(shape), shape[1])
    m.either_way(m.choice(["Mul", "Add"]), y, _per_channel(m, shape))


@MOTIFS.add("Conv Pad", 6)
def _padded_window(m: Sketch) -> None:
    shape = _image(m)
    ends = [[0, 0, *(m.choice([1, 0, 1, 2]) for _ in shape[2:])] for _ in range(2)]
    x = m.data(shape, m.choice([ANY, Interval(-3, -0.1)]))
    y = m.Pad(x, pads=ends[0] + ends[1], constant_value=m.choice([None, 0.0, 0.0, 1.5]))
    op = m.choice(["Conv", "MaxPool", "AveragePool", "Conv"])
    if op == "Conv":
        _convolved(m, y, shape)
    else:
        window = draw_window(m.source, shape[2:], dilates=False)
        plain = {"kernel_shape": [3] * len(shape[2:])}
        m.line(op, y, **m.choice([window, plain]), count_include_pad=m.integer(0, 1))


@MOTIFS.add("AveragePool ReduceMean", 2)
def _whole_window(m: Sketch) -> None:
    """Pools that are no-ops or global, and reductions that are pools."""
    shape = _image(m)
    x, rank = m.data(shape), len(shape) - 2
    x = m.Neg(x) if m.chance(0.3) else x
    if m.chance(0.3):
        m.line(m.choice(["ReduceMean", "ReduceMax"]), x, axes=list(range(2, 2 + rank)))
    else:
        kernel, ones = m.choice([shape[2:], (1,) * rank]), [1] * rank
        m.line(
            m.choice(["AveragePool", "MaxPool"]),
            x,
            kernel_shape=kernel,
            strides=ones,
            pads=[0] * 2 * rank,
        )


def _square(m: Sketch, x: Part) -> Part:
    return m.Pow(x, 2) if m.chance(0.7) else x * x


def _epsilon(m: Sketch) -> float:
    return m.choice([1e-5, 1e-3, 0.1])


@MOTIFS.add("Sqrt ReduceMean", 6)
def _layer_norm(m: Sketch) -> None:
    shape = m.rows(2, 3, 3)
    x, axes = m.data(shape), [m.axis(len(shape), -1)]
    centred = x - m.ReduceMean(x, axes=axes)
    y = centred / m.Sqrt(m.ReduceMean(_square(m, centred), axes=axes) + _epsilon(m))
    if m.chance(0.85):
        y * m.weight(shape[-1]) + m.weight(shape[-1])


@MOTIFS.add("Sqrt ReduceMean", 4)
def _rms_norm(m: Sketch) -> None:
    shape = m.rows(2, 3, 3)
    x = m.data(shape) + m.data(shape) if m.chance(0.3) else m.data(shape)
    root = m.Sqrt(m.ReduceMean(_square(m, x), axes=[m.axis(len(shape), -1)]) + _epsilon(m))
    y = m.one_of(lambda: x / root, lambda: x * m.Reciprocal(root), lambda: x * m.Div(1, root))
    y * m.weight(shape[-1])


@MOTIFS.add("Sqrt ReduceSum")
def _unit_length(m: Sketch) -> None:
    shape = m.rows(2, 3)
    x, axes = m.data(shape), [m.axis(len(shape))]
    total = m.ReduceSum(_square(m, x), axes=axes)
    x / m.Sqrt(m.line(m.choice(["Add", "Max"]), total, _epsilon(m)))


@MOTIFS.add("LayerNormalization", 3)
def _around_layer_norm(m: Sketch) -> None:
    shape = m.rows(3, 3, 2)
    x, size = m.data(shape), shape[-1]
    before = m.chance(0.6)
    x = x + m.data(shape) if before else x
    x = x + m.weight(size) if before and m.chance(0.4) else x
    bias = m.weight(size) if m.chance(0.6) else None
    y = m.LayerNormalization(x, m.weight(size), bias, epsilon=_epsilon(m))
    if not before:
        m.either_way(m.choice(["Mul", "Add"]), y, m.weight(size))


@MOTIFS.add("InstanceNormalization Reshape")
def _group_norm(m: Sketch) -> None:
    shape = (m.integer(1, 2), 4, m.integer(2, 3), m.integer(2, 3))
    groups = m.Reshape(m.data(shape), shape=[0, 2, -1])
    y = m.InstanceNormalization(groups, [1, 1], [0, 0], epsilon=_epsilon(m))
    m.Reshape(y, shape=shape) * m.weight(4, 1, 1) + m.weight(4, 1, 1)


@MOTIFS.add("Exp ReduceSum", 3)
def _softmax(m: Sketch) -> None:
    shape = m.rows(2, 3)
    x, axes = m.data(shape, MODERATE), [m.axis(len(shape), m.choice([-1, None]))]
    x = x - m.ReduceMax(x, axes=axes) if m.chance(0.6) else x
    powers = m.Exp(x)
    total = m.ReduceSum(powers, axes=axes)
    powers / total if m.chance(0.7) else x - m.Log(total)


@MOTIFS.add("Softmax ArgMax", 2)
def _after_softmax(m: Sketch) -> None:
    shape = m.rows(2, 3)
    axis = m.axis(len(shape))
    y = m.Softmax(m.data(shape, MODERATE), axis=axis)
    m.Log(y) if m.chance(0.6) else m.ArgMax(y, axis=axis)


@MOTIFS.add("Softmax Cast", 2)
def _by_way_of_float32(m: Sketch) -> None:
    shape = m.rows(2, 3)
    x = m.Cast(m.data(shape, MODERATE, dtype=dtypes.FLOAT16), to=dtypes.FLOAT32)
    ones = m.constant([1] * shape[-1], dtypes.FLOAT32)
    y = m.one_of(lambda: m.Softmax(x), lambda: x * x, lambda: m.LayerNormalization(x, ones))
    m.Cast(y, to=dtypes.FLOAT16)


@MOTIFS.add("BatchNormalization")
def _neutral_batch_norm(m: Sketch) -> None:
    shape = _image(m)
    ones, zeros = [1] * shape[1], [0] * shape[1]
    m.BatchNormalization(m.data(shape), ones, zeros, zeros, ones, epsilon=m.choice([0.0, 1e-5]))
