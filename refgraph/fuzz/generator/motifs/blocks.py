"""Motifs that are whole blocks of common networks, where a compiler changes layouts and fuses."""

from refgraph.data.elements import UNIT, Interval
from refgraph.fuzz.generator.motifs.matrices import activated
from refgraph.fuzz.generator.motifs.sketch import Catalogue, Part, Sketch
from refgraph.fuzz.generator.operands import Shape
from refgraph.fuzz.generator.scope import Unfit
from refgraph.fuzz.generator.swarm import any_dtype
from refgraph.ir import dtypes

MOTIFS = Catalogue()


def _image(m: Sketch) -> Shape:
    """Blocked layouts are chosen for channels that fill a vector register."""
    channels = m.choice([4, 8, 16, 2, 12]) if m.chance(0.7) else 2 * m.extent(1, 3)
    side = m.integer(3, 6)
    return (m.integer(1, 2), channels, side, m.choice([side, side, side + 1]))


def _conv(m: Sketch, x: Part, before: int, after: int, k: int = 1, group: int = 1) -> Part:
    """It keeps the image's size."""
    w = m.weight(after, before // group, k, k, interval=UNIT)
    bias = m.weight(after) if m.chance(0.7) else None
    return m.Conv(x, w, bias, kernel_shape=[k, k], pads=[k // 2] * 4, group=group)


@MOTIFS.add("Conv Add Relu", 3)
def _inverted_residual(m: Sketch) -> None:
    shape = _image(m)
    x, channels = m.data(shape), shape[1]
    y = activated(m, _conv(m, x, channels, 2 * channels))
    y = activated(m, _conv(m, y, 2 * channels, 2 * channels, m.choice([3, 5]), 2 * channels))
    y = _conv(m, y, 2 * channels, channels) + x
    if m.chance(0.5):
        m.Relu(y)


@MOTIFS.add("Conv GlobalAveragePool Mul", 2)
def _squeeze_and_excite(m: Sketch) -> None:
    shape = _image(m)
    channels = shape[1]
    x = _conv(m, m.data(shape), channels, channels)
    y = m.GlobalAveragePool(x) if m.chance(0.6) else m.ReduceMean(x, axes=[2, 3])
    x * m.line(m.choice(["Sigmoid", "HardSigmoid"]), _conv(m, y, channels, channels))


@MOTIFS.add("Conv Concat MaxPool", 3)
def _branches(m: Sketch) -> None:
    shape = _image(m)
    x, channels = m.data(shape), shape[1]
    count = m.choice([channels, 8, 3])
    a = _conv(m, x, channels, count, m.choice([1, 3]))
    b = m.line(
        m.choice(["MaxPool", "AveragePool"]),
        _conv(m, x, channels, channels) if m.chance(0.6) else x,
        kernel_shape=[3, 3],
        pads=[1] * 4,
    )
    _conv(m, m.Concat(a, b, axis=1), count + channels, channels)


@MOTIFS.add("Conv Resize", 3)
def _upsampled(m: Sketch) -> None:
    if m.opset < 13:
        raise Unfit
    shape = _image(m)
    y = m.Resize(
        _conv(m, m.data(shape), shape[1], shape[1]),
        scales=[1, 1, *[m.choice([2, 2, 3, 1.5])] * 2],
        mode=m.choice(["nearest", "linear"]),
        nearest_mode=m.choice(["floor", "round_prefer_floor"]),
        coordinate_transformation_mode=m.choice(["asymmetric", "half_pixel", "align_corners"]),
    )
    if m.chance(0.5):
        _conv(m, y, shape[1], shape[1])


@MOTIFS.add("Conv Transpose", 2)
def _channels_last(m: Sketch) -> None:
    """As a converter from another framework leaves it."""
    batch, channels, *sizes = _image(m)
    x = m.Transpose(m.data((batch, *sizes, channels)), perm=[0, 3, 1, 2])
    y = m.Transpose(_conv(m, x, channels, channels, m.choice([1, 3])), perm=[0, 2, 3, 1])
    m.one_of(
        lambda: activated(m, y + m.weight(channels)),
        lambda: m.Softmax(y, axis=3),
        lambda: m.ReduceMean(y, axes=[1, 2], keepdims=m.integer(0, 1)),
        lambda: m.Pad(y, pads=[0, 1, 0, 0, 0, 0, 1, 0]),
    )


@MOTIFS.add("MatMul Sigmoid Mul", 2)
def _gated_feed_forward(m: Sketch) -> None:
    shape, inner = m.rows(3, 2), m.extent(2, 4)
    x = m.data(shape, UNIT)
    gate, up = (x @ m.weight(shape[-1], inner, interval=UNIT) for _ in range(2))
    (gate * m.Sigmoid(gate) * up) @ m.weight(inner, shape[-1], interval=UNIT) + x


@MOTIFS.add("LayerNormalization Gather Add", 2)
def _embeddings(m: Sketch) -> None:
    batch, steps, width = m.integer(1, 2), m.integer(2, 4), m.extent(2, 4)

    def rows(count: int) -> Part:
        picks = m.data((batch, steps), Interval(0, count - 1), dtype=dtypes.INT64)
        return m.Gather(m.weight(count, width), picks)

    places = m.Gather(m.weight(steps + 1, width), m.ints([list(range(steps))]))
    y = rows(5) + places + rows(2) if m.chance(0.6) else rows(5) + places
    m.LayerNormalization(y, m.weight(width), m.weight(width))


@MOTIFS.add("DynamicQuantizeLinear QuantizeLinear DequantizeLinear Conv MatMul", 6)
def _quantised_layer(m: Sketch) -> None:
    """A layer whose operands are dequantised and whose result is quantised, as a runtime turns into
    an integer kernel. Weights have seven bits: with eight, some x86 kernels saturate."""
    code, shape = any_dtype(m.source, [dtypes.UINT8, dtypes.INT8]), _image(m)
    middle, channels = 128 * (code == dtypes.UINT8), shape[1]

    def grid(low: float) -> tuple[Part, Part]:
        zero = middle + m.choice([0, 3, -20])
        return m.weight(interval=Interval(low, 2 * low)), m.constant(zero, code)

    def activations() -> Part:
        codes = m.data(shape, Interval(middle - 100, middle + 100), dtype=code)
        return m.DequantizeLinear(codes, *grid(0.02))

    def weights(axis: int, *sizes: int) -> Part:
        each = sizes[axis : axis + 1] if m.opset >= 13 and m.chance(0.5) else ()
        return m.DequantizeLinear(
            m.weight(*sizes, interval=Interval(-63, 63), dtype=dtypes.INT8),
            m.weight(*each, interval=Interval(0.002, 0.01)),
            m.constant([0] * each[0] if each else 0, dtypes.INT8),
            axis=axis if each else None,
        )

    x, group, k = activations(), m.choice([1, 1, channels]), m.choice([1, 3])
    y = m.one_of(
        lambda: m.Conv(x, weights(0, channels, channels // group, k, k), group=group, pads=[1] * 4),
        lambda: x @ weights(1, shape[-1], m.extent(2, 4)),
        lambda: m.line(m.choice(["Add", "Mul"]), x, activations()),
        lambda: m.Concat(x, activations(), axis=1),
        lambda: m.line(m.choice(["AveragePool", "MaxPool"]), x, kernel_shape=[2, 2], pads=[1] * 4),
        lambda: m.GlobalAveragePool(x),
    )
    last = grid(0.03)
    m.DequantizeLinear(m.QuantizeLinear(activated(m, y) if m.chance(0.3) else y, *last), *last)
