"""Dims, shapes, types and promotion."""

import copy
import itertools
import pickle

import numpy as np
import pytest

from refgraph.driver import Accelerator
from refgraph.dtype import DType, finfo
from refgraph.graph import (
    AlgebraicDim,
    BufferType,
    DeviceRef,
    Dim,
    Graph,
    Shape,
    StaticDim,
    SymbolicDim,
    TensorType,
    TensorValue,
    ops,
)
from refgraph.graph.dtype_promotion import promote_dtypes
from tests.graph.support import CPU, assert_close, buffer, build, evaluate, execute, floats, tensor

n, m = Dim("n"), Dim("m")


def test_kinds_of_dim():
    assert [type(dim) for dim in (Dim(3), n, n + 1, n - n)] == [
        StaticDim,
        SymbolicDim,
        AlgebraicDim,
        StaticDim,
    ]
    assert (int(Dim(3)), Dim(3).dim, n.name, repr(n), repr(Dim(3))) == (
        3,
        3,
        "n",
        "Dim('n')",
        "Dim(3)",
    )
    assert Dim(2) < 3 <= Dim(3)
    assert {Dim(3): 1, n: 2} == {3: 1, "n": 2}
    assert pickle.loads(pickle.dumps(n + 1)) == copy.deepcopy(n + 1) == n + 1


def test_expressions_normalise():
    assert n + 1 == 1 + n
    assert n * 4 // 2 == n * 2 == n + n
    assert (n + 1) * (m - 1) == n * m - n + m - 1
    assert n * m // "m" == n
    assert Dim(-7) // 2 == -3
    assert n != m
    assert list((n * m + 1).parameters) == [m, n]
    assert (n * m + 1).substitute({"n": 3}) == 3 * m + 1


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Dim("not a name"), ValueError),
        (lambda: Dim(np.int64(3)), TypeError),
        (lambda: int(n), TypeError),
        (lambda: range(Dim(3)), TypeError),
        (lambda: n % 2, TypeError),
        (lambda: n < m, TypeError),
        (lambda: n // 0, ZeroDivisionError),
        (lambda: StaticDim("n"), TypeError),
        (lambda: Shape("batch"), TypeError),
        (lambda: tensor(-1), TypeError),
        (lambda: TensorType(DType.float32, [1]), TypeError),
        (lambda: TensorType(np.float32, [1], CPU), TypeError),
        (lambda: TensorType(DType.float32, [1], "cpu"), TypeError),
        (lambda: tensor("n").num_elements(), RuntimeError),
        (lambda: DType.from_numpy(np.complex64), ValueError),
    ],
)
def test_refused(make, error):
    with pytest.raises(error):
        make()


def test_types():
    type = tensor(2, 0)
    assert type == tensor(2, 0) != buffer(2, 0)
    assert len({type, tensor(2, 0), buffer(2, 0), tensor(2, 0, device=DeviceRef.GPU())}) == 3
    assert (type.rank, type.num_elements()) == (2, 0)
    assert type.as_buffer().as_tensor() == type
    assert type.as_buffer().cast(DType.int8) == BufferType(DType.int8, [2, 0], CPU)
    shape = Shape([2, "n", 3])
    assert (shape, shape.rank, shape.static_dims) == ([2, n, 3], 3, [2, 3])


def test_devices():
    assert DeviceRef.GPU(1) == DeviceRef("gpu", 1) == DeviceRef.from_device(Accelerator(1))
    assert DeviceRef.GPU(1).to_device() == Accelerator(1)
    assert DeviceRef.GPU(0) not in (DeviceRef.GPU(1), DeviceRef.CPU(0))


def test_dtypes():
    assert all(DType.from_numpy(dtype.to_numpy()) is dtype for dtype in DType)
    assert (DType.bfloat16.size_in_bytes, DType.float4_e2m1fn.size_in_bits) == (2, 4)
    assert DType.uint8.is_integral() and DType.float16.is_half() and not DType.bool.is_float()
    assert finfo(DType.float16).max == 65504


ABSORBS = {
    "uint8": "",
    "uint16": "uint8",
    "uint32": "uint8 uint16",
    "uint64": "uint8 uint16 uint32",
    "int8": "",
    "int16": "int8 uint8",
    "int32": "int8 uint8 int16 uint16",
    "int64": "int8 uint8 int16 uint16 int32 uint32",
    "float16": "int8 uint8",
    "bfloat16": "int8 uint8",
    "float32": "int8 uint8 int16 uint16 float16 bfloat16",
    "float64": "int8 uint8 int16 uint16 int32 uint32 float16 bfloat16 float32",
}


def test_promotion_table():
    for a, b in itertools.product([*ABSORBS, "bool"], repeat=2):
        winners = [x for x, y in ((a, b), (b, a)) if y in (x, "bool", *ABSORBS.get(x, "").split())]
        if winners:
            assert promote_dtypes(DType[a], DType[b]) is DType[winners[0]]
        else:
            with pytest.raises(ValueError, match="neither"):
                promote_dtypes(DType[a], DType[b])


def test_outside_data_takes_the_tensors_dtype():
    def forward(x, small):
        return x + 1e300, np.float64(0.5) * x, np.arange(2) + x, small @ x, small + np.int64(3)

    x, small = np.float32([1, 2]), np.int8([3, 4])
    expected = [x * np.inf, x / 2, np.float32([1, 3]), np.float32(11), np.int8([6, 7])]
    assert_close(evaluate(forward, x, small), expected)


def test_a_dim_is_an_int64_tensor():
    def forward(x):
        size = x.shape[0]
        return x + size, size * x, TensorValue(size), TensorValue(x.shape), size, x.shape

    found = evaluate(forward, np.int8([1, 2, 3]), symbolic=True)
    assert [one.tolist() for one in found] == [[4, 5, 6], [3, 6, 9], 3, [3], 3, [3]]
    assert {one.dtype for one in found} == {np.dtype(np.int64)}


def test_a_doubled_dim_is_the_same_however_it_was_made():
    x = floats(3)
    found = evaluate(lambda x: ops.concat([x, x]) + ops.tile(x, [2]), x, symbolic=True)
    assert_close(found, np.tile(2 * x, 2))


def test_a_symbolic_quotient_rounds_down():
    graph = build(lambda x, y: [(n - m) // 2, n // (m - 7)], tensor(n), tensor(m))
    assert [int(x) for x in execute(graph, floats(3), floats(5))] == [-1, -2]


def test_rebind_is_checked_in_the_run():
    graph = build(lambda x, y: x + y.rebind([n], "lengths differ"), tensor(n), tensor(m))
    assert execute(graph, [1.0], [2.0])[0] == 3
    with pytest.raises(ValueError, match="lengths differ"):
        execute(graph, [1.0], [2.0, 3.0])


def test_a_new_symbol_used_twice_is_one_size():
    graph = build(lambda x: x.rebind(["k", "k"]), tensor(n, m))
    with pytest.raises(ValueError, match="rebind"):
        execute(graph, floats(2, 3))


def test_a_symbol_that_the_data_decides_can_be_used():
    def forward(x):
        found = ops.nonzero(x, "k")
        return ops.range(0, found.shape[0] + 1, dtype=DType.int64, device=CPU)

    assert evaluate(forward, [1, 0, 2]).tolist() == [0, 1, 2]


def test_an_input_cannot_have_an_algebraic_dim():
    with pytest.raises(ValueError, match=r"n \+ 1"):
        Graph("g", input_types=[tensor(n + 1)])


def test_constants():
    source = np.float32([1, 2])

    def forward():
        kept = ops.constant(source)
        source[0] = 9
        big = ops.constant([2**64 - 1], DType.uint64, CPU)
        return kept, ops.constant(np.array(7)), big, ops.constant(True, DType.bool, CPU)

    expected = [np.float32([1, 2]), np.int64(7), np.uint64([2**64 - 1]), np.True_]
    assert_close(evaluate(forward), expected)
