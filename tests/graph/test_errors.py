"""A bad op raises at once, with MAX's exception type."""

import numpy as np
import pytest

from refgraph.dtype import DType
from refgraph.graph import Graph, ops
from tests.graph.support import CPU, GPU0, buffer, tensor

TYPES = {
    "x": tensor(3, 4),
    "n": tensor("n", 3),
    "m": tensor("m", 3),
    "i8": tensor(4, dtype=DType.int8),
    "i32": tensor(dtype=DType.int32),
    "i64": tensor(dtype=DType.int64),
    "many": tensor(2, dtype=DType.int64),
    "flag": tensor(dtype=DType.bool),
    "far": tensor(3, 4, device=GPU0),
    "b": buffer(3),
}

REFUSED = [
    # Shapes
    ("n + m", ValueError, r"\[n, 3\] and \[m, 3\] do not broadcast.*rebind"),
    ("x + n", ValueError, "do not broadcast"),
    ("n.reshape([-1, 2])", ValueError, "not provably equal"),
    ("x.reshape([-1, -1])", ValueError, "one size may be -1"),
    ("x.reshape([0, -1])", ValueError, "could be any size"),
    ("x.rebind([4, 4])", ValueError, r"\[3, 4\] cannot be \[4, 4\]"),
    ("x.broadcast_to([4])", ValueError, "cannot broadcast"),
    ("x.broadcast_to(['k', 3, 4])", ValueError, "'k' has no size"),
    ("ops.broadcast_to(x, many)", ValueError, "out_dims"),
    ("n.T @ m", ValueError, "inner dim"),
    ("i32 @ i32", ValueError, "MatMul"),
    ("ops.concat([n, m], 1)", ValueError, "joining"),
    ("ops.concat([n, i8], 1)", ValueError, "joining"),
    ("ops.concat([])", ValueError, "at least one"),
    ("ops.stack([n, m])", ValueError, "stacked"),
    ("ops.split(x, [1, 1])", ValueError, "cannot split"),
    ("ops.chunk(x, 2)", ValueError, "does not divide"),
    ("ops.squeeze(n, 0)", ValueError, "squeezed"),
    ("x.permute([0, 0])", ValueError, "each axis"),
    ("ops.tile(x, [2])", ValueError, "each axis"),
    ("ops.pad(x, [1, -1, 0, 0])", ValueError, "paddings"),
    ("ops.top_k(x, 5)", ValueError, "TopK"),
    ("ops.argsort(x)", ValueError, "rank 1"),
    ("ops.layer_norm(x, x, x, 1e-5)", ValueError, "gamma"),
    ("ops.conv2d(x, x)", ValueError, "rank 4"),
    ("ops.band_part(x, 3, 0)", ValueError, "does not fit"),
    ("ops.repeat_interleave(x, i64)", ValueError, "out_dim"),
    # Axes
    ("ops.sum(x, 2)", ValueError, "axis 2"),
    ("ops.sum(i32)", ValueError, "rank 0"),
    ("ops.sum(x, None)", TypeError, "one int"),
    ("ops.sum(x, (0, 1))", TypeError, "one int"),
    ("x.transpose(0, 2)", IndexError, "axis 2"),
    ("ops.gather(x, many)", TypeError, "axis"),
    ("ops.max(x, x, axis=0)", ValueError, "not both"),
    # Dtypes
    ("x + i32", ValueError, "neither float32 nor int32"),
    ("x * x.shape[0]", ValueError, "neither float32 nor int64"),
    ("i8 + 200", ValueError, "200 is outside"),
    ("i8 + np.array([1, 2, 3, 200])", ValueError, "200 is outside"),
    ("i64 + 2**70", ValueError, "is outside"),
    ("x + (2**24 + 1)", ValueError, "is outside"),
    ("i8 + 1.0", ValueError, "float cannot become int8"),
    ("ops.concat([i8, many])", ValueError, "dtypes"),
    ("x & x", ValueError, "bool"),
    ("~i8", ValueError, "bool"),
    ("ops.where(i8, x, x)", ValueError, "bool"),
    ("ops.exp(i8)", ValueError, "Exp takes"),
    ("ops.softmax(i8)", ValueError, "Softmax takes"),
    ("ops.gather(x, flag, 0)", ValueError, "integers"),
    ("ops.gather(x, 3, 0)", ValueError, "out of range"),
    ("x.cast(np.float32)", TypeError, "DType"),
    # What is not a tensor
    ("x + [1, 2, 3, 4]", TypeError, "list"),
    ("ops.add(1, 2)", TypeError, "ops.constant"),
    ("ops.exp(1.0)", TypeError, "ops.constant"),
    ("ops.where(flag, 1.0, 0.0)", TypeError, "ops.constant"),
    ("b + x", TypeError, "loads its contents"),
    ("x.buffer", TypeError, "not a buffer"),
    ("b.tensor", TypeError, "not a tensor"),
    # Python's protocols
    ("bool(flag)", TypeError, "ops.cond"),
    ("abs(x)", TypeError, "abs"),
    ("+x", TypeError, "unary"),
    ("len(x)", TypeError, "len"),
    ("list(x)", TypeError, "iterable"),
    ("hash(x)", TypeError, "unhashable"),
    ("x == None", TypeError, "NoneType"),
    ("x.sum()", AttributeError, "sum"),
    # Indexing
    ("x[3]", ValueError, "out of range"),
    ("x[-4]", IndexError, "out of range"),
    ("x[1:99]", ValueError, "out of range"),
    ("x[-9:]", IndexError, "out of range"),
    ("x[2:1]", ValueError, "past its stop"),
    ("x[::0]", ValueError, "cannot be 0"),
    ("x[0, 0, 0]", ValueError, "more indices"),
    ("x[..., ...]", ValueError, "only one"),
    ("x[i32]", ValueError, "int64"),
    ("x[many]", ValueError, "ops.gather"),
    ("x[x > 0]", ValueError, "one int64"),
    ("x[i64:]", ValueError, "out_dim"),
    ("x[(slice(0, 2), 3),]", ValueError, "length 2"),
    ("x[np.int64(0)]", TypeError, "int64"),
    ("x[np.array([0, 1])]", TypeError, "ndarray"),
    # Constants
    ("ops.constant(1)", TypeError, "dtype and a device"),
    ("ops.constant(1, DType.int8)", TypeError, "dtype and a device"),
    ("ops.constant(np.zeros(2), DType.float32, CPU)", ValueError, "convert it"),
    ("ops.constant(1.5, DType.int32, CPU)", ValueError, "float cannot"),
    ("ops.constant(256, DType.uint8, CPU)", ValueError, "outside"),
    ("ops.constant([[1], [2, 3]], DType.int8, CPU)", ValueError, "different lengths"),
    ("ops.constant('1', DType.int8, CPU)", TypeError, "numbers"),
    ("ops.range(0, i64, dtype=DType.int64, device=CPU)", ValueError, "out_dim"),
    ("ops.range(0, 5, 2, 2, dtype=DType.int64, device=CPU)", ValueError, r"\[3\] cannot be \[2\]"),
    ("ops.range(0, 5, 0, dtype=DType.int64, device=CPU)", ValueError, "cannot be 0"),
    ("ops.range(0, 257, dtype=DType.uint8, device=CPU)", ValueError, "256 is outside uint8"),
    ("ops.range(0, 2.5, dtype=DType.int32, device=CPU)", ValueError, "float cannot"),
    ("ops.max_pool2d(x[None, ..., None], ('n', 2))", ValueError, "symbolic kernel"),
    ("ops.random.set_seed(x[0, 0])", ValueError, "one integer"),
    ("ops.random.uniform(x.type)", RuntimeError, "set_seed"),
    # Buffers and devices
    ("ops.buffer_store(b, x[0, :2])", ValueError, "shapes"),
    ("ops.buffer_store(b, i8[:3])", ValueError, "dtypes"),
    ("ops.buffer_store(b, far[0, :3])", ValueError, "cpu:0 and gpu:0"),
    ("ops.buffer_store_slice(b, x[0], [slice(0, 2)])", ValueError, "does not fit"),
    ("ops.buffer_load(x)", TypeError, "buffer"),
    ("x + far", ValueError, "cpu:0 and gpu:0"),
    ("ops.assert_same_device(x, other=far)", ValueError, "cpu:0 and gpu:0"),
    # Control flow
    ("ops.cond(i32, [], list, list)", ValueError, "predicate"),
    ("ops.cond(flag.reshape([1]), [], list, list)", ValueError, "rank 0"),
    ("ops.cond(flag.to(GPU0), [], list, list)", ValueError, "CPU"),
    ("ops.cond(flag, [x.type], lambda: x, lambda: n)", TypeError, "else branch"),
    ("ops.cond(flag, [x.type], list, list)", TypeError, "0 value"),
    ("ops.while_loop([], list, list)", ValueError, "at least one"),
    ("ops.while_loop(x, lambda x: flag, lambda x: x.T)", TypeError, "body"),
    ("ops.while_loop([b], lambda b: flag, lambda b: b)", NotImplementedError, "buffer"),
    ("ops.custom('nothing', CPU, [x], [x.type])", ValueError, "no custom op"),
    ("ops.custom('nothing', CPU, [b], [])", TypeError, "inplace_custom"),
    ("ops.inplace_custom('nothing', CPU, [x])", TypeError, "no buffer"),
]


@pytest.mark.parametrize(("source", "error", "message"), REFUSED, ids=[row[0] for row in REFUSED])
def test_refused(source, error, message):
    with Graph("g", input_types=TYPES.values()) as graph:
        names = {"np": np, "ops": ops, "DType": DType, "CPU": CPU, "GPU0": GPU0}
        with pytest.raises(error, match=message):
            eval(source, names | dict(zip(TYPES, graph.inputs, strict=True)))
