"""Findings are ranked, and each has a text for a tracker."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.backends.planting import reference
from refgraph.backends.backend import Backend
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import reproduces
from refgraph.check.reduce import values
from refgraph.check.reduce.nodes import Reducer
from refgraph.check.system import SystemUnderTest
from refgraph.fuzz import DOMAINS, Options
from refgraph.fuzz.campaign import domains, summary
from refgraph.fuzz.campaign.severity import Severity, ranked
from refgraph.fuzz.campaign.state import Campaign
from tests import support


def system_of(function):
    return SystemUnderTest(Backend(function, "backend", {}, 1, 1), Settings())


@pytest.mark.parametrize(
    ("kernel", "x", "severity"),
    [
        (lambda x: x, [-1e30], Severity.ORDINARY),
        (lambda x: np.where(x < 0, x, np.abs(x)), [-np.inf, 1], Severity.ORDINARY),
        (lambda x: np.abs(x).clip(0, 1e6), [1e30], Severity.EXTREME),
        (lambda x: np.nan_to_num(np.abs(x)), [np.inf, 1], Severity.EXTREME),
        (lambda x: np.where(x == 0.5, 0, np.abs(x)), [0.5], Severity.EXTREME),
        (lambda x: x[5], [1], Severity.LOUD),
    ],
)
def test_a_fault_is_on_ordinary_values_only_if_they_show_it(kernel, x, severity):
    system = system_of(lambda model, feeds: [kernel(feeds["x"])])
    case = Case(support.program("g (float[n] x) => (y) { y = Abs(x) }"), {"x": np.float32(x)})
    found, example = ranked(reproduces(case, system, Settings()), system, Settings())
    assert found == severity
    assert reproduces(example.case, system, Settings())
    assert severity != Severity.ORDINARY or (abs(example.case.feeds["x"]) < 100).all()


def test_a_finding_that_was_stored_without_a_rank_claims_none(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format_1/campaign", tmp_path / "c")
    (finding,) = summary.to_json(Campaign.read(folder))["findings"]
    assert finding["severity"] == "silent"


def test_a_domain_is_generated_only_if_the_backend_gets_some_of_it_right():
    def classical(model, feeds):
        if model.graph.node[-1].domain != "ai.onnx.ml":
            raise KeyError("no kernel")
        return reference(model, feeds)

    taken = domains.operators_taken(system_of(classical), Settings())
    assert (
        taken == Options(operators=["ai.onnx.ml"]).operators < Options(operators=DOMAINS).operators
    )


def test_a_reduction_rounds_no_scale_to_zero():
    text = "g (float[1] x, float scale) => (uint8[1] y) { y = QuantizeLinear(x, scale) }"
    feeds = {"x": np.float32([1.26]), "scale": np.array(0.0213, np.float32)}
    case, system = Case(support.program(text), feeds), system_of(lambda *_: [np.uint8([7])])
    reducer = Reducer(reproduces(case, system, Settings()), system, Settings())
    reducer.allow(60)
    reducer.follow(values.STAGES)
    assert reducer.latest.case.feeds == {"x": 1, "scale": np.float32(0.02)}
