"""Motifs of decoders: rotary embeddings, and attention with shared heads, a cache and a mask."""

import numpy as np

from refgraph.data.elements import Interval
from refgraph.fuzz.generator.motifs.sketch import Catalogue, Part, Sketch
from refgraph.ir import dtypes

MOTIFS = Catalogue()

_SMALL = Interval(-2, 2)
_SWAP = [0, 2, 1, 3]


def _heads(m: Sketch, batch: int, count: int, steps: int, size: int) -> Part:
    packed = m.data((batch, steps, count * size), _SMALL)
    return m.Transpose(m.Reshape(packed, shape=[batch, steps, count, size]), perm=_SWAP)


def _cut(m: Sketch, x: Part, start: int, end: int, step: int = 1) -> Part:
    return m.Slice(x, starts=[start], ends=[end], axes=[m.axis(4, 3)], steps=[step])


@MOTIFS.add("Cos Sin Slice Concat", 3)
def _rotation(m: Sketch) -> None:
    batch, heads, steps, half = (m.integer(1, 2) for _ in range(4))
    size, rest, interleaved = 2 * half, m.choice([0, 0, 1]), m.chance(0.3)
    whole = _heads(m, batch, heads, steps, size + rest)
    x = _cut(m, whole, 0, size) if rest else whole
    cuts = [(0, size, 2), (1, size, 2)] if interleaved else [(0, half, 1), (half, size, 1)]
    a, b = (_cut(m, x, *cut) for cut in cuts)

    def joined(first: Part, second: Part) -> Part:
        if not interleaved:
            return m.Concat(first, second, axis=3)
        pairs = m.Concat(*(m.Unsqueeze(one, axes=[4]) for one in (first, second)), axis=4)
        return m.Reshape(pairs, shape=[batch, heads, steps, size])

    angles = m.data((m.choice([1, batch]), 1, steps, half), _SMALL)
    if interleaved or m.chance(0.3):
        cos, sin = m.Cos(angles), m.Sin(angles)
        y = joined(a * cos - b * sin, b * cos + a * sin)
    else:
        twice = m.Concat(angles, angles, axis=3)
        y = x * m.Cos(twice) + joined(m.Neg(b), a) * m.Sin(twice)
    if rest:
        m.Concat(y, _cut(m, whole, size, size + rest), axis=3)


def _mask(m: Sketch, batch: int, steps: int, past: int) -> tuple[Part, Part]:
    """Which keys each query sees, and the number that hides the others."""
    if m.chance(0.6):
        seen = m.constant(np.tri(steps, past + steps, past, bool), dtypes.BOOL)
    else:
        seen = m.data((batch, 1, m.choice([1, steps]), past + steps), dtype=dtypes.BOOL)
    wild = "boundary_values" in m.scope.draft.constraints.features
    return seen, m.constant(-np.inf if wild and m.chance(0.6) else -1e4)


@MOTIFS.add("Softmax MatMul Transpose Where Expand", 3)
def _decoder_attention(m: Sketch) -> None:
    batch, shared, times, steps = (m.integer(1, 2) for _ in range(4))
    past, size, heads = m.integer(0, 2), m.extent(2, 2, 65), shared * times
    total = past + steps

    def remembered() -> Part:
        x = _heads(m, batch, shared, steps, size)
        x = m.Concat(m.data((batch, shared, past, size), _SMALL), x, axis=2) if past else x
        if times == 1:
            return x
        wide = m.Expand(m.Unsqueeze(x, axes=[2]), shape=[batch, shared, times, total, size])
        return m.Reshape(wide, shape=[batch, heads, total, size])

    q, k, v = _heads(m, batch, heads, steps, size), remembered(), remembered()
    if m.chance(0.5):
        k = m.Transpose(m.Reshape(k, shape=[-1, total, size]), perm=[0, 2, 1])
        k = m.Reshape(k, shape=[batch, heads, size, total])
    else:
        k = m.Transpose(k, perm=[0, 1, 3, 2])
    scores = m.one_of(lambda: (q @ k) * 0.5, lambda: (q * 0.75) @ (k * 0.75))
    scores = m.Tanh(scores / 4) * 4 if m.chance(0.15) else scores
    seen, low = _mask(m, batch, steps, past)
    scores = scores + m.Where(seen, 0, low) if m.chance(0.8) else m.Where(seen, scores, low)
    weights = m.Softmax(scores, axis=m.axis(4, 3))
    weights = m.Where(m.IsNaN(weights), 0, weights) if m.chance(0.4) else weights
    m.Reshape(m.Transpose(weights @ v, perm=_SWAP), shape=[batch, steps, heads * size])
