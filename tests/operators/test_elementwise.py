"""The exact elementwise operators: integers, special values, old versions, and following dims."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from refgraph import GraphError
from refgraph.interpreter.eager import eager_under
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from refgraph.semantics.verify import verify
from tests.support import apply, assert_same, one_node, onnxruntime_run, program, run

inf, nan = math.inf, math.nan
INTEGERS = [np.int8, np.int32, np.int64, np.uint8, np.uint64]


def edges(dtype):
    """Values at which narrow or floating arithmetic goes wrong."""
    info = np.iinfo(dtype)
    near = [n + step for n in (0, 7, 64, 2**24, 2**31, 2**53) for step in (-1, 0, 1)]
    values = {*near, *(-n for n in near), info.min, info.min + 1, info.max - 1, info.max}
    return sorted(n for n in values if info.min <= n <= info.max)


def wrapped(values, dtype):
    return np.array([n % 2**64 for n in values], np.uint64).astype(dtype)


def is_undefined(name, *operands, opset=28, **attributes):
    policy = Canonical()
    eager_under(policy, opset).step(name, *operands, **attributes)
    return any(event.question.undefined for event in policy.events)


def verdict(name, operands, result, profile="default", **options):
    model, feeds = one_node(name, *operands, **options)
    return judge(from_proto(model), feeds, [result], profile=profile).verdict


# Integers, against Python's


def truncated_remainder(a, b):
    return abs(a) % abs(b) * (-1 if a < 0 else 1)


ON_INTEGERS = [
    ("Max", {}, max),
    ("Min", {}, min),
    ("Div", {}, lambda a, b: (a - truncated_remainder(a, b)) // b if b else 0),
    ("Mod", {}, lambda a, b: a % b if b else 0),
    ("Mod", {"fmod": 1}, lambda a, b: truncated_remainder(a, b) if b else 0),
    ("BitwiseAnd", {}, operator.and_),
    ("BitwiseOr", {}, operator.or_),
    ("BitwiseXor", {}, operator.xor),
    ("BitShift", {"direction": "LEFT"}, lambda a, b: a << (b if 0 <= b < 64 else 64)),
    ("BitShift", {"direction": "RIGHT"}, lambda a, b: a >> (b if 0 <= b < 64 else 64)),
    ("Equal", {}, operator.eq),
    ("Less", {}, operator.lt),
    ("Greater", {}, operator.gt),
    ("LessOrEqual", {}, operator.le),
    ("GreaterOrEqual", {}, operator.ge),
]


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(("name", "attributes", "formula"), ON_INTEGERS)
def test_integers_are_exact_at_full_width(name, attributes, formula, dtype):
    values = edges(dtype)
    x = np.array(values, dtype)
    expected = [formula(a, b) for a in values for b in values]
    kind = bool if isinstance(expected[0], bool) else dtype
    assert_same(apply(name, x[:, None], x, **attributes).ravel(), wrapped(expected, kind))


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
@pytest.mark.parametrize(
    ("name", "attributes", "formula"),
    [
        ("Neg", {}, operator.neg),
        ("Abs", {}, abs),
        ("BitwiseNot", {}, operator.invert),
        ("Sign", {}, lambda n: (n > 0) - (n < 0)),
        ("Relu", {}, lambda n: max(n, 0)),
        ("Clip", {}, lambda n: n),
        # Truncating n - 1.5 toward zero takes 2 from a positive n.
        (
            "Shrink",
            {"lambd": 6.5, "bias": 1.5},
            lambda n: n - 2 if n > 6 else n + 2 if n < -6 else 0,
        ),
    ],
)
def test_functions_of_one_integer(name, attributes, formula, dtype):
    values = edges(dtype)
    expected = wrapped(map(formula, values), dtype)
    assert_same(apply(name, np.array(values, dtype), **attributes), expected)


@pytest.mark.parametrize("exponent_type", [np.int64, np.uint8, np.float32])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_powers_are_exact_and_wrap(dtype, exponent_type):
    bases, counts = edges(dtype), [0, 1, 2, 3, 20, 63, 255]
    found = apply("Pow", np.array(bases, dtype)[:, None], np.array(counts, exponent_type))
    assert_same(found.ravel(), wrapped([a**b for a in bases for b in counts], dtype))


def test_a_huge_exponent_keeps_its_parity():
    odd = [2**53 + 1, -(2**53) - 1]
    assert_same(apply("Pow", [-1.0], odd), [-1.0, -1.0])
    assert_same(apply("Pow", [-1], odd), [-1, -1])
    assert_same(apply("Pow", [-1], [1e30]), [1])


def test_a_square_broadcasts_against_its_exponent():
    assert_same(apply("Pow", [3.0, -4.0], [[2]]), [[9.0, 16.0]])
    assert_same(apply("Pow", 3, 2.0), 9)


def test_clip_and_sign_see_the_whole_of_an_int64():
    x = [2**32, -(2**32), 2**40 + 5, 3]
    assert_same(apply("Clip", x, 0, 9), [9, 0, 9, 3])
    assert_same(apply("Sign", x), [1, -1, 1, 1])


def test_what_is_undefined_for_integers():
    least = np.int32([-(2**31)])
    assert is_undefined("Neg", least) and is_undefined("Abs", least)
    assert is_undefined("Mod", [5], [0]) and not is_undefined("Mod", least, np.int32([-1]))
    assert is_undefined("Pow", [2], [63]) and not is_undefined("Pow", [-2], [63])
    assert is_undefined("Pow", [2], [-1]) and is_undefined("Pow", [-2], [0.5])
    assert not is_undefined("Pow", [1, -1], [-3]) and is_undefined("Pow", [-1], [-0.5])
    assert is_undefined("PRelu", [-(2**62)], [4]) and not is_undefined("PRelu", [2**62], [4])
    far = np.uint8([1]), np.uint8([8])
    assert is_undefined("BitShift", *far, direction="LEFT", opset=11)
    assert not is_undefined("BitShift", *far, direction="LEFT")
    assert_same(apply("Pow", [2, 0, -1], [-1]), [0, 0, -1])


def test_erf_of_integers():
    assert_same(apply("Erf", [-9, -1, 0, 5, 6], opset=9), [-1, 0, 0, 0, 1])
    assert verdict("Erf", [[4]], np.array([1]), opset=9) == "conforms"


# Special values


def test_remainders_of_special_values():
    a = [0.0, -0.0, inf, 1.0, 3.0, -3.0, -4.0, nan]
    b = [-2.0, 2.0, 2.0, 0.0, inf, inf, 2.0, 1.0]
    assert_same(apply("Mod", a, b), [-0.0, 0.0, nan, nan, 3.0, inf, 0.0, nan])
    assert_same(apply("Mod", a, b, fmod=1), [0.0, -0.0, nan, nan, 3.0, -3.0, -0.0, nan])


def test_where_only_selects():
    assert_same(apply("Where", [True, False], [-0.0, nan], [inf, -0.0]), [-0.0, -0.0])
    assert_same(apply("Where", [True, False], "a", ["b", "c"]), ["a", "c"])
    assert_same(apply("Equal", "a", ["a", "A"]), [True, False])


LARGEST = float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    ("name", "operands", "canonical", "other"),
    [
        ("Min", [[nan, 1.0], [1.0, nan]], [nan, nan], [1.0, nan]),
        ("Min", [[nan, 1.0], [1.0, nan]], [nan, nan], [nan, 1.0]),
        ("Max", [[nan, 1.0], [1.0, nan]], [nan, nan], [1.0, 1.0]),
        ("Max", [[0.0, -0.0], [-0.0, 0.0]], [0.0, 0.0], [0.0, -0.0]),
        ("Min", [[0.0, -0.0], [-0.0, 0.0]], [-0.0, -0.0], [0.0, -0.0]),
        ("Relu", [[nan, -0.0]], [nan, 0.0], [0.0, -0.0]),
        ("Celu", [[nan]], [nan], [0.0]),
        ("Clip", [[nan], 1.0, 2.0], [nan], [1.0]),
        ("Clip", [[nan], 1.0, 2.0], [nan], [2.0]),
        ("Sign", [[nan]], [nan], [0.0]),
        ("Sign", [[-0.0]], [0.0], [-0.0]),
        ("Pow", [[-inf, -0.0], 0.5], [inf, 0.0], [nan, -0.0]),
    ],
)
def test_only_the_strict_profile_pins_nans_and_zeros(name, operands, canonical, other):
    assert_same(apply(name, *operands), canonical)
    assert verdict(name, operands, np.float32(other)) == "conforms"
    assert verdict(name, operands, np.float32(other), "strict") == "violation"
    assert verdict(name, operands, np.full(len(other), 7, np.float32)) == "violation"


def test_an_omitted_bound_is_the_last_finite_value_or_none():
    assert_same(apply("Clip", [-inf, inf], 0.0), [0.0, LARGEST])
    assert_same(apply("Clip", np.float16([-inf, inf])), np.float16([-65504, 65504]))
    assert verdict("Clip", [[inf], 0.0], np.float32([inf])) == "conforms"


def test_a_threshold_may_be_rounded_to_the_dtype():
    x = np.float16([0.3])  # just above 0.3
    assert_same(apply("ThresholdedRelu", x, alpha=0.3), x)
    assert verdict("ThresholdedRelu", [x], np.float16([0]), alpha=0.3) == "conforms"


def test_shrink_keeps_all_of_a_float64():
    # onnxruntime takes it through float32, for which the text gives no ground.
    x = np.array([0.665762120189729, 1e200])
    assert_same(apply("Shrink", x), x)


def test_a_sum_rounds_once():
    terms = [np.float16([n]) for n in (60000, 60000, 0.5, -60000, -60000)]
    assert_same(apply("Sum", *terms), np.float16([0.5]))
    assert_same(apply("Mean", *terms[:2]), np.float16([60000]))


# Against onnxruntime. Quarters and powers of two keep the arithmetic exact.

QUARTERS = st.integers(-20, 20).map(lambda n: n / 4)
FLAG = st.integers(0, 1)
CASES = {
    # The opsets, the number of inputs, and the attributes.
    **dict.fromkeys(("Neg", "Abs", "Floor", "Ceil", "Relu"), ((7, 13, 14), 1, {})),
    **dict.fromkeys(("Round", "Sign", "IsNaN"), ((11, 13, 22), 1, {})),
    **dict.fromkeys(("Max", "Min", "Sum", "Mean"), ((8, 12, 13), 4, {})),
    **dict.fromkeys(("Less", "Greater"), ((7, 9, 13), 2, {})),
    **dict.fromkeys(("Equal", "LessOrEqual", "GreaterOrEqual"), ((12, 16, 19), 2, {})),
    "Mod": ((10, 13), 2, {"fmod": st.just(1)}),
    "Clip": ((7, 10), 1, {"min": st.just(-1.5), "max": QUARTERS.map(abs)}),
    "IsInf": ((10, 20), 1, {"detect_negative": FLAG, "detect_positive": FLAG}),
    "LeakyRelu": ((7, 16), 1, {"alpha": QUARTERS}),
    "ThresholdedRelu": ((10, 22), 1, {"alpha": QUARTERS}),
    "HardSigmoid": ((7, 22), 1, {"alpha": QUARTERS, "beta": QUARTERS}),
    "Shrink": ((9,), 1, {"lambd": QUARTERS, "bias": QUARTERS}),
}


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=12)
@given(data=st.data())
def test_agrees_with_onnxruntime(name, data):
    opsets, count, attributes = CASES[name]
    elements = QUARTERS | st.sampled_from([inf, -inf]) if name[:2] == "Is" else QUARTERS
    shapes = data.draw(arrays.mutually_broadcastable_shapes(num_shapes=count, max_dims=3))
    inputs = [data.draw(arrays.arrays("f4", s, elements=elements)) for s in shapes.input_shapes]
    options = data.draw(st.fixed_dictionaries({"opset": st.sampled_from(opsets), **attributes}))
    (expected,) = onnxruntime_run(*one_node(name, *inputs, **options))
    np.testing.assert_array_equal(apply(name, *inputs, **options), expected, strict=True)


@pytest.mark.parametrize(
    ("name", "operands", "opset"),
    [
        *((name, [[[True], [False]], [True, False]], 7) for name in ("And", "Or", "Xor")),
        *((name, [[1.0, 8.0], [4.0, 2.0]], 7) for name in ("Max", "Min", "Sum", "Mean", "Pow")),
        ("PRelu", [[[[-1.0, -2.0], [-3.0, 4.0]]], [[0.5], [-2.0]]], 7),
        ("Clip", [[-5.0, 0.0, 5.0], None, 1.0], 11),
        ("Clip", [[-5.0, 0.0, 5.0], [2.0], [1.0]], 13),
        ("Where", [[[True], [False]], [1, 2], 3], 9),
    ],
)
def test_old_and_odd_forms_agree_with_onnxruntime(name, operands, opset):
    (expected,) = onnxruntime_run(*one_node(name, *operands, opset=opset))
    assert_same(apply(name, *operands, opset=opset), expected)


# Types and dims

n, m = dims.symbol("n"), dims.symbol("m")


def on_shape(body, declared="n, m, 3"):
    """A graph in which `s` is the shape of `x`, and whose result is `y`."""
    return f"""g (float[{declared}] x) => (y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 minus = {{-1}}>
        {{ s = Shape(x) {body} }}"""


def propagated(text):
    y = verify(program(text)).types["y"]
    return (y.symbolic if y.data is None else y.data).tolist()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Neg(s)", [-n, -m, -3]),
        ("t = Neg(s) y = Abs(t)", [n, m, 3]),
        ("y = Max(s, minus, one)", [dims.maximum(n, 1), dims.maximum(m, 1), 3]),
        ("y = Min(s, zero)", [0, 0, 0]),
        ("y = Clip(s, minus, two)", [dims.minimum(n, 2), dims.minimum(m, 2), 2]),
        ("y = Div(s, two)", [n // 2, m // 2, 1]),
        ("t = Neg(s) y = Div(t, two)", [UNKNOWN] * 3),
        ("y = Mod(s, two)", [n % 2, m % 2, 1]),
        ("t = Neg(s) y = Mod<fmod=1>(t, two)", [UNKNOWN] * 3),
        ("e = Equal(s, minus) y = Where(e, one, s)", [n, m, 3]),
        ("e = Equal(s, one) y = Where(e, two, s)", [UNKNOWN, UNKNOWN, 3]),
        ("e = Less(s, zero) y = Not(e)", [True] * 3),
        ("y = GreaterOrEqual(s, two)", [UNKNOWN, UNKNOWN, True]),
        ("y = LessOrEqual(s, two)", [UNKNOWN, UNKNOWN, False]),
        ("a = Greater(s, one) b = Less(s, zero) y = And(a, b)", [False] * 3),
        ("a = Greater(s, one) b = Greater(s, minus) y = Or(a, b)", [True] * 3),
        ("a = Greater(s, one) b = Greater(s, minus) y = Xor(a, b)", [UNKNOWN, UNKNOWN, False]),
    ],
)
def test_dims_are_propagated_to_what_runs_give(body, expected):
    assert propagated(on_shape(body)) == expected
    for sizes in ({"n": 0, "m": 1}, {"n": 5, "m": 2}):
        (y,) = run(on_shape(body), x=np.zeros((*sizes.values(), 3), np.float32))
        for dim, value in zip(expected, y.tolist(), strict=True):
            assert dim == UNKNOWN or dims.substitute(dim, sizes) == value
        assert propagated(on_shape(body, "{n}, {m}, 3".format(**sizes))) == y.tolist()


@pytest.mark.parametrize("name", ["Div", "Mod"])
def test_a_constant_division_by_zero_is_left_to_the_run(name):
    text = on_shape(f"y = {name}(two, zero)")
    assert verify(program(text)).types["y"].data is None
    assert_same(run(text, x=np.zeros((1, 1, 3), np.float32))[0], 0)


def test_one_unknown_size_does_not_lose_the_others():
    text = on_shape("e = Equal(s, minus) y = Where(e, one, s)", "n, ?, 3")
    first, _, last = propagated(text)
    assert (first, last) == (n, 3)


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("Sum(a, b, a)", (n, m)),
        ("Pow(a, b)", (n, m)),
        ("Mod<fmod=1>(a, b)", (n, m)),
        ("Mish(a)", (n, 1)),
        ("SwiGLU(a, c)", (4, 1)),
        ("PRelu(c, a)", (4, 1)),
    ],
)
def test_shapes_stay_symbolic(node, shape):
    text = f"g (float[n, 1] a, float[m] b, float[4, 1] c) => (y) {{ y = {node} }}"
    assert verify(program(text, opset=28 if "GLU" in node else 21)).types["y"].shape == shape


def test_a_dtype_is_refused_before_the_version_that_brought_it():
    with pytest.raises(GraphError, match="at opset 11"):
        apply("Max", [1], [2], opset=11)
