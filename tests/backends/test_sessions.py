"""A model is sent and compiled once, and then runs on many inputs."""

import ast
import importlib
import os
from contextlib import closing

import numpy as np
import pytest

from refgraph.backends import built_in, resolve
from refgraph.backends.adapters import BUILT_IN
from refgraph.backends.backend import Backend
from refgraph.backends.failure import Kind
from refgraph.check.case import Case, Settings
from refgraph.check.system import SystemUnderTest
from tests import support

NEG = "g (float[n] x, float[1] k) => (float[n] y) { t = Neg(x)  y = Add(t, k) }"
COUNTING = """
import os
prepared = 0
class Counting:
    def __init__(self, model):
        global prepared
        prepared += 1
    prepare = classmethod(lambda cls, model: cls(model))
    def run(self, inputs):
        if inputs[0].size == 7:
            os._exit(3)
        if inputs[0].size == 5:
            raise NotImplementedError
        return [prepared, os.getpid()]
"""


def feeds(size):
    return {"x": np.arange(size, dtype=np.float32), "k": np.float32([1])}


def system_of(what):
    return SystemUnderTest(Backend(what, "backend", {}, 60, 2**33), Settings())


def case():
    return Case(support.program(NEG), feeds(2))


def test_a_worker_compiles_again_only_when_it_has_lost_the_session(tmp_path):
    (file := tmp_path / "counting.py").write_text(COUNTING)
    system = system_of(f"{file}:Counting")
    with closing(system.backend):
        first, second = system.prepare(case()), system.prepare(case())

        def compilations(run, size=2, **how):
            return int(run(feeds(size), **how).results[0])

        assert [compilations(first, size) for size in (1, 2, 3)] == [1, 1, 1]
        assert [compilations(run) for run in (second, second, first)] == [2, 2, 3]
        assert [compilations(first, last=True), compilations(first)] == [3, 4]
        assert first(feeds(7)).failure[::2] == (Kind.EXITED, "3")
        assert [compilations(first), compilations(first)] == [1, 1]
        assert first(feeds(5)).declined
        assert first(feeds(2)).results[1] != os.getpid()


@pytest.mark.parametrize(
    "name", ["onnxruntime", "openvino", "tract", "onnx-reference", "refgraph-cpu"]
)
def test_a_built_in_session_takes_other_shapes_and_leaves_earlier_results_alone(name):
    pytest.importorskip(f"refgraph.backends.adapters.{BUILT_IN['backend'][name].module}")
    run = built_in(name)(support.parse(NEG))
    series = [feeds(3), feeds(3) | {"k": np.float32([5])}, feeds(8), feeds(3)]
    for fed, (y,) in zip(series, [run(fed) for fed in series], strict=True):
        support.assert_same(y, fed["k"] - fed["x"])


def test_a_plain_function_gets_a_new_model_and_its_writes_to_feeds_are_noticed():
    def careless(model, fed):
        model.graph.node.pop()
        fed["x"] *= 2
        return [len(model.graph.node)]

    run, fed = system_of(careless).prepare(case()), feeds(3)
    assert [(x.results, x.changed_feeds) for x in (run(fed), run(fed))] == [([1], ("x",))] * 2
    assert run(feeds(1)).changed_feeds == ()  # twice 0 is 0
    support.assert_same(fed["x"], feeds(3)["x"])


@pytest.mark.parametrize(("role", "name"), [(r, name) for r in BUILT_IN for name in BUILT_IN[r]])
def test_a_reproducer_imports_only_public_names(role, name):
    for line in ast.walk(ast.parse(resolve.find(name, role, {}).adapter_source())):
        if isinstance(line, ast.ImportFrom) and line.module.startswith("refgraph"):
            package = importlib.import_module(line.module)
            assert package.__path__ and {one.name for one in line.names} <= set(package.__all__)
