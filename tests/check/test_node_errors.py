import numpy as np
import pytest

from refgraph.check import check
from tests import support
from tests.check import backends
from tests.check.common import X, line_of_nodes


def ratios(report):
    return {error.name: error.ratio for error in report.errors}


def test_every_node_is_measured_even_past_the_fault():
    report = check(line_of_nodes(), {"x": X}, backend=backends.wrong_tanh, measure=True)
    found = ratios(report)
    assert list(found) == ["first", "second", "third", "fourth"]
    assert (found["first"], found["fourth"]) == (0, 0)  # both are correctly rounded
    assert found["second"] < 0.2 and found["third"] > 100
    assert report.to_json()["errors"][2]["outputs"] == ["c"]
    assert check(line_of_nodes(), {"x": X}, backend=backends.wrong_tanh).errors == ()


def test_the_ratio_grows_with_the_error_and_passes_one_with_the_verdict():
    model, feeds = support.one_node("Exp", X)
    exact = np.exp(X.astype(np.float64))
    reports = [
        check(model, feeds, outputs=[np.float32(exact * (1 + units * 2.0**-24))], measure=True)
        for units in (0, 2, 5, 1000)
    ]
    none, small, larger, wrong = (report.errors[0].ratio for report in reports)
    assert 0 == none < small < larger < 1 < wrong
    assert larger == pytest.approx(2 * small, rel=0.4)
    assert [report.verdict for report in reports] == ["conforms"] * 3 + ["violation"]


def test_another_model_is_measured_on_the_values_that_it_shares():
    other = support.parse("""g (float[4,6] x) => (float[4,6] y) {
        a = Neg(x)  b = Cos(a)  c = Tanh(b)  y = Add(c, x) }""")
    found = ratios(check(line_of_nodes(), {"x": X}, against=other, measure=True))
    assert [name for name, ratio in found.items() if ratio > 1] == ["second"] and len(found) == 4
