"""Cast, CastLike and BitCast."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from numpy import inf, nan

import refgraph
from refgraph.interpreter import eager
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.policies import Exact
from refgraph.ir import Tensor, dtypes
from refgraph.oracle import judge
from refgraph.semantics import typesets
from refgraph.semantics.verify import verify
from tests.support import apply, assert_same, one_node, onnxruntime_run, parse, program, run

CASTABLE = [dtype for dtype in dtypes.TABLE if dtype not in typesets.COMPLEX]
NARROW = [dtype for dtype in CASTABLE if dtypes.is_float(dtype) and dtype.itemsize <= 2]
PLAIN = [dtype for dtype in CASTABLE if dtype in typesets.INTS | typesets.IEEE | typesets.BOOL]


def cast(x, to, **options):
    return apply("Cast", x, to=dtypes.TABLE[np.dtype(to)].code, **options)


def floats(x, to, **options):
    return cast(x, to, **options).astype(np.float32)


@pytest.mark.parametrize("source", CASTABLE, ids=dtypes.name_of)
def test_one_goes_from_any_type_to_any_other_at_any_shape(source):
    op = eager()
    for to, shape in itertools.product(CASTABLE, [(), (2,), (0, 3)]):
        there = op.Cast(op.Cast(np.ones(shape, np.int64), to=source), to=to)
        assert there.value.array.dtype == to
        assert_same(op.Cast(there, to=dtypes.INT64).value.array, np.ones(shape, np.int64))


@pytest.mark.parametrize("to", [t for t in NARROW if t != dtypes.FLOAT8_E8M0], ids=dtypes.name_of)
def test_rounding_at_and_beside_every_tie(to):
    codes = np.arange(2 ** (dtypes.TABLE[to].bits - 1), dtype=f"u{to.itemsize}")
    with np.errstate(invalid="ignore"):
        values = codes.view(to).astype(np.float64)
    values = values[np.isfinite(values)]
    low, high = values[:-1], values[1:]
    ties = (low + high) / 2
    even = np.where(np.arange(len(ties)) % 2, high, low)
    for x, expected in [
        (np.nextafter(ties, 0), low),
        (ties, even),
        (np.nextafter(ties, inf), high),
    ]:
        assert_same(cast(x, to).astype(np.float64), expected)


@pytest.mark.parametrize(("to", "digits"), [(dtypes.FLOAT32, 24), (dtypes.BFLOAT16, 8)])
def test_a_long_integer_rounds_once(to, digits):
    step = 2 ** (63 - digits)
    tie = 2**62 + step // 2
    x = np.array([tie - 1, tie, tie + 1, -tie - 1, -(2**63)])
    expected = [2**62, 2**62, 2**62 + step, -(2**62) - step, -(2**63)]
    assert [int(n) for n in cast(x, to).astype(np.float64)] == expected
    assert float(cast(np.uint64(2**64 - 1), to)) == 2.0**64


def test_a_string_rounds_once():
    above_tie = "1.00000005960464477539062500000001"
    assert Fraction(above_tie) > 1 + Fraction(1, 2**24) == float(above_tie)
    assert_same(cast([above_tie, above_tie[:-8]], np.float32), [1 + 2.0**-23, 1.0])


@pytest.mark.parametrize(
    ("to", "saturated", "overflowed"),
    [
        (dtypes.FLOAT8_E4M3FN, 448, nan),
        (dtypes.FLOAT8_E4M3FNUZ, 240, nan),
        (dtypes.FLOAT8_E5M2, 57344, inf),
        (dtypes.FLOAT8_E5M2FNUZ, 57344, nan),
        (dtypes.FLOAT6_E2M3, 7.5, 7.5),
        (dtypes.FLOAT6_E3M2, 28, 28),
        (dtypes.FLOAT4_E2M1, 6, 6),
        (dtypes.FLOAT16, inf, inf),
    ],
)
def test_overflow(to, saturated, overflowed):
    x, signs = [1e6, inf, -1e6, -inf], np.float32([1, 1, -1, -1])
    assert_same(floats(x, to), signs * np.float32(saturated))
    assert_same(floats(x, to, saturate=0), signs * np.float32(overflowed))


@pytest.mark.parametrize(("opset", "expected"), [(19, nan), (23, nan), (24, 240.0)])
def test_an_infinity_saturates_in_fnuz_only_from_opset_24(opset, expected):
    assert_same(floats(["INF", "1e9"], dtypes.FLOAT8_E4M3FNUZ, opset=opset), [expected, 240.0])


@pytest.mark.parametrize(
    ("round_mode", "expected"),
    [("up", [1, 2, 2, 2]), ("down", [1, 1, 1, 1]), ("nearest", [1, 1, 2, 2])],
)
def test_powers_of_two(round_mode, expected):
    e8m0, edges = dtypes.FLOAT8_E8M0, np.array([0, 2.0**-128, 1.1 * 2.0**127, inf, nan])
    assert_same(floats([1, 1.25, 1.5, 1.75], e8m0, round_mode=round_mode), np.float32(expected))
    assert_same(
        floats(edges, e8m0, round_mode=round_mode), [2.0**-127] * 2 + [2.0**127] * 2 + [nan]
    )
    assert np.isnan(floats(edges, e8m0, round_mode=round_mode, saturate=0)).all()


def test_integers_wrap_and_floats_truncate_up_to_the_very_edge():
    assert cast([200, -129, 2**40 + 3], np.int8).tolist() == [-56, 127, 3]
    assert cast([9, -1], dtypes.INT4).astype(int).tolist() == [-7, -1]
    assert cast(np.array([-0.9, 255.9]), np.uint8).tolist() == [0, 255]
    edge = np.array([-(2.0**63), 2.0**63 - 1024, 2.0**63])
    assert cast(edge, np.int64).tolist() == [-(2**63), 2**63 - 1024, 0]
    assert cast([0.0, -0.0, nan, 1e-45], bool).tolist() == [False, False, True, True]


def test_strings():
    assert_same(
        cast(["+INF", "-inf", "nAn", "1E8", ".5", "1_0"], np.float32),
        [inf, -inf, nan, 1e8, 0.5, nan],
    )
    texts = ["9007199254740993", "-7", "100.5", "x", "1e999999999999999999999"]
    assert cast(texts, np.int64).tolist() == [2**53 + 1, -7, 100, 0, 0]
    assert cast([0.1, 1e10, -inf, nan], object).tolist() == ["0.1", "10000000000", "-INF", "NaN"]
    assert cast(np.uint64([2**64 - 1]), object).tolist() == [str(2**64 - 1)]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_float_survives_being_a_string(dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(1600), dtype)
    assert_same(cast(cast(x, object), dtype), x)


@pytest.mark.parametrize("opset", [7, 13, 21, 25])
def test_onnxruntime_agrees(opset):
    values = np.random.default_rng(opset).uniform(0, 127, 40)
    for source, to in itertools.product(PLAIN, PLAIN):
        code = dtypes.TABLE[to].code
        model, feeds = one_node("Cast", values.astype(source), to=code, opset=opset)
        assert_same(refgraph.compile(model).run(feeds)[0], onnxruntime_run(model, feeds)[0])


def test_onnxruntimes_spelling_is_allowed():
    model, feeds = one_node("Cast", [0.1, 1e10, 3.0, 1 / 3, -inf, nan], to=8, opset=21)
    assert (
        judge(refgraph.onnx.from_proto(model), feeds, onnxruntime_run(model, feeds)).verdict
        == "conforms"
    )


def test_casts_round_even_where_nothing_else_does():
    text = """g (float x) => (float third, float half, uint32 bits) <float three = {3}> {
      third = Div(x, three) h = Cast<to=10>(third) half = Cast<to=1>(h) bits = BitCast<to=12>(third)
    }"""
    main = verify(program(text, opset=26)).block
    results = Interpreter(Exact()).run(main, [Tensor.of(np.array(1, np.float32))])
    assert [x.array.item() for x in results] == [1 / 3, 1365 / 4096, 0x3EAAAAAB]


def test_only_the_strict_profile_insists_on_a_narrowing_cast():
    text = "g (float[2] x) => (float[2] y) { t = Cast<to=10>(x) u = Cast<to=1>(t) y = Sub(x, u) }"
    assert_same(run(text, x=[2048.5, 1e5])[0], [0.5, -inf])
    feeds, skipped = {"x": np.float32([2048.5, 4097])}, [np.zeros(2, np.float32)]
    assert judge(program(text), feeds, skipped).verdict == "inconclusive"
    assert judge(program(text), feeds, skipped, profile="strict").verdict == "violation"


def test_what_is_out_of_range_is_never_held_against_a_backend():
    to_int = program("g (float[3] x) => (int32[3] y) { y = Cast<to=6>(x) }")
    for result in ([-(2**31)] * 3, [2**31 - 1, 0, -(2**31)]):
        verdict = judge(to_int, {"x": np.float32([3e9, nan, -inf])}, [np.int32(result)]).verdict
        assert verdict == "inconclusive"
    feeds = {"x": np.float32([0.75, -1.5, 2.5])}
    assert judge(to_int, feeds, [np.int32([0, -1, 2])]).verdict == "conforms"
    assert judge(to_int, feeds, [np.int32([0, -2, 2])]).verdict == "violation"


def test_a_cast_through_an_integer_is_not_a_cast_to_bool():
    text = "g (float[3] x) => (bool[3] y) { t = Cast<to=6>(x) y = Cast<to=9>(t) }"
    assert run(text, x=[0.25, -0.125, 2])[0].tolist() == [False, False, True]


@pytest.mark.parametrize(("through", "shape"), [(6, "[n, 3]"), (3, "[?, 3]"), (1, "[?, ?]")])
@pytest.mark.parametrize("opset", [13, 21, 25])
def test_dims_are_propagated_through_wide_integers(through, shape, opset):
    text = f"""g (float[n, 3] x) => (y) {{
      s = Shape(x) t = Cast<to={through}>(s) u = Cast<to=7>(t) y = ConstantOfShape(u)
    }}"""
    assert str(refgraph.compile(parse(text, opset)).outputs[0].type) == f"float32{shape}"


def test_small_constants_are_propagated():
    text = """g (int64 like) => (y) <float[2] k = {2.9, 4}> {
      s = CastLike(k, like) y = ConstantOfShape(s)
    }"""
    assert refgraph.compile(parse(text)).outputs[0].type.shape == (2, 4)


def test_bit_casts_keep_every_bit():
    payloads = np.uint32([0x7F800001, 0xFFC12345, 0x80000000])
    assert_same(apply("BitCast", apply("BitCast", payloads, to=1), to=12), payloads)
    assert apply("BitCast", np.array([-1, -8], dtypes.INT4), to=21).astype(int).tolist() == [15, 8]
    assert float(apply("BitCast", np.array(15, dtypes.UINT4), to=23)) == -6
    assert apply("BitCast", np.complex64([1]), to=13).tolist() == [0x3F800000]
    across = np.arange(6, dtype=np.int32).reshape(2, 3).T
    assert_same(apply("BitCast", across, to=12), across.astype(np.uint32))
