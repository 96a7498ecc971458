"""The checker convicts the released tools where they are wrong, and only there."""

import importlib.metadata
from contextlib import closing

import numpy as np
import pytest

from refgraph.backends.adapters import BUILT_IN
from refgraph.backends.backend import Backend
from refgraph.check.case import Case, Settings
from refgraph.check.pipeline import examine
from refgraph.check.system import SystemUnderTest
from refgraph.onnx.files import with_original
from refgraph.oracle.profile import Profile
from tests.faults.cases import UNSPECIFIED, VERSIONS, WRONG
from tests.faults.cases import Case as Written

TOOLS = {
    "onnx.inliner": ("optimizer", "onnx-inliner"),
    "onnx.reference": ("backend", "onnx-reference"),
    "onnxruntime": ("backend", "onnxruntime"),
    "onnxscript.optimizer": ("optimizer", "onnxscript"),
    "onnxsim": ("optimizer", "onnxsim"),
    "onnxslim": ("optimizer", "onnxslim"),
    "openvino": ("backend", "openvino"),
    "tract": ("backend", "tract"),
    "our passes": ("optimizer", "refgraph"),
    "our engine": ("backend", "refgraph-cpu"),
}
ONLY_STRICT = {
    "cast_fp16_round_trip",
    "fp16_cast_before_arithmetic",
    "negative_zero_plus_zero",
    "signed_zero_constants_merged",
    "where_keeps_negative_zero",
}
QUICK = ("onnxruntime", "our passes", "our engine")
PARAMS = [pytest.param(name, marks=[] if name in QUICK else pytest.mark.long) for name in TOOLS]
CANCELS = {"fp16_cast_before_arithmetic"}
"""With excess precision, its difference may be anything of its size."""
DRAWS_TWICE = {("openvino", "two_random_nodes_merged")}
"""The draws that it shows are not those that it subtracts."""


@pytest.fixture(scope="module", params=PARAMS)
def tool(request):
    """Its name in the case files, and a function from a case to a report. One worker serves all."""
    role, name = TOOLS[request.param]

    def report(case, profile="default"):
        settings = Settings(Profile(profile))
        system = SystemUnderTest(worker, settings)
        program, original = with_original(case.model)
        return examine(Case(program, case.inputs, original), system, settings)[0]

    with closing(Backend(name, role, {}, 60, 2**33)) as worker:
        yield request.param, report


def _is_as_recorded(name):
    role, adapter = TOOLS[name]
    return importlib.metadata.version(BUILT_IN[role][adapter].distribution) == VERSIONS.get(name)


def test_a_wrong_tool_is_convicted(tool):
    name, report = tool
    cases = [case for case in WRONG if name in case.wrong_on]
    if not cases or not _is_as_recorded(name):
        pytest.skip("no fault is known in this release")
    for case in cases:
        found = report(case, "strict" if case.name in ONLY_STRICT else "default")
        assert found.verdict == "violation" and found.node, (case.name, found)
        if case.name in ONLY_STRICT:
            due = "inconclusive" if case.name in CANCELS else "conforms"
            assert report(case).verdict == due, case.name


def test_a_right_tool_conforms(tool):
    name, report = tool
    if name in VERSIONS and not _is_as_recorded(name):
        pytest.skip("nothing is known of this release")
    for case in (case for case in WRONG if name in case.right_on or name not in VERSIONS):
        for profile in ("default", "strict") if case.name in ONLY_STRICT else ("default",):
            found = report(case, profile)
            due = "inconclusive" if (name, case.name) in DRAWS_TWICE else "conforms"
            assert found.verdict == due, (case.name, profile, found)


def test_no_alarm_where_onnx_fixes_no_answer(tool):
    _, report = tool
    for case in UNSPECIFIED:
        found = report(case)
        assert found.verdict not in ("violation", "crash"), (case.name, found)


def test_an_input_that_is_handed_straight_to_an_output_is_fed(tool):
    _, report = tool
    text = """<ir_version: 8, opset_import: ["" : 18]>
        g (float[1] a, float[1] b) => (float[1] y, float[1] z) { y = Neg(a)  z = Dropout(b) }"""
    feeds = {"b": np.float32([2]), "a": np.float32([1])}
    assert report(Written("", text, feeds, {})).verdict == "conforms"
