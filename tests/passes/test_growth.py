"""Folding is limited in all, and not only for each result."""

from dataclasses import replace

import numpy as np
import pytest

from refgraph import RefgraphWarning
from refgraph.interpreter.limits import reporting_steps
from refgraph.onnx import to_proto
from refgraph.passes import fold_constants
from refgraph.passes.folding import FOLDING_LIMITS
from tests import support
from tests.passes.support import ops, optimised, results

MIB = 2**20
FOLDERS = pytest.mark.parametrize("fold", [optimised, fold_constants])


def filling(i):
    return f"""s{i} = Constant<value = int64[1] {{250000}}>()
        c{i} = ConstantOfShape<value = float[1] {{{i + 2}}}>(s{i})  x{i + 1} = Add(x{i}, c{i})"""


def in_main(count):
    return f"g (float[1] x0) => (x{count}) {{ {' '.join(map(filling, range(count)))} }}"


def in_functions(count):
    calls = " ".join(f"x{i + 1} = local.f{i}(x{i})" for i in range(count))
    bodies = "".join(f"<local> f{i} (x{i}) => (x{i + 1}) {{ {filling(i)} }}" for i in range(count))
    return f"g (float[1] x0) => (x{count}) {{ {calls} }} {bodies}"


def in_branches(count):
    nodes = " ".join(
        f"""x{i + 1} = If(b) <then_branch = t () => (t{i}) {{
            {filling(i).replace(f"x{i + 1} =", f"t{i} =")} }},
            else_branch = e () => (e{i}) {{ e{i} = Neg(x{i}) }}>"""
        for i in range(count)
    )
    return f"g (float[1] x0, bool b) => (x{count}) {{ {nodes} }}"


def with_weight(text, size):
    program = support.program(text)
    constants = {**program.main.constants, "w": np.arange(size // 4, dtype=np.float32)}
    return replace(program, main=replace(program.main, constants=constants))


def size_of(program):
    return to_proto(program).ByteSize()


@FOLDERS
@pytest.mark.parametrize("text", [in_main, in_functions, in_branches])
def test_many_results_that_each_fit_do_not_swell_a_model(fold, text):
    program = support.program(text(12))
    with pytest.warns(RefgraphWarning, match="too large"):
        folded = fold(program)
    assert 3 * MIB < size_of(folded) < 4 * MIB + size_of(program)
    feeds = {"x0": np.ones(1, np.float32), "b": np.array(True)}
    feeds = {port.name: feeds[port.name] for port in program.main.inputs}
    support.assert_same(*results(folded, feeds), *results(program, feeds))


@FOLDERS
def test_one_weight_is_not_copied_for_each_reader(fold):
    nodes = " ".join(
        f"k{i} = Constant<value_float = {i}.5>()  c{i} = Add(w, k{i})  x{i + 1} = Mul(x{i}, c{i})"
        for i in range(12)
    )
    program = with_weight(f"g (float[1] x0) => (x12) {{ {nodes} }}", MIB)
    with pytest.warns(RefgraphWarning, match="too large"):
        assert size_of(fold(program)) < 2 * size_of(program) + 4 * MIB


@FOLDERS
def test_a_constant_that_goes_makes_room(fold):
    line = " ".join(f"w{i + 1} = Neg(w{i or ''})" for i in range(12))
    program = with_weight(f"g (float[1] x) => (y) {{ {line}  y = Add(x, w12) }}", MIB)
    assert ops(fold(program)) == ["Add"]


def test_text_does_not_swell_a_model():
    doubling = " ".join(f"s{i + 1} = StringConcat(s{i}, s{i})" for i in range(30))
    program = support.program(f'g () => (s30) <string s0 = {{"aaaaaaaa"}}> {{ {doubling} }}')
    assert size_of(optimised(program)) < 4 * MIB


def test_endless_loops_share_one_limit_on_work():
    loops = " ".join(
        f'y{i + 1} = Loop("", t, v) <body = b (i, c, a) => (c, d) {{ d = Neg(a) }}>'
        for i in range(20)
    )
    program = support.program(f"""g () => (y1, z) <bool t = {{1}}, float v = {{0}}> {{
        {loops}  z = Exp(v) }}""")
    taken = []
    with reporting_steps(taken.append), pytest.warns(RefgraphWarning, match="cost too much"):
        folded = fold_constants(program, replace(FOLDING_LIMITS, work=10**6))
    assert len(taken) < 1000
    assert "Exp" not in ops(folded)
