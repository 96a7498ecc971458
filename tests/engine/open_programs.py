"""Programs that work at many sizes and compute with them, as exported models do."""

import random

import numpy as np
from onnx import numpy_helper

from tests.support import parse

CONSTANTS = """<
    int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 three = {3}, int64 back = {-1},
    int64[1] first = {0}, int64[1] second = {1}, int64[1] third = {2}, int64[1] last = {-1},
    int64[1] far = {9223372036854775807}, float half = {0.5}, float low = {-10000}
>"""


def _program(inputs, outputs, nodes, functions="", **weights):
    model = parse(f"g ({inputs}) => ({outputs}) {CONSTANTS} {{ {nodes} }} {functions}", 23)
    for name, shape in weights.items():
        values = np.random.default_rng(0).normal(0, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


_HEADS = """
    s = Shape(x)  batch = Gather(s, zero)  length = Gather(s, one)
    b1 = Unsqueeze(batch, first)  n1 = Unsqueeze(length, first)
    heads = Concat<axis=0>(b1, n1, third, last)  joined = Concat<axis=0>(b1, n1, last)
    q0 = MatMul(x, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm=[0, 2, 1, 3]>(q1)
    k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k = Transpose<perm=[0, 2, 1, 3]>(k1)
"""
_JOINED = """
    p = Softmax(masked)  o = MatMul(p, keys)  o1 = Transpose<perm=[0, 2, 1, 3]>(o)
    o2 = Reshape(o1, joined)  y = LayerNormalization(o2, gain)
"""
_WEIGHTS = {"wq": (8, 8), "wk": (8, 8), "gain": 8}

PROGRAMS = {
    "encoder": _program(
        "int64[b, n] ids, int64[b, n] mask",
        "y",
        """count = Shape<start=1>(ids)  places = Slice(table, first, count)
        words = Gather(table, ids)  x = Add(words, places)"""
        + _HEADS
        + """keys = Identity(k)  kt = Transpose<perm=[0, 1, 3, 2]>(k)  scores = MatMul(q, kt)
        m0 = Unsqueeze(mask, second)  m1 = Unsqueeze(m0, second)  m2 = Cast<to=9>(m1)
        masked = Where(m2, scores, low)"""
        + _JOINED,
        table=(40, 8),
        **_WEIGHTS,
    ),
    "decoder": _program(
        "float[b, n, 8] x, float[b, 2, p, 4] past",
        "y, keys",
        _HEADS
        + """keys = Concat<axis=2>(past, k)  kt = Transpose<perm=[0, 1, 3, 2]>(keys)
        cached = Shape(past)  before = Gather(cached, two)  total = Add(before, length)
        rows0 = Range(before, total, one)  rows = Unsqueeze(rows0, second)
        columns = Range(zero, total, one)  seen = LessOrEqual(columns, rows)
        scores = MatMul(q, kt)  masked = Where(seen, scores, low)"""
        + _JOINED,
        **_WEIGHTS,
    ),
    "triangular mask": _program(
        "float[b, n, 8] x, float[b, 2, p, 4] past",
        "y, keys",
        _HEADS
        + """keys = Concat<axis=2>(past, k)  kt = Transpose<perm=[0, 1, 3, 2]>(keys)
        cached = Shape(past)  before = Gather(cached, two)  diagonal = Add(before, one)
        total = Shape<start=2, end=3>(keys)  area = Concat<axis=0>(n1, total)
        filled = ConstantOfShape<value=float[1] {-10000}>(area)  mask = Trilu(filled, diagonal)
        target = Concat<axis=0>(b1, last, area)  rank = Shape(target)
        ones = ConstantOfShape<value=int64[1] {1}>(rank)  minus = Mul(ones, back)
        unset = Equal(target, minus)  wanted = Where(unset, ones, target)
        wide = Expand(mask, wanted)  scores = MatMul(q, kt)  masked = Add(scores, wide)"""
        + _JOINED,
        **_WEIGHTS,
    ),
    "attention": _program(
        "float[b, 2, n, 4] q, float[b, 2, p, 4] past",
        "y, keys, values",
        'y, keys, values = Attention<is_causal=1>(q, q, q, "", past, past)',
    ),
    "image": _program(
        "float[b, 3, h, w] x",
        "y",
        """c = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, k)  r = Relu(c)
        p = MaxPool<kernel_shape=[2, 2], pads=[0, 0, 1, 1]>(r)
        t = ConvTranspose<strides=[2, 2]>(p, u)  g = GlobalAveragePool(t)  y = Flatten(g)""",
        k=(8, 3, 3, 3),
        u=(8, 2, 3, 3),
    ),
    "segmentation": _program(
        "float[b, 16, h, w] x",
        "y, z",
        """border = Constant<value_ints=[0, 0, 1, 2, 0, 0, 1, 0]>()
        p = Pad<mode="reflect">(x, border)
        c = Conv(p, k)  a = AveragePool<kernel_shape=[3, 3], strides=[2, 2], count_include_pad=1>(c)
        twice = Constant<value_floats=[1.0, 1.0, 2.0, 2.0]>()  n = Resize(a, "", twice)
        s = Shape(x)  z = Resize<mode="linear">(n, "", "", s)  y = ArgMax<axis=1>(z)""",
        k=(16, 16, 3, 3),
    ),
    "recurrence": _program(
        "float[n, b, 3] x",
        "y, z",
        """s, h = LSTM<direction="bidirectional">(x, w, r)  c = CumSum(s, zero)
        y = Einsum<equation="twbh,wbh->bt">(c, h)  z, i = TopK(s, third)""",
        w=(2, 20, 3),
        r=(2, 20, 5),
    ),
    "sizes across a break": _program(
        "float[n, m] x",
        "y, z",
        """s = Shape(x)  r = Relu(x)  z = NonZero(r)  f = Reshape(r, last)  e = Exp(f)
        y = Reshape(e, s)""",
    ),
    "function": _program(
        "float[n, m] x, float[k, m] v",
        "y",
        "a = local.F(x)  b = local.F(a)  c = local.F(v)  y = Concat<axis=0>(b, c)",
        """<local> F (a) => (c) {
            s = Shape(a)  n = Size(a)  f = Cast<to=1>(n)  e = Constant<value_ints=[-1]>()
            flat = Reshape(a, e)  b = Div(flat, f)  c = Reshape(b, s)
        }""",
    ),
    "growing loop": _program(
        "float[n, m] x",
        "y",
        """y = Loop(three, "", x) <body = b (i, c, v) => (c, w) {
            t = Tanh(v)  w = Concat<axis=0>(t, x)
        }>""",
    ),
}

_SCALARS = [
    "{y} = Add({i}, {j})",
    "{y} = Sub({i}, {j})",
    "{y} = Mul({i}, {j})",
    "{y} = Div({i}, {small})",
    "{y} = Div({i}, {j})",
    "{y} = Mod({i}, {small})",
    "{y} = Mod<fmod=1>({i}, {j})",
    "{y} = Min({i}, {j})",
    "{y} = Max({i}, {j})",
    "{y} = Neg({i})",
    "{y} = Abs({i})",
    "{y}a = Cast<to=3>({i})  {y} = Cast<to=7>({y}a)",
    "{y}a = Less({i}, {j})  {y} = Where({y}a, {i}, {small})",
    "{y}a = Cast<to=1>({i})  {y}b = Mul({y}a, half)  {y} = Cast<to=7>({y}b)",
    "{y}a = Range(zero, {i}, two)  {y} = Size({y}a)",
    "{y}a = Range(zero, {i}, one)  {y} = ReduceMax<keepdims=0>({y}a)",
    "{y}a = Shape({x})  {y} = ReduceProd<keepdims=0>({y}a)",
    "{y}a = Shape({x})  {y} = Gather({y}a, {which})",
]
_VECTORS = "{y}i = Unsqueeze({i}, first)  {y}j = Unsqueeze({j}, first)  {y}s = Shape({x})  "
_TENSORS = [
    "{y} = Tanh({x})",
    "{y} = Add({x}, {z})",
    "{y}a = Neg({x})  {y} = Mul({y}a, {x})",
    "{y} = Transpose<perm={perm}>({x})",
    "{y} = Softmax<axis={axis}>({x})",
    "{y} = ReduceSum({x}, {axes})",
    "{y}a = ReduceMax({x}, {axes})  {y} = Sub({x}, {y}a)",
    "{y}a = ReduceMean({x}, {axes})  {y} = Expand({y}a, {y}s)",
    "{y}a = Tanh({x})  {y} = Concat<axis={axis}>({x}, {y}a)",
    "{y} = Concat<axis={axis}>({x}, {z})",
    "{y} = Slice({x}, {y}i, far, {axes})",
    "{y} = Slice({x}, {y}i, {y}j, {axes})",
    "{y} = Slice({x}, first, {y}i, {axes}, third)",
    "{y} = Slice({x}, last, {y}j, {axes}, last)",
    "{y}a = Slice({x}, first, {y}i, {axes})  {y} = Concat<axis={axis}>({y}a, {x})",
    "{y}, {y}a = Split<axis={axis}, num_outputs=2>({x})",
    "{y}a = Concat<axis=0>(first, last, second)  {y} = Reshape({x}, {y}a)",
    "{y}a = Concat<axis=0>({y}i, last, third)  {y} = Reshape({x}, {y}a)",
    "{y}a = Reshape({x}, last)  {y}b = Abs({y}a)  {y} = Reshape({y}b, {y}s)",
    "{y}a = Slice({y}s, last, far)  {y}b = Concat<axis=0>(second, last, {y}a)"
    "  {y} = Reshape({x}, {y}b)",
    "{y}a = Concat<axis=0>({y}i, {y}j)  {y} = Pad({x}, {y}a, half, {axes})",
    '{y}a = Concat<axis=0>(second, {y}j)  {y} = Pad<mode="edge">({x}, {y}a, "", {axes})',
    "{y}a = Concat<axis=0>(second, {y}i, third)  {y} = Tile({x}, {y}a)",
    "{y}a = Range({j}, {i}, one)  {y} = Gather<axis={axis}>({x}, {y}a)",
    "{y} = Gather<axis={axis}>({x}, {y}i)",
    "{y}a = Cast<to=1>({i})  {y} = Add({x}, {y}a)",
    "{y}a = Gather({y}s, back)  {y}b = Range({y}a, zero, back)  {y}c = Cast<to=1>({y}b)"
    "  {y} = Mul({x}, {y}c)",
    "{y}a = Gather({y}s, back)  {y}b = Cast<to=1>({y}a)  {y}c = Cast<to=1>(zero)"
    "  {y}d = Cast<to=1>(one)  {y}e = Range({y}c, {y}b, {y}d)  {y} = Sub({x}, {y}e)",
    "{y}a = ConstantOfShape({y}s)  {y} = Max({x}, {y}a)",
    "{y} = Trilu({x}, {i})",
    "{y} = CumSum({x}, {which})",
    "{y}a = Transpose<perm=[0, 2, 1]>({x})  {y} = MatMul({x}, {y}a)",
    "{y}a = Transpose<perm=[0, 2, 1]>({x})  {y}b = MatMul({x}, {y}a)  {y}c = Softmax({y}b)"
    "  {y} = MatMul({y}c, {x})",
    "{y}a = Slice({y}s, last, far)  {y}b = Slice(w, first, {y}a)  {y} = MatMul({x}, {y}b)",
    "{y}a = Slice({y}s, last, far)  {y}b = Slice(w, second, third, second)"
    "  {y}c = Slice({y}b, first, {y}a)  {y}d = Transpose({y}c)  {y} = Add({x}, {y}d)",
    "{y}a = Equal({i}, one)  {y} = If({y}a) <then_branch = t () => ({y}b) {{ {y}b = Neg({x}) }},"
    " else_branch = e () => ({y}c) {{ {y}c = Abs({z}) }}>",
    "{y}a = NonZero({x})  {y} = Reshape({x}, {y}s)",
]


def random_program(seed):
    """Integers from the sizes of tensors of rank 3, and more such tensors from those."""
    draw = random.Random(seed)
    scalars, tensors = ["n", "m", "k", "one", "two", "three"], ["x", "v"]
    nodes = ["s = Shape(x)  n = Gather(s, one)  m = Gather(s, two)  t = Shape(v)"]
    nodes += ["k = Gather(t, one)"]
    for number in range(draw.randint(2, 7)):
        is_scalar, axis = draw.random() < 0.35, draw.randrange(3)
        form = draw.choice(_SCALARS) if is_scalar else _VECTORS + draw.choice(_TENSORS)
        nodes.append(
            form.format(
                y=f"y{number}",
                i=draw.choice([scalars[-1], *scalars]),
                j=draw.choice(scalars),
                x=draw.choice([tensors[-1], tensors[-1], draw.choice(tensors)]),
                z=draw.choice(tensors),
                small=draw.choice(["two", "three"]),
                which=["zero", "one", "two"][axis],
                axis=axis,
                axes=["first", "second", "third"][axis],
                perm=draw.sample(range(3), 3),
            )
        )
        (scalars if is_scalar else tensors).append(f"y{number}")
    outputs = ", ".join([tensors[-1], *scalars[6:][-1:]])
    return _program("float[b, n, m] x, float[b, k, m] v", outputs, " ".join(nodes), w=(40, 5))
