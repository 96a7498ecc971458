"""From a failing graph to its cause and its reproducer, on the benchmark's own faulty backends."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks import false_alarms, faulty_backends
from refgraph.backends.backend import Backend
from refgraph.backends.failure import Kind
from refgraph.backends.resolve import find
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Symptom, reproduces
from refgraph.check.system import SystemUnderTest
from refgraph.fuzz.campaign import support
from refgraph.fuzz.campaign.batches import Record
from refgraph.fuzz.campaign.deduplication import Cause, Remains
from refgraph.fuzz.campaign.minimise import Minimiser
from refgraph.fuzz.campaign.plan import Plan
from refgraph.fuzz.campaign.state import Campaign, KeptFinding
from refgraph.fuzz.campaign.traits import Trait
from refgraph.onnx import to_proto
from tests import support as models

LOOP = """g (int64 n, bool go, float[2] x, int64 k) => (float[2] y, int64 m, float[?,2] all) {
    s = Sin(x)
    t, m, all = Loop(n, go, s, k) <body = b (int64 i, bool c, float[2] v, int64 j)
        => (bool d, float[2] w, int64 l, float[2] e) {
        d = Identity(c)  a = Exp(v)  e = Abs(a)  w = Add(e, x)  l = Add(j, i) }>
    y = Neg(t) }"""
IN_A_BRANCH = """g (bool c, int32[2] a, int32[2] b) => (int32[2] y) {
    y = If(c) <then_branch = t () => (int32[2] p) { q = local.f(a, b)  p = Abs(q) },
               else_branch = e () => (int32[2] r) { r = Neg(a) }> }
    <local> f (u, v) => (w) { s = Add(u, u)  w = Div(s, v) }"""
CALL = """g (float[2] x) => (float[2] y) { s = Sin(x)  t, u = local.f<a = 0.5>(s)  y = Add(t, u) }
    <local> f <a: float = 2.0> (v) => (w, z) {
        n = Sinh(v)  w = Elu<alpha: float = @a>(n)  z = Exp(v) }"""
CASTS = """g (float[3] x, float[3] w) => (float[3] y) <float[3] w = {1, 2, 3}> {
    s = Mul(x, w)  h = Cast<to=6>(s)  f = Cast<to=1>(h)  y = Tanh(f) }"""
WHERE = """g (bool[2] c, double[2] a, double[2] b) => (double[2] y) { y = Where(c, a, b) }"""
X = {"x": [0.5, 1.25, 2.5], "w": [1.5, 1.5, 1.5]}
NEGATIVE = {"c": True, "a": [-2, 1], "b": [3, 3]}
INFINITE = {"c": [True, True], "a": [1, 2], "b": [np.inf, 0]}


@pytest.mark.parametrize(
    ("backend", "text", "given", "cause", "nodes"),
    [
        ("loop_counts_from_one", LOOP, {"n": 2, "go": True, "x": [1, 2], "k": 0}, "Loop", 3),
        ("integer_division_floors", IN_A_BRANCH, NEGATIVE, "Div on integers", 1),
        ("attribute_default_wins", CALL, {"x": [-1, -2]}, "a call", 2),
        ("middle_cast_dropped", CASTS, X, "Cast", 2),
        ("default_folded", CASTS, X, "an input with a default", 1),
        ("where_by_arithmetic", WHERE, INFINITE, "Where, with a NaN or an infinity", 1),
    ],
    ids=lambda value: value if value in [*faulty_backends.BACKENDS] else "",
)
def test_only_what_the_fault_needs_is_left(backend, text, given, cause, nodes, monkeypatch):
    monkeypatch.syspath_prepend(faulty_backends.FOLDER)
    function = find(faulty_backends.BACKENDS[backend], "backend", {}).load()
    system = SystemUnderTest(Backend(function, "backend", {}, 1, 1), Settings())
    program = models.program(text)
    suspect = reproduces(
        Case(program, models.feeds_for(program.main, given)), system, Settings(), quick=True
    )

    def minimise(known):
        return Minimiser(system, Plan("", "backend", 0).settings, known, math.inf).minimise(
            suspect, lambda: True
        )

    found, example = minimise(())
    assert found.key == f"a wrong result: {cause}"
    assert len(list(example.case.program.walk())) == nodes
    onnx.checker.check_model(to_proto(example.case.program), full_check=True)
    assert minimise({found.key}) == (found, None)


def traits(*stored):
    return frozenset(map(Trait.parse, stored))


@pytest.mark.parametrize(
    ("cause", "key"),
    [
        (Cause(Symptom(), ("Add", "Conv")), "a wrong result: Add, Conv"),
        (
            Cause(Symptom(), ("Div",), "integers", Remains.EMPTY),
            "a wrong result: Div on integers, with an empty tensor",
        ),
        (Cause(Symptom(), remains=Remains.NO_NODES), "a wrong result: a graph of no nodes"),
        (Cause(Symptom(Kind.HUNG), remains=Remains.EFFECTS), "it hung: buffers or devices"),
        (Cause(Symptom(Kind.RAISED, "Fail", "no #"), ("Sin",)), "it raised Fail: no #"),
        (
            Cause(Symptom(Kind.RAISED, "Fail", "no #"), remains=Remains.REUSED_NAME),
            "it raised Fail: a name that two regions define",
        ),
    ],
)
def test_a_cause_has_its_key_of_format_1(cause, key):
    assert cause.key == key


def kept(cause, *needs):
    return KeptFinding(cause, list(traits(*needs)), 0, "crash", "", "", 1, {})


def test_a_report_that_names_no_failure_has_it_from_its_key():
    keys = ("it hung: Sin", "it died of Aborted (signal 6): Sin", "a wrong result: Sin")
    assert [kept(key).failure for key in keys] == [Kind.HUNG, Kind.DIED, None]


def test_one_decline_or_one_acceptance_keeps_a_trait_in():
    erf, wide = traits("operator Erf", "pair Erf float32"), traits("pair Add float64")
    assert support.unsupported(Counter({erf: 2, wide: 1}), set()) == set()
    assert support.unsupported(Counter({erf: 3, wide: 2}), set()) == traits("operator Erf") | wide
    assert support.unsupported(Counter({erf: 99}), set(erf)) == set()


def test_a_frequent_cause_is_avoided_only_while_it_is_frequent():
    sine = Cause(Symptom(), ("Sin",))
    findings = {sine.key: kept(sine.key, "operator Sin")}
    state = Campaign(Path(), Plan("", "backend", 0), findings=findings)
    avoided = []
    for graph in range(1_000):
        state.add(Record(graph, "violation", cause=sine) if graph < 5 else Record(graph))
        avoided.append(Trait.parse("operator Sin") in state.rounds[0][1].avoided)
    assert [avoided[graph] for graph in (0, 100, 400, 999)] == [False, True, True, False]


@pytest.mark.long
def test_correct_backends_raise_no_alarm_on_a_seeded_sample():
    tally, alarms = Counter(), []
    for seed in range(200):
        false_alarms.survey(seed, false_alarms.BACKENDS, tally, alarms)
    assert alarms == []
    assert min(tally[f"{backend} conforms"] for backend in false_alarms.BACKENDS) >= 180
