"""One layer of a decoder, in the nodes that PyTorch's exporter gives it."""

from typing import NamedTuple

import numpy as np
import onnx

from refgraph.onnx import GraphBuilder, from_proto

SIZE = 4


class Decoder(NamedTuple):
    heads: int = 4
    shared: int = 2
    batch: int | str = "batch"
    steps: int | str = "steps"
    past: int | str | None = "past"
    dtype: str = "float32"
    eager: bool = False
    """Otherwise it is scaled_dot_product_attention, with its guard against NaN."""
    fill: float | None = None
    """By default the lowest float."""
    padded: bool = True
    opset: int = 23

    def program(self):
        g, dtype = GraphBuilder(self.opset), np.dtype(self.dtype)
        op, code, rng = g.op, onnx.helper.np_dtype_to_tensor_dtype(dtype), np.random.default_rng(0)

        def ints(*entries):
            parts = [x if isinstance(x, str) else np.array([x]) for x in entries]
            return op.Concat(*parts, axis=0)

        def projected(x, rows, columns):
            return op.MatMul(x, (rng.standard_normal((rows, columns)) / 3).astype(dtype))

        def split(count):
            y = op.Reshape(projected(x, 6, count * SIZE), ints(batch, steps, -1, SIZE), allowzero=1)
            return op.Transpose(y, perm=[0, 2, 1, 3])

        def turned(y):
            a, b = (op.Slice(y, ints(at), ints(at + 2), ints(3)) for at in (0, 2))
            return op.Add(op.Mul(y, cos), op.Mul(op.Concat(op.Neg(b), a, axis=-1), sin))

        def repeated(y):
            if self.heads == self.shared:
                return y
            wide = ints(batch, self.shared, self.heads // self.shared, total, SIZE)
            y = op.Expand(op.Unsqueeze(y, ints(2)), wide)
            return op.Reshape(y, ints(batch, self.heads, total, SIZE), allowzero=1)

        x = g.make_tensor_input("x", code, (self.batch, self.steps, 6))
        batch, steps = op.Shape(x, end=1), op.Shape(x, start=1, end=2)
        shape = (self.batch, self.shared, self.past, SIZE)
        old = [g.make_tensor_input(name, code, shape) for name in "kv" if self.past is not None]
        past = op.Shape(old[0], start=2, end=3) if old else ints(0)
        total, zero, one = op.Add(past, steps), np.array(0), np.array(1)
        rows = op.Add(op.Range(zero, op.Squeeze(steps), one), op.Squeeze(past))
        rows = op.Unsqueeze(rows, ints(0, 2))
        angles = op.Mul(op.Cast(rows, to=1), np.array([1, 0.1], np.float32))
        angles = op.Concat(angles, angles, axis=-1)
        cos, sin = (op.Unsqueeze(op.Cast(f(angles), to=code), ints(1)) for f in (op.Cos, op.Sin))
        seen = op.LessOrEqual(op.Range(zero, op.Squeeze(total), one), rows)
        if self.padded:
            real = g.make_tensor_input("real", onnx.TensorProto.BOOL, (self.batch, "total"))
            seen = op.And(op.Unsqueeze(seen, ints(1)), op.Unsqueeze(real, ints(1, 2)))
        mask = op.Where(seen, dtype.type(0), dtype.type(self.fill or np.finfo(dtype).min))

        q, new = turned(split(self.heads)), [turned(split(self.shared)), split(self.shared)]
        cache = [op.Concat(*pair, axis=-2) for pair in zip(old, new, strict=False)] or new
        k, v = map(repeated, cache)
        if self.eager:
            scores = op.Mul(op.MatMul(q, op.Transpose(k, perm=[0, 1, 3, 2])), dtype.type(0.5))
            weights = op.Cast(op.Softmax(op.Cast(op.Add(scores, mask), to=1)), to=code)
        else:
            k = op.Transpose(op.Reshape(k, ints(-1, total, SIZE)), perm=[0, 2, 1])
            k, root = op.Reshape(k, ints(batch, self.heads, SIZE, total)), dtype.type(0.5**0.5)
            weights = op.Softmax(op.Add(op.MatMul(op.Mul(q, root), op.Mul(k, root)), mask))
            weights = op.Where(op.IsNaN(weights), dtype.type(0), weights)
        y = op.Transpose(op.MatMul(weights, v), perm=[0, 2, 1, 3])
        for name in (op.Reshape(y, ints(batch, steps, -1), allowzero=1), *cache):
            g.make_tensor_output(name)
        return from_proto(g.to_onnx(optimize=False))

    def feeds(self, batch=2, steps=3, past=2):
        given = zip((self.batch, self.steps, self.past or 0), (batch, steps, past), strict=True)
        batch, steps, past = (own if isinstance(own, int) else size for own, size in given)
        rng, cache = np.random.default_rng(1), (batch, self.shared, past, SIZE)
        shapes = {"x": (batch, steps, 6)} | (
            {} if self.past is None else dict.fromkeys("kv", cache)
        )
        feeds = {name: rng.standard_normal(x).astype(self.dtype) for name, x in shapes.items()}
        return feeds | ({"real": np.ones((batch, past + steps), bool)} if self.padded else {})
