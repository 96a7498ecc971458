"""Inputs and outputs of the types that NumPy lacks reach the real runtimes, bit for bit."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from refgraph.backends import resolve
from refgraph.backends.adapters import for_onnxruntime, for_openvino
from refgraph.check import check
from tests import support

BOTH = ["bfloat16", "float8e4m3fn", "float8e5m2", "int4", "uint4"]
CASES = [(for_onnxruntime, name) for name in [*BOTH, "float8e4m3fnuz", "float8e5m2fnuz"]]
CASES += [(for_openvino, name) for name in [*BOTH, "float4e2m1"]]
BF16 = ml_dtypes.bfloat16


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 25]> {text}')


@pytest.mark.parametrize(("adapter", "name"), CASES)
@pytest.mark.parametrize("shape", [(), (3, 3), (0, 2)])
def test_each_type_goes_in_and_comes_out(adapter, name, shape):
    code = onnx.TensorProto.DataType.Value(name.upper())
    dtype, dims = onnx.helper.tensor_dtype_to_np_dtype(code), list(shape) or ""
    sign = 1 if name == "uint4" else -1
    # Transposed, so that a copy of the memory would have the wrong order.
    numbers = np.resize(np.float32([3 * sign, 1, 0, 2, 4 * sign, 6, 1]), shape[::-1]).T
    model = parse(
        f"g ({name}{dims} a, float{dims} b) => (float{dims} c, {name}{dims} d)"
        f" {{ c = Cast<to = 1>(a)  d = Cast<to = {code}>(b) }}"
    )
    c, d = adapter.prepare(model)({"a": numbers.astype(dtype), "b": numbers})
    np.testing.assert_array_equal(c, numbers, strict=True)
    assert d.dtype == dtype
    np.testing.assert_array_equal(d.astype(np.float32), numbers, strict=True)


@pytest.mark.parametrize("adapter", [for_onnxruntime, for_openvino])
def test_a_later_run_leaves_earlier_results_alone(adapter):
    text = "g (float[2] x) => (bfloat16[2] y, float[2] z) { y = Cast<to = 16>(x)  z = Neg(x) }"
    run = adapter.prepare(parse(text))
    first = run({"x": np.float32([1, 2])})
    run({"x": np.float32([5, 6])})
    assert [x.tolist() for x in first] == [[1, 2], [-1, -2]]


def test_onnxruntime_gives_sequences_and_strings_beside_bfloat16():
    model = parse(
        "g (bfloat16[2] x) => (seq(float[2]) s, bfloat16[2] y, string[2] t) { y = Identity(x)"
        "  f = Cast<to = 1>(x)  s = SequenceConstruct(f, f)  t = Cast<to = 8>(f) }"
    )
    s, y, t = for_onnxruntime.prepare(model)({"x": np.array([1.5, -2], BF16)})
    assert [x.tolist() for x in (*s, y, t)] == [[1.5, -2]] * 3 + [["1.5", "-2"]]


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_check_judges_them(backend):
    model = support.parse(
        "g (bfloat16[5] x) => (bfloat16[5] y)"
        " { a = Cast<to = 1>(x)  b = Neg(a)  y = Cast<to = 16>(b) }"
    )
    assert check(model, backend=backend).verdict == "conforms"


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_reproducer_s_copy_of_the_adapter_needs_no_refgraph(backend):
    source = resolve.find(backend, "backend", {}).adapter_source()
    assert "refgraph" not in source
    exec(source, namespace := {"__name__": "adapter"})
    model = parse("g (bfloat16[1] x) => (float[1] y) { y = Cast<to = 1>(x) }")
    assert namespace["prepare"](model)({"x": np.array([0.75], BF16)})[0].tolist() == [0.75]
