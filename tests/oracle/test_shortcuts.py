"""Large results take fewer runs, and one wrong element is still found."""

from collections import Counter

import numpy as np
import pytest

import refgraph
from refgraph.check.case import Case, Settings
from refgraph.check.stretches import judge_node, judge_stretch
from refgraph.interpreter import primitives
from refgraph.ir import Tensor
from refgraph.oracle import constants, direct, judge, runs
from refgraph.oracle.profile import Profile
from refgraph.semantics.operator import Operator
from tests import support


def case_of(body, **feeds):
    ports = ", ".join(f"float{list(x.shape)} {name}" for name, x in feeds.items())
    return Case(support.program(f"g ({ports}) => (y) {{ {body} }}"), feeds)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def right(case):
    return refgraph.compile(case.program).run(case.feeds)[0]


def is_sure(case, y, profile=None):
    values = case.given | {"y": Tensor.of(y)}
    step = case.main.block.steps[-1]
    return direct.surely_conforms(step, values, profile or Profile(), refgraph.Limits())


@pytest.fixture
def made(monkeypatch):
    """The elements that each operator has made, in all runs."""
    counts, result_types = Counter(), Operator.result_types

    def counting(self, operands, attributes):
        found = result_types(self, operands, attributes)
        if all(x is None or x.data is not None for x in operands):
            counts[self.name] += found[0].size
        return found

    monkeypatch.setattr(Operator, "result_types", counting)
    return counts


@pytest.mark.parametrize("op", ["MatMul(x, w)", "Add(x, w)", "Softmax(x)", "Tanh(x)", "Erf(x)"])
def test_what_is_surely_allowed_is_allowed_by_the_runs(op):
    case = case_of(f"y = {op}", x=normal(40, 40), w=normal(40, 40).T.copy())
    y, sure = right(case), []
    for units in (0, 2, 6, 20, 60, 200, 2000):
        spoilt = y.copy()
        spoilt[17, 5] *= np.float32(1 - units * 2.0**-24)
        sure.append(is_sure(case, spoilt))
        assert not sure[-1] or judge(case.program, case.feeds, [spoilt]).verdict == "conforms"
    assert sure[0] and not sure[-1]


@pytest.mark.parametrize(
    ("body", "x", "wrong"),
    [
        ("y = Tanh(x)", 0, 1e-9),  # it is exact there
        ("y = Tanh(x)", 20, 1 + 2**-23),  # beyond its range
        ("y = Exp(x)", 1, np.nan),
        ("y = Exp(x)", 100, 3e38),
        ("y = Exp(x)", -80, 0),  # no subnormal
    ],
)
def test_an_element_with_rules_of_its_own_is_left_to_the_runs(body, x, wrong):
    (feed := normal(40, 40))[3, 3] = x
    y = right(case := case_of(body, x=feed))
    assert is_sure(case, y)
    y[3, 3] = wrong
    assert not is_sure(case, y)


def test_whole_numbers_power_and_profiles_count_without_runs_too():
    whole = case_of("y = MatMul(x, x)", x=np.rint(3 * normal(40, 40)))
    assert is_sure(whole, right(whole)) and not is_sure(whole, np.nextafter(right(whole), 0))
    assert not is_sure(whole, right(whole), Profile("strict"))
    x = normal(40, 40)
    lost = case_of("y = Sub(x, w)", x=x, w=np.nextafter(x, 0))
    values = lost.given | {"y": Tensor.of(right(lost))}
    judgement = judge_node(lost.main.block.steps[0], values, lost.given, Settings())
    assert judgement.verdict == "inconclusive"


def test_a_few_sums_may_err_as_a_real_order_does():
    x, w = normal(40, 1024), normal(1024, 40)
    x[7], w[:, 9] = 0.1, 1
    y = right(case := case_of("y = MatMul(x, w)", x=x, w=w))
    due, y[7, 9] = y[7, 9], np.cumsum(x[7])[-1]
    assert abs(y[7, 9] / due - 1) > 100 * 2**-24 and is_sure(case, y)
    y[7, 9] += y[7, 9] - due
    assert not is_sure(case, y)


def test_each_block_of_columns_is_compared(monkeypatch):
    monkeypatch.setattr(primitives, "WIDENED", 2**10)
    y = right(case := case_of("y = MatMul(x, w)", x=normal(64, 8), w=normal(8, 200)))
    assert is_sure(case, y)
    y[-1, -1] += 1e-4
    assert not is_sure(case, y)


def test_a_large_graph_is_sampled_once_and_then_in_its_tail(monkeypatch, made):
    monkeypatch.setattr(runs, "SMALL", 0)
    layers = " ".join(f"a{i} = Add(x{i}, w) x{i + 1} = Mul(a{i}, w)" for i in range(40))
    w = 1 + normal(64) / 50
    case = case_of(f"e = Exp(x) x0 = Tanh(e) {layers} y = Add(x40, w)", x=normal(16, 64), w=w)
    y = right(case) * np.float32(1 + 2**-23)
    made.clear()
    assert judge(case.program, case.feeds, [y]).verdict == "conforms"
    assert made["Exp"] == 2 * y.size
    y[3, 4] *= 1 + 1e-4
    monkeypatch.setattr(constants, "CONFIRMATION_RUNS", (4, 4))
    assert judge(case.program, case.feeds, [y]).element.index == (3, 4)


@pytest.mark.parametrize(
    ("body", "are_apart"),
    [("t = Tanh(x)", True), ("t = Softmax<axis=0>(x)", False)],
)
def test_the_last_rows_are_judged_by_themselves(monkeypatch, made, body, are_apart):
    monkeypatch.setattr(constants, "MANY_ROWS", 0)
    case = case_of(f"s = Mul(v, v) x = Exp(s) {body} y = Mul(t, v)", v=normal(64, 32) / 2)
    y, found, of_rows = right(case), [], runs.Runs.of_rows

    def verdict(error):
        (spoilt := y.copy())[5, 6] *= np.float32(1 + error)
        values = case.given | {"y": Tensor.of(spoilt)}
        return judge_stretch(case, case.computing, ["y"], values, Settings(), quick=True).verdict

    monkeypatch.setattr(runs.Runs, "of_rows", lambda *x: found.append(of_rows(*x)) or found[-1])
    assert verdict(1e-4) == "violation"
    assert [bool(x) for x in found] == [are_apart]
    assert verdict(2**-23) == "conforms"


def test_the_first_product_of_a_stretch_is_computed_once(monkeypatch):
    case = case_of("p = MatMul(x, w) y = Tanh(p)", x=normal(8, 200) / 14, w=normal(200, 100))
    signature, calls = case.main.block.steps[0].operator.signature, []
    y = right(case)
    y[2, 2] += 1e-3
    monkeypatch.setitem(vars(signature), "meaning", lambda a, b: calls.append(0) or a @ b)
    values = case.given | {"y": Tensor.of(y)}
    judgement = judge_stretch(case, case.computing, ["y"], values, Settings(), quick=True)
    assert judgement.element.index == (2, 2) and len(calls) == 1
