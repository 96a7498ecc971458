"""The real functions: their values against mpmath, and their allowances against real kernels."""

import math

import mpmath
import numpy as np
import pytest
from mpmath import mpf

from refgraph.interpreter.eager import eager_under
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dtypes
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from refgraph.oracle.sampled import Sampled
from tests.support import apply, assert_same, one_node, onnxruntime_run

inf, nan = math.inf, math.nan


def logistic(x):
    return 1 / (1 + mpmath.exp(-x))


def softplus(x):
    return mpmath.log1p(mpmath.exp(x))


def tanh_gelu(x):
    with mpmath.workdps(400):
        inner = mpmath.sqrt(2 / mpmath.pi) * (x + mpf("0.044715") * x**3)
        return x * (1 + mpmath.tanh(inner)) / 2


def clamped(x):
    return max(0, min(1, x))


SAME_NAME = (
    "Sqrt Exp Expm1 Log Log1p Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"
)
FORMULAS = [
    *((name, {}, getattr(mpmath, name.lower())) for name in SAME_NAME.split()),
    ("Sigmoid", {}, logistic),
    ("Softplus", {}, softplus),
    ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ("Mish", {}, lambda x: x * mpmath.tanh(softplus(x))),
    ("Swish", {"alpha": 1.5}, lambda x: x * logistic(1.5 * x)),
    ("Gelu", {}, lambda x: x * mpmath.ncdf(x)),
    ("Gelu", {"approximate": "tanh"}, tanh_gelu),
    ("HardSigmoid", {"alpha": 0.25, "beta": 0.375}, lambda x: clamped(x / 4 + 0.375)),
    ("HardSwish", {}, lambda x: x * clamped(x / 6 + 0.5)),
    ("LeakyRelu", {"alpha": 3.0}, lambda x: 3 * x if x < 0 else x),
    ("Elu", {"alpha": -2.0}, lambda x: -2 * mpmath.expm1(x) if x < 0 else x),
    ("Selu", {"alpha": 2.0, "gamma": 3.0}, lambda x: 3 * (x if x > 0 else 2 * mpmath.expm1(x))),
    ("Celu", {"alpha": 3.0}, lambda x: max(0, x) + min(0, 3 * mpmath.expm1(x / 3))),
    ("Celu", {"alpha": -3.0}, lambda x: max(0, x) + min(0, -3 * mpmath.expm1(x / -3))),
    ("ThresholdedRelu", {"alpha": -0.5}, lambda x: x if x > -0.5 else 0),
    ("Shrink", {"bias": 0.25}, lambda x: x - mpmath.sign(x) / 4 if abs(x) > 0.5 else 0),
]
each_function = pytest.mark.parametrize(
    ("name", "attributes", "formula"), FORMULAS, ids=[name for name, *_ in FORMULAS]
)


def spread_out(dtype, count):
    """Tiny, ordinary and large values of both signs, and some next to 1."""
    random = np.random.default_rng(0)
    parts = [random.normal(0, scale, count) for scale in (1e-20, 1e-3, 0.5, 3, 25, 1e3)]
    return np.concatenate([*parts, random.normal(1, 1e-3, count)]).astype(dtype)


def precisely(formula, *operands):
    with mpmath.workdps(60):
        values = [formula(*map(mpf, map(float, row))) for row in zip(*operands, strict=True)]
        return np.array([nan if isinstance(y, mpmath.mpc) else float(y) for y in values])


def verdict(name, operands, result, **options):
    model, feeds = one_node(name, *operands, **options)
    return judge(from_proto(model), feeds, [result]).verdict


@pytest.mark.parametrize(
    ("name", "attributes", "formula", "dtype"),
    [
        (*row, dtype)
        for row in FORMULAS
        for dtype in ("float16", "bfloat16", "float32", "float64")
        if (row[0], dtype) != ("Shrink", "bfloat16")  # no version has it
    ],
)
def test_a_result_is_the_real_function_rounded_once(name, attributes, formula, dtype):
    x = spread_out(dtypes.BY_NAME[dtype], 8)
    found, exact = apply(name, x, **attributes), precisely(formula, x)
    assert found.dtype == x.dtype
    if dtype == "float64":
        np.testing.assert_allclose(found, exact, rtol=1e-12, atol=1e-300)
        return
    with np.errstate(over="ignore"):
        expected = dtypes.round_to(exact, x.dtype)
    np.testing.assert_array_equal(found.astype(float), expected.astype(float))


@each_function
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_tensors_keep_their_shape(name, attributes, formula, shape):
    for policy in (Canonical(), Sampled(3, width=4)):
        result = eager_under(policy).step(name, np.ones(shape, np.float32), **attributes)
        assert result.value.array.shape == shape


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Expm1", [-1.0, -0.0, inf]),
        ("Log1p", [nan, -0.0, inf]),
        ("Log", [nan, -inf, inf]),
        ("Tanh", [-1.0, -0.0, 1.0]),
        ("Sigmoid", [0.0, 0.5, 1.0]),
        ("Elu", [-1.0, -0.0, inf]),
        ("LeakyRelu", [-inf, -0.0, inf]),
        ("Gelu", [nan, -0.0, inf]),
        ("Mish", [nan, -0.0, inf]),
        ("HardSwish", [nan, -0.0, inf]),
        ("Softsign", [nan, -0.0, nan]),
    ],
)
def test_special_values(name, expected):
    assert_same(apply(name, [-inf, -0.0, inf, nan]), [*expected, nan])


def test_a_float_power_against_mpmath():
    random = np.random.default_rng(0)
    base = random.normal(0, 3, 200).astype(np.float32)
    for exponent in (random.normal(0, 4, 200), random.integers(-9, 9, 200), np.full(200, 2)):
        expected = precisely(mpmath.power, base, exponent).astype(np.float32)
        assert_same(apply("Pow", base, exponent), expected)


def test_gated_units_multiply_the_activation_of_the_first_input_by_the_second():
    a, b = np.random.default_rng(0).normal(0, 3, (2, 50)).astype(np.float16)
    swiglu = precisely(lambda a, b: a * logistic(2 * a) * b, a, b)
    assert_same(apply("SwiGLU", a, b, alpha=2.0), swiglu.astype(np.float16))
    geglu = precisely(lambda a, b: tanh_gelu(a) * b, a, b)
    assert_same(apply("GeGLU", a, b, approximate="tanh"), geglu.astype(np.float16))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("name", "attributes"), [row[:2] for row in FORMULAS if row[0] not in ("Expm1", "Log1p")]
)
def test_onnxruntime_is_inside_the_allowance(name, attributes, dtype):
    opset = 24 if name == "Swish" else 21
    x = spread_out(np.float32 if name == "Celu" else dtype, 100)[:, None]
    (result,) = onnxruntime_run(*one_node(name, x, opset=opset, **attributes))
    assert verdict(name, [x], result, opset=opset, **attributes) == "conforms"


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1.7, 11.3])
def test_onnxruntimes_powers_are_inside_the_allowance(exponent, dtype):
    operands = spread_out(dtype, 100)[:, None], np.array(exponent, dtype)
    (result,) = onnxruntime_run(*one_node("Pow", *operands, opset=21))
    assert verdict("Pow", operands, result) == "conforms"


@pytest.mark.long
@each_function
def test_an_error_of_sixteen_bits_is_outside_the_allowance(name, attributes, formula):
    x = np.float32([0.7, 0.9, 1.3, 1.6])
    right = apply(name, x, **attributes)
    assert verdict(name, [x], right, **attributes) == "conforms"
    assert verdict(name, [x], right * np.float32(1 + 2**-16), **attributes) == "violation"


@pytest.mark.parametrize(
    ("name", "x", "wrong"),
    [
        ("Gelu", -2.5, -0.0150843),  # its tanh form
        ("Expm1", 1e-8, 0.0),
        ("Log1p", 1e-8, 0.0),
        ("Softplus", 100.0, inf),
        ("Softplus", -10.0, 0.0),
        ("Sigmoid", -12.0, 0.0),
        ("Exp", -30.0, 0.0),
        ("Tanh", 5.0, 1.0),
    ],
)
def test_a_shortcut_is_outside_the_allowance(name, x, wrong):
    assert verdict(name, [[x]], np.float32([wrong])) == "violation"


@pytest.mark.parametrize(
    ("name", "x", "result"),
    [("Erf", 0.025591226, 0.028870778), ("Softplus", -67.66494, 2**-17), ("Tanh", 1e-9, 0.0)],
)
def test_the_absolute_errors_of_known_kernels_are_allowed(name, x, result):
    # Beside an ordinary value, since a result that may be zero proves nothing alone.
    ordinary = apply(name, [0.5, 1.0]).tolist()
    assert verdict(name, [[x, 0.5, 1.0]], np.float32([result, *ordinary])) == "conforms"


@pytest.mark.parametrize(
    ("name", "x", "low", "high"),
    [
        ("Sigmoid", [-100.0, -20.0, 20.0, 100.0], 0, 1),
        ("Softplus", [-100.0, -20.0], 0, 1),
        ("Tanh", [0.0, 1e-12, 20.0], 0, 1),
        ("Erf", [-20.0, -1e-12, 0.0], -1, 0),
        ("Cos", [0.0, math.pi, 1e9], -1, 1),
        ("Exp", [-200.0, -1e-12, 0.0], 0, 1),
        ("Log", [1.0, 1.0000001], 0, 1),
        ("Sqrt", [0.0, 0.99999994, 1.0], 0, 1),
        ("Cosh", [0.0, 1e-5], 1, 2),
        ("Acos", [1.0], 0, 1),
        ("Gelu", [0.0, 1e-30], 0, 1),
        ("Elu", [-50.0, -1e-12], -1, 0),
    ],
)
def test_sampled_error_stays_in_the_functions_range(name, x, low, high):
    for seed in range(4):
        y = eager_under(Sampled(seed, width=4)).step(name, x * 50).value.array
        assert low <= y.min() <= y.max() <= high
