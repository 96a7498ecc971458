"""Each held-out fault shows on one small model, so a miss is the fuzzer's."""

import ast
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from benchmarks.backends import planting
from refgraph.notation import parse
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from tests.support import one_node

FILE = Path(planting.__file__).with_name("held_out.py")


@pytest.fixture(scope="module")
def backends():
    # A file of backends imports its neighbour by the bare name.
    with mock.patch.dict(sys.modules, planting=planting):
        return runpy.run_path(str(FILE))


def ramp(*shape):
    return np.linspace(-1, 2, np.prod(shape), dtype=np.float32).reshape(shape)


def graph(nodes, x, rank, constants=""):
    """A model from the float tensor `x` to `y`, and its feeds."""
    ports = f"(float{list(x.shape)} x) => (float[{','.join('?' * rank)}] y)"
    return parse(f"g {ports} {constants and f'<{constants}>'} {{ {nodes} }}"), {"x": x}


WITNESSES = {
    "softmax_sum_not_rescaled": one_node("Softmax", ramp(1, 100)),
    "gemm_bias_added_per_panel": one_node("Gemm", ramp(1, 129), ramp(129, 1), [5.0]),
    "layer_norm_counts_idle_lanes": one_node("LayerNormalization", ramp(1, 17), ramp(17)),
    "depthwise_tail_takes_first_biases": one_node(
        "Conv", ramp(1, 9, 3), ramp(9, 1, 2), ramp(9), group=9
    ),
    "cumsum_carries_one_block": one_node("CumSum", np.arange(257), 0),
    "same_lower_pads_at_the_end": one_node(
        "Conv", ramp(1, 1, 4), ramp(1, 1, 2), auto_pad="SAME_LOWER"
    ),
    "pytorch_half_pixel_is_half_pixel": one_node(
        "Resize", ramp(5), None, None, [1], coordinate_transformation_mode="pytorch_half_pixel"
    ),
    "gru_always_resets_first": one_node(
        "GRU", [[[0.1]]], *[ramp(1, 3, 1)] * 2, ramp(1, 6), hidden_size=1, linear_before_reset=1
    ),
    "depth_to_space_always_dcr": one_node(
        "DepthToSpace", ramp(1, 8, 1, 1), blocksize=2, mode="CRD"
    ),
    "scatter_product_overwrites": one_node("ScatterND", ramp(3), [[2]], [3.0], reduction="mul"),
    "twins_merged_despite_float_attributes": graph(
        "a = LeakyRelu<alpha=0.1>(x) b = LeakyRelu<alpha=0.5>(x) y = Add(a, b)", ramp(3), 1
    ),
    "slice_of_the_same_shape_removed": graph(
        "y = Slice(x, back, end, back, back)", ramp(3), 1, "int64[1] back={-1}, int64[1] end={-9}"
    ),
    "scale_into_gemm_misses_beta": graph(
        "p = Gemm(x, x, x) y = Mul(p, c)", ramp(2, 2), 2, "float c={3}"
    ),
    "root_of_square_cancelled": graph("s = Mul(x, x) y = Sqrt(s)", ramp(3), 1),
    "any_pad_mode_into_conv": graph(
        'p = Pad<mode="reflect">(x, pads) y = Conv(p, x)',
        ramp(1, 1, 3),
        3,
        "int64[6] pads={0, 0, 1, 0, 0, 1}",
    ),
    "byte_products_saturate_in_pairs": one_node(
        "MatMulInteger", np.uint8([[200, 200]]), np.int8([[100], [100]])
    ),
    "int4_zero_point_nibbles_swapped": graph(
        "y = DequantizeLinear<axis=0>(q, x, z)",
        ramp(2) + 2,
        1,
        # Two to a byte, the low half first.
        "uint4[2] q={119}, uint4[2] z={81}",
    ),
    "cast_to_float16_saturates": one_node("Cast", [1.0, 1e6], to=10),
    "attention_scale_ignored": one_node(
        "MultiHeadAttention", *[ramp(1, 2, 4)] * 3, domain="com.microsoft", num_heads=1, scale=0.1
    ),
    "regressor_weights_transposed": one_node(
        "LinearRegressor",
        ramp(1, 2),
        domain="ai.onnx.ml",
        coefficients=(1.0, 2.0, 3.0, 4.0),
        intercepts=(0.0, 0.0),
        targets=2,
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("name", WITNESSES)
def test_the_witness_tells_the_fault_from_the_reference(name, backends):
    model, feeds = WITNESSES[name]
    program = from_proto(model)
    assert judge(program, feeds, planting.reference(model, feeds)).verdict == "conforms"
    assert judge(program, feeds, backends[name](model, feeds)).verdict == "violation"


def test_every_fault_has_a_witness():
    functions = [x.name for x in ast.parse(FILE.read_text()).body if isinstance(x, ast.FunctionDef)]
    assert [name for name in functions if not name.startswith("_")] == list(WITNESSES)
    assert len(WITNESSES) == 20
