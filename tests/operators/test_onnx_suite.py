"""ONNX's own node cases, through our backend, at their own tolerances."""

import tomllib
import unittest
import warnings
from pathlib import Path

import onnx.backend.test
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from refgraph.onnx import backend, from_proto
from refgraph.oracle import judge
from refgraph.semantics.choices import RANDOM

GROUPS = tomllib.loads(Path(__file__).with_name("onnx_suite_failures.toml").read_text())["group"]
REASONS = {f"test_{name}": group["reason"] for group in GROUPS for name in group["cases"]}


def plain(values):
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in values]


def compare(expected, found, case):
    """ONNX's comparison. It cannot look into a sequence of scalars, so it gets each item alone."""
    assert len(expected) == len(found)
    for one, other in zip(plain(expected), found, strict=True):
        if isinstance(one, list):
            assert isinstance(other, list)
            compare(one, other, case)
        else:
            onnx.backend.test.BackendTest.assert_similar_outputs(
                [one], [other], case.rtol, case.atol
            )


@pytest.fixture(scope="module")
def cases():
    """Making them takes many seconds, so it is not done when tests are merely collected."""
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


@pytest.fixture(scope="module")
def failures(cases):
    errors = {}
    for name, case in cases.items():
        try:
            prepared = backend.prepare(case.model)
            for inputs, outputs in case.data_sets:
                compare(outputs, prepared.run(plain(inputs)), case)
        except Exception as error:
            errors[name] = error
    return errors


def test_every_case_passes_unless_it_is_listed(cases, failures):
    assert {name: repr(error) for name, error in failures.items() if name not in REASONS} == {}
    assert len(cases) == 2228
    assert len(cases) - len(failures) == 2196


def test_every_listed_case_fails_for_its_reason(cases, failures):
    assert set(REASONS) - set(failures) == set()
    for name, reason in REASONS.items():
        case, error = cases[name], failures[name]
        assert isinstance(error, AssertionError), name
        program, ((inputs, outputs),) = from_proto(case.model), case.data_sets
        feeds = {port.name: x for port, x in zip(program.main.inputs, plain(inputs), strict=True)}
        judgement = judge(program, feeds, plain(outputs))
        if reason == "a random draw":
            assert RANDOM.text in judgement.reason, name
        else:
            # What ONNX expects is allowed too; it is only not the canonical result.
            assert reason in ("lower-precision rounding", "not supported by the text"), name
            assert judgement.verdict == "conforms" and RANDOM.text not in judgement.reason, name


def test_onnxs_own_runner_takes_the_backend(cases):
    runner = onnx.backend.test.BackendTest(backend).include("^test_(add|sequence_model1)_c")
    result = runner.test_suite.run(unittest.TestResult())
    assert result.wasSuccessful()
    assert result.testsRun - len(result.skipped) == 2
