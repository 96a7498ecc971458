"""The reference is right where other runtimes have been wrong, before and after our own passes."""

import numpy as np
import pytest

import refgraph
from refgraph.ir import dtypes
from refgraph.onnx import from_proto, to_proto
from refgraph.passes import fold_constants, inline_calls
from tests import support
from tests.faults.cases import UNSPECIFIED, WRONG

FORMS = {
    "as loaded": lambda program: program,
    "saved again": to_proto,
    "inlined and folded": lambda program: to_proto(fold_constants(inline_calls(program))),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", WRONG, ids=str)
def test_expected_value(case, form):
    model = refgraph.compile(FORMS[form](from_proto(case.model)))
    for port, found in zip(model.outputs, model.run(case.inputs), strict=True):
        expected = case.expected[port.name]
        if dtypes.is_float(expected.dtype) and np.any(expected[np.isfinite(expected)] % 1):
            # Some were worked out in float64, where each node here rounds to float32.
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(found, expected, rtol=1e-6)
        else:
            support.assert_same(found, expected)


CANONICAL = {
    "argmax_nan": [[1]],
    "averagepool_ceil_overhang": [[[[3, 9, 6]]]],
    "branch_initializer_shadows_outer_name": [[106]],
    "cast_float_to_int_out_of_range": [[0, 0, 0]],
    "cast_float_to_int_rounding": [[0, -1, 2]],
    "fp16_intermediate_precision": [[0]],
    "gather_out_of_range": refgraph.RunError,
    "int32_reducesum_overflow": [[-(2**31) + 4]],
    "int_div_by_zero": [[0]],
    "int_pow_negative_exponent": [[0]],
    "loop_input_shadows_outer_name": [[104]],
    "min_nan": [[np.nan, np.nan]],
    "reducemax_nan": [[np.nan, np.nan]],
    "reducemean_empty": [[np.nan]],
    "relu_sign_nan": [[np.nan], [np.nan]],
    "scatter_duplicate_indices": [[0, 7]],
    "sign_negative_zero": [[0.0]],
    "uint8_add_overflow": [[44]],
    "zero_trip_scan_output_shape": [np.zeros((0, 2))],
}


@pytest.mark.parametrize("case", UNSPECIFIED, ids=str)
def test_the_stated_canonical_answer(case):
    """The positions of `spec/differences-from-onnx.md`."""
    model = refgraph.compile(case.model)
    if case.name == "seeded_random":
        support.assert_same(model.run(case.inputs)[0], model.run(case.inputs)[0])
    elif CANONICAL[case.name] is refgraph.RunError:
        with pytest.raises(refgraph.RunError):
            model.run(case.inputs)
    else:
        for found, expected in zip(model.run(case.inputs), CANONICAL[case.name], strict=True):
            support.assert_same(found, np.array(expected, found.dtype))
