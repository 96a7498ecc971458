"""Worked values for the operators that move elements about, where runtimes go wrong or differ."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from refgraph import LimitError
from refgraph.interpreter import eager
from refgraph.interpreter.eager import eager_under
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dims
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from refgraph.semantics.domains.onnx.structure import fills, padding, scatter, search
from refgraph.semantics.verify import verify
from tests import support
from tests.support import apply, assert_same

MAX, MIN = 2**63 - 1, -(2**63)
inf, nan = np.inf, np.nan
EMPTY = np.zeros(0, np.int64)
MEAN = {"reduction": "mean"}

WORKED = {
    # onnxruntime reads this end as "to the front", but the text clamps it to the last element.
    "backward slice to the largest end": ("Slice", [[1, 2, 3], [2], [MAX], [0], [-1]], {}, EMPTY),
    "backward slice from before the front": ("Slice", [[1, 2, 3], [-7], [-9], [0], [-1]], {}, [1]),
    "the most negative step": ("Slice", [[1, 2, 3], [MAX], [MIN], [0], [MIN]], {}, [3]),
    "the largest step": ("Slice", [[1, 2, 3], [1], [MAX], [0], [MAX]], {}, [2]),
    "a slice of a string scalar": ("Slice", ["a", EMPTY, EMPTY], {}, "a"),
    # onnxruntime treats an empty list as an omitted one.
    "squeezing no axes": ("Squeeze", [[[1]], EMPTY], {}, [[1]]),
    "a scalar axis": ("Unsqueeze", [[1, 2], -1], {}, [[1], [2]]),
    "cropping past the data": ("Pad", [[1, 2, 3], [-5, 4], 9], {}, [9, 9]),
    "wrapping twice": ("Pad", [[1, 2], [3, 2]], {"mode": "wrap"}, [2, 1, 2, 1, 2, 1, 2]),
    "mirroring one element": ("Pad", [[7], [2, 1]], {"mode": "reflect"}, [7, 7, 7, 7]),
    "cropping before wrapping": ("Pad", [[1, 2, 3], [-1, 1]], {"mode": "wrap"}, [2, 3, 2]),
    "padding strings": ("Pad", [["a"], [1, 0]], {}, ["", "a"]),
    "padding with -0": ("Pad", [[1.0], [1, 0], -0.0], {}, [-0.0, 1.0]),
    "a triangle of strings": ("Trilu", [[["a"], ["b"]]], {}, [["a"], [""]]),
    "a triangle drops NaN": ("Trilu", [[[nan, -inf]], MAX], {}, [[0.0, 0.0]]),
    "a range across int64": ("Range", [MIN, MAX, MAX], {}, [MIN, -1, MAX - 1]),
    "a range past 2^53": ("Range", [2**60, 2**60 + 3, 2], {}, [2**60, 2**60 + 2]),
    "a range across int16": (
        "Range",
        np.int16([-30000, 30001, 30000]),
        {},
        np.int16([-30000, 0, 30000]),
    ),
    "a range wider than float32": (
        "Range",
        [-(2.0**127), 2.0**127, 2.0**127],
        {},
        [-(2.0**127), 0.0],
    ),
    # onnxruntime counts from the end here too, which the text allows only from opset 11.
    "a negative class at opset 9": ("OneHot", [[-1], 2, [0, 1]], {"opset": 9}, [[0, 0]]),
    "float classes": ("OneHot", [[1.9, -1.9], 2.5, ["", "x"]], {}, [["", "x"], ["", "x"]]),
    "a huge class": ("OneHot", [np.uint64([2**64 - 1]), 2, [0, 1]], {}, [[0, 0]]),
    "non-zero floats": ("NonZero", [[nan, -0.0, 1e-45]], {}, [[0, 2]]),
    "non-empty strings": ("NonZero", [["", "0"]], {}, [[1]]),
    # onnxruntime gives one row, as NumPy did; the text asks for none.
    "a non-zero scalar": ("NonZero", [5], {}, np.zeros((0, 1), np.int64)),
    "a mean of huge integers": ("ScatterND", [[MAX], [[0]], [MAX - 1]], MEAN, [MAX - 1]),
    "a mean of huge floats": (
        "ScatterElements",
        [np.float64([1e308, 1e308]), [0, 1, 1], np.float64([1e308, 1e308, -inf])],
        MEAN,
        np.float64([1e308, -inf]),
    ),
    "a mean counts the old value": (
        "ScatterElements",
        [[1.0, -0.0], [0, -2], [2.0, 6.0]],
        MEAN,
        [3.0, -0.0],
    ),
    "the larger zero": (
        "ScatterND",
        [[0.0, -0.0], [[0], [1]], [-0.0, 0.0]],
        {"reduction": "max"},
        [0.0, 0.0],
    ),
    "a sum is rounded once": (
        "ScatterND",
        [np.float16([2048]), [[0], [0]], np.float16([1, 1])],
        {"reduction": "add"},
        np.float16([2050]),
    ),
    "an empty index tuple": (
        "ScatterND",
        [[1, 2], np.zeros((2, 0), np.int64), [[10, 20], [100, 200]]],
        {"reduction": "add"},
        [111, 222],
    ),
    "the last update stays": ("ScatterElements", [[0, 0], [1, -1], [5, 7]], {}, [0, 7]),
    "a far circular write": (
        "TensorScatter",
        [[[0, 0, 0]], [[1, 2]], [MAX]],  # 2^63 - 1 leaves 1 when divided by 3
        {"axis": 1, "mode": "circular"},
        [[0, 1, 2]],
    ),
}


@pytest.mark.parametrize("case", WORKED)
def test_worked_value(case):
    name, inputs, options, expected = WORKED[case]
    assert_same(apply(name, *inputs, **options), expected)


def slice_by_the_text(items, start, end, step):
    size = len(items)
    start, end = (index + size if index < 0 else index for index in (start, end))
    if step > 0:
        start, end = min(max(start, 0), size), min(max(end, 0), size)
    else:
        start, end = min(max(start, 0), size - 1), min(max(end, -1), size - 1)
    return [items[index] for index in range(start, end, step)]


@pytest.mark.parametrize("size", [0, 1, 4])
def test_every_small_slice(size):
    op, x, indices = eager(), np.arange(size), [MIN, *range(-6, 7), MAX]
    for start, end, step in itertools.product(indices, indices, [-3, -1, 1, 2]):
        found = op.Slice(x, [start], [end], [0], [step]).tolist()
        assert found == slice_by_the_text(range(size), start, end, step)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth_undoes_depth_to_space(mode):
    x = np.arange(2 * 18 * 2 * 3).reshape(2, 18, 2, 3)
    spread = apply("DepthToSpace", x, blocksize=3, mode=mode)
    assert_same(apply("SpaceToDepth", spread, blocksize=3, mode=mode), x)


def test_top_k_orders_integers_at_full_width():
    assert_same(apply("TopK", [MIN, MAX - 1, MAX, MAX], [4], outputs=2)[1], [2, 3, 1, 0])
    assert_same(apply("TopK", np.uint8([0, 255, 0]), [3], outputs=2)[1], [1, 0, 2])


def test_unique_zeros_nans_and_strings():
    values, first, _, counts = apply("Unique", [nan, -0.0, 0.0, nan], outputs=4)
    assert_same(values, [-0.0, nan])
    assert (first.tolist(), counts.tolist()) == ([1, 0], [2, 2])
    words = [["b", "a"], ["a", "é"], ["a", "z"], ["b", "a"]]
    assert_same(apply("Unique", words, axis=0), [["a", "z"], ["a", "é"], ["b", "a"]])


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16])
def test_narrow_types_are_moved(dtype):
    x = np.array([[1, 2]], dtype)
    assert_same(apply("Pad", x, [0, 1, 0, 0]), np.array([[0, 1, 2]], dtype))
    assert_same(apply("Transpose", x), np.array([[1], [2]], dtype))
    assert_same(apply("ConstantOfShape", [2], value=x[0, 1:]), np.array([2, 2], dtype))


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("ConstantOfShape", [[10**6, 10**6]]),
        ("ConstantOfShape", [[0, 2**62, 2**62]]),
        ("Expand", [[1], [10**12]]),
        ("Range", [0, 10**12, 1]),
        ("Range", [0.0, 1e11, 0.1]),
        ("Range", np.float64([-1e308, 1e308, 1e-300])),
        ("Tile", [[1, 2], [MAX]]),
        ("Pad", [[1], [MAX, MAX]]),
        ("OneHot", [[0], 10**12, [0, 1]]),
    ],
)
def test_a_huge_result_is_refused_by_its_type(name, inputs):
    with pytest.raises(LimitError):
        apply(name, *inputs)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "question"),
    [
        ("ScatterND", [[0, 0], [[1], [-1]], [5, 7]], {}, scatter.REPEATED_TARGET),
        ("ScatterND", [[0, 0], [[1], [0]], [5, 7]], {}, None),
        ("TopK", [[1.0, nan], [1]], {}, search.UNORDERED_NAN),
        ("TopK", [[1, 2], [2]], {"sorted": 0}, search.ANY_ORDER),
        ("TopK", [[1, 1], [1]], {"sorted": 0}, None),
        ("Pad", [[1, 2, 3], [-1, 1]], {"mode": "wrap"}, padding.CROP_FIRST),
        ("Pad", [[1, 2, 3], [-1, 1]], {"mode": "edge"}, None),
        ("Range", [0.0, 0.3, 0.1], {}, fills.RANGE_LENGTH),
        ("Range", [0.0, 1.0, 0.1], {}, None),
        ("OneHot", [[nan], 2, [0, 1]], {}, fills.WILD_CLASS),
    ],
)
def test_a_question_is_raised_only_where_it_arises(name, inputs, attributes, question):
    policy = Canonical()
    eager_under(policy).step(name, *inputs, **attributes)
    assert [event.question for event in policy.events] == ([question] if question else [])


def rounding_cases():
    rng = np.random.default_rng(0)
    for ends in [(0, 1000, 0.1), (1e4, -3.2, -0.7), (-1e-3, 1e-3, 3e-6)]:
        yield "Range", list(np.float32(ends)), {"opset": 11}
    for reduction, scale in [("add", 1e-3), ("add", 1e6), ("mul", 0.01)]:
        data, updates = (np.float32(rng.normal(1, scale, size)) for size in (8, 4000))
        options = {"reduction": reduction, "opset": 18}
        yield "ScatterElements", [data, rng.integers(6, size=4000), updates], options


@pytest.mark.parametrize(("name", "inputs", "options"), list(rounding_cases()))
def test_the_allowance_admits_onnxruntime_and_not_a_fault(name, inputs, options):
    model, feeds = support.one_node(name, *inputs, **options)
    (result,) = support.onnxruntime_run(model, feeds)
    assert judge(from_proto(model), feeds, [result]).verdict == "conforms"
    assert judge(from_proto(model), feeds, [result * np.float32(1.01)]).verdict == "violation"


def test_rounding_may_decide_the_length_of_a_range():
    # In float32 the quotient is 3; the true quotient of these two floats is a little more.
    model, feeds = support.one_node("Range", 0.0, 0.3, 0.1)
    assert len(apply("Range", 0.0, 0.3, 0.1)) == 3
    for length, wrong in [(2, "conforms"), (3, "violation"), (4, "violation"), (5, "conforms")]:
        result = np.arange(length, dtype=np.float32) * np.float32(0.1)
        assert judge(from_proto(model), feeds, [result]).verdict != wrong


N, M = dims.symbol("N"), dims.symbol("M")
PRELUDE = """
    shape = Shape(x)
    zero = Constant<value_ints = [0]>()  one = Constant<value_ints = [1]>()
    two = Constant<value_ints = [2]>()  minus = Constant<value_ints = [-1]>()
    last = Constant<value_ints = [9223372036854775807]>()
    first = Constant<value_ints = [-9223372036854775807]>()
    n, m = Split<num_outputs = 2>(shape)
"""
SHAPE_PROGRAMS = {
    "s = Slice(shape, minus, first, zero, minus)  y = ConstantOfShape(s)": (M, N),
    "s = Concat<axis = 0>(m, one, n)  y = Expand(one, s)": (M, 1, N),
    "k = Size(x)  s = Unsqueeze(k, zero)  y = Reshape(x, s)": (N * M,),
    "a = Squeeze(n)  b = Size(x)  c = Add(a, b)  d = Squeeze(two)  y = Range(a, c, d)": (
        dims.ceil_divide(N * M, 2),
    ),
    "y = Slice(x, one, last)": (dims.maximum(N - 1, 0), M),
    "y = Slice(x, minus, first, one, minus)": (N, M),
    "h = Div(m, two)  y = Slice(x, zero, h, one)": (N, M // 2),
    "t = Concat<axis = 0>(x, x)  y, z = Split<num_outputs = 2>(t)": (N, M),
    "y = Tile(x, shape)": (N * N, M * M),
    "y, i = TopK<axis = 0>(x, m)": (M, M),
    # How PyTorch's exporter turns its order of pads into ONNX's.
    """p = Concat<axis = 0>(one, n)  z = ConstantOfShape<value = int64[1] {0}>(two)
       q = Concat<axis = 0>(p, z)  s = Concat<axis = 0>(minus, two)  r = Reshape(q, s)
       f = Slice(r, minus, first, zero, minus)  t = Transpose(f)  pads = Reshape(t, minus)
       y = Pad(x, pads)""": (N, M + N + 1),
    # An entry that might be -1 is settled by the number of elements.
    """p = Concat<axis = 0>(minus, zero, zero, zero)  t = Pad(x, p)
       k = Sub(n, one)  s = Concat<axis = 0>(k, m)  y = Reshape(t, s)""": (N - 1, M),
    "t = Slice(x, one, last)  k = Sub(n, one)  s = Concat<axis = 0>(k, m)  y = Reshape(t, s)": (
        dims.maximum(N - 1, 0),
        M,
    ),
}


@pytest.mark.parametrize("steps", SHAPE_PROGRAMS)
def test_sizes_are_propagated_through_a_sequence(steps):
    text = f"g (float[N, M] x) => (out) {{ {PRELUDE} {steps}  out = Identity(y) }}"
    (result,) = verify(support.program(text)).outputs
    assert result.shape == SHAPE_PROGRAMS[steps]
    (found,) = support.run(text, x=np.ones((5, 3), np.float32))
    assert found.shape == tuple(dims.substitute(dim, {"N": 5, "M": 3}) for dim in result.shape)
