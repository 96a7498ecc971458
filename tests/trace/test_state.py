"""A function that depends on Python state gives the same result in a subgraph as inlined."""

import enum
import functools
import itertools
import os
import random
import sys
import time
import types
from pathlib import Path

import numpy as np
import pytest

from refgraph import GraphError
from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.experimental import nn
from refgraph.trace import TensorLayout, as_subgraph, compile, stage

LAYOUT, ONE = TensorLayout(DType.float32, [1], CPU()), np.ones(1, np.float32)

SOURCES = {
    "dict": "s = {'i': 0}\ndef f(): s['i'] += 1; return 1 + s['i'] // 3",
    "global": "n = 0\ndef f():\n global n; n += 1; return n",
    "nonlocal": "def g(n):\n def f():\n  nonlocal n; n += 1; return n\n return f\nf = g(0)",
    "toggle": "s = [1, 2]\ndef f(): s.reverse(); return s[0]",
    "append": "s = []\ndef f(): s.append(0); return len(s)",
    "pop": "s = [2, 3, 4, 5]\ndef f(): return s.pop()",
    "default": "def f(s=[]): s.append(0); return len(s)",
    "attribute": "def f(): f.n += 1; return f.n\nf.n = 0",
    "array": "s = np.zeros(1)\ndef f(): s[0] += 1; return s[0]",
    "count": "s = itertools.count(1)\ndef f(): return next(s)",
    "generator": "s = (i for i in range(1, 9))\ndef f(): return next(s)",
    "cache": "g = functools.cache(int)\ndef f(): g(); return g.cache_info().hits + 1",
    "constructor": "class C:\n n = 0\n def __init__(s): C.n += 1; s.i = C.n\nf = lambda: C().i",
    "own class": (
        "s = []\nclass C:\n def __init__(c): s.append(0); c.i = len(s)\n"
        "c = C()\nf = lambda: type(c)().i"
    ),
    "property": "s = [2, 3, 4, 5]\nclass C:\n p = property(lambda c: s.pop())\nf = lambda: C().p",
    "getattr": (
        "s = [2, 3, 4, 5]\nclass C:\n def m(c): return s.pop()\n"
        "c = C()\nf = lambda: getattr(c, 'M'.lower())()"
    ),
    "enum": (
        "s = [2, 3, 4, 5]\nclass E(enum.Enum):\n A = 1\n def m(e): return s.pop()\n"
        "e = E.A\nf = lambda: e.m()"
    ),
    "globals": "n = 0\ndef f(): globals()['n'] += 1; return globals()['n']",
    "module": "m = types.ModuleType('m'); m.n = 0; s = [m]\ndef f(): s[0].n += 1; return s[0].n",
    "ufunc": "s = [2, 3, 4, 5]\ng = np.frompyfunc(lambda _: s.pop(), 1, 1)\nf = lambda: g(0)",
    "np.random": "np.random.seed(0)\nf = lambda: np.random.rand()",
    "np.random by name": "np.random.seed(0)\nf = lambda: getattr(np, 'random').rand()",
    "Generator": "s = np.random.default_rng(0)\nf = lambda: s.random()",
    "random": "random.seed(0)\nf = lambda: random.random()",
    "import": "random.seed(0)\ndef f():\n import random as r; return r.random()",
    "environment": "os.environ['N'] = ''\ndef f(): os.environ['N'] += '1'; return os.getenv('N')",
    "clock": "ticks[:] = [2, 3, 4, 5]\nf = lambda: time.monotonic_ns()",
    "file": "p.write_text('')\ndef f(): p.write_text(p.read_text() + '1'); return p.read_text()",
    "open": (
        "p.write_text(''); n = str(p)\ndef f():\n"
        " with open(n, 'a') as o: o.write('1'); return o.tell()"
    ),
}
"""Each defines `f`, which does not give the same number four times."""


@pytest.fixture
def fresh(monkeypatch, tmp_path: Path):
    """Runs a source in a namespace of its own, and gives its `f`."""
    ticks, states = [], (random.getstate(), np.random.get_state())
    monkeypatch.setenv("N", "")
    monkeypatch.setattr(time, "monotonic_ns", ticks.pop)
    modules = {x.__name__: x for x in (enum, functools, itertools, os, random, time, types)}

    def run(source):
        names = {"__name__": __name__, "np": np, "p": tmp_path / "n", "ticks": ticks, **modules}
        exec(source, names)
        return names["f"]

    yield run
    random.setstate(states[0])
    np.random.set_state(states[1])


def stack(factor, one_function, name=None):
    class Layer(nn.Module):
        def forward(self, x):
            return x * float(factor())

    def block(x):
        return x * float(factor())

    layers = [as_subgraph(block if one_function else Layer(), name=name) for _ in range(4)]
    return lambda x: [layer(x) for layer in layers]


@pytest.mark.parametrize("source", SOURCES)
def test_state_gives_the_inlined_result_or_an_error(source, fresh):
    inlined, shared = (
        [x.item() for x in compile(fn, allow_subgraphs=flag)(LAYOUT)(ONE)]
        for flag in (False, True)
        for fn in [stack(fresh(SOURCES[source]), one_function=True)]
    )
    assert shared == inlined and len(set(inlined)) > 1
    with pytest.raises(GraphError, match="two different computations"):
        stage(stack(fresh(SOURCES[source]), one_function=False, name="layer"))(LAYOUT)


def test_state_in_a_module_that_a_layer_holds_is_seen(monkeypatch):
    settings = types.ModuleType("settings")
    settings.__file__, settings.scales = "settings.py", [2, 3, 4, 5]
    monkeypatch.setitem(sys.modules, "settings", settings)
    held = [settings]
    found = compile(stack(lambda: held[0].scales.pop(), True))(LAYOUT)(ONE)
    assert [x.item() for x in found] == [5, 4, 3, 2]


def test_state_in_an_argument_is_seen():
    scaled = as_subgraph(lambda x, scales: x * scales.pop())

    def program(x):
        return [scaled(x, one) for one in ([2.0], [2.0], *[[3.0, 4.0]] * 2)]

    assert [x.item() for x in compile(program)(LAYOUT)(ONE)] == [2, 2, 4, 3]


def test_a_change_that_the_caller_would_miss_is_an_error():
    with pytest.raises(TypeError, match="changes a list of tensors"):
        stage(lambda x: as_subgraph(lambda xs: xs.pop())([x, -x]))(LAYOUT)


def test_calls_do_not_share_a_result_that_can_change():
    pair = as_subgraph(lambda x: (-x, [2.0, 3.0]))
    found = compile(lambda x: [x * pair(x)[1].pop() for _ in range(2)])(LAYOUT)(ONE)
    assert [x.item() for x in found] == [3, 3]


@pytest.mark.parametrize("allowed", [True, False])
def test_a_recursion_has_to_end(allowed):
    @as_subgraph
    def power(x, n):
        return x if n == 0 else power(x * 2, n - 1)

    with pytest.raises(GraphError, match="'power' recurses without end"):
        stage(power, allow_subgraphs=allowed)(LAYOUT, -1)
    assert compile(power, allow_subgraphs=allowed)(LAYOUT, 3)(ONE).item() == 8
