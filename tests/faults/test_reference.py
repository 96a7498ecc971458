"""The reference is right where other runtimes have been wrong, before and after our own passes."""

import numpy as np
import pytest

import refgraph
from refgraph.ir import dtypes
from refgraph.onnx import from_proto, to_proto
from refgraph.passes import fold_constants, inline_calls
from tests import support
from tests.faults.cases import WRONG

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
