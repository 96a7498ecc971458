"""A model tells which of its nodes ran on the reference."""

import time

import numpy as np
import pytest

import refgraph
from refgraph.cli import main
from refgraph.interpreter.evaluate import Interpreter
from tests.support import parse


def reasons(text, engine="cpu", **feeds):
    model = refgraph.compile(parse(text), engine)
    assert model.fallbacks() == []
    model.run(feeds)
    found = model.fallbacks()
    assert [x.seconds for x in found] == sorted((x.seconds for x in found), reverse=True)
    assert all(x.share > 0 for x in found) and sum(x.share for x in found) <= 1
    return {x.node.outputs[0]: x.reason for x in found}


@pytest.mark.parametrize(
    ("nodes", "x", "expected"),
    [
        ("a = Exp(x)  y = Neg(a)", [[1]], {}),
        ("a = Exp(x)  y = Det(a)", [[1]], {"y": "no kernel takes this form of Det on float32"}),
        ("y = Exp(x)", [[]], {"y": "one of its tensors is empty"}),
        ("a = NonZero(x)  y = Neg(a)", [[1]], {"a": "it needs the NonZero input"}),
        (
            "y = SequenceConstruct(x)",
            [[1]],
            {"y": "it works on a sequence, an optional, a map or a buffer"},
        ),
        (
            "y = ReduceL2(x)",
            [[3e30, 4e30]],
            {"y": "a kernel of its segment met an overflow or an index out of range"},
        ),
    ],
)
def test_each_node_on_the_reference_has_its_reason(nodes, x, expected):
    text = f"g (float[n, m] x) => (y) {{ {nodes} }}"
    assert reasons(text, x=np.float32(x)) == expected
    assert reasons(text, "reference", x=np.float32(x)) == {}


def test_a_loop_is_not_listed_but_its_nodes_are():
    text = """g (int64 n, float[2, 2] x) => (y) {
        y = Loop(n, "", x) <body = b (i, c, v) => (c, w) { d = Det(v)  w = Mul(v, d) }>
    }"""
    assert list(reasons(text, n=np.int64(3), x=np.eye(2, dtype=np.float32))) == ["d"]


@pytest.mark.parametrize(("op", "noted"), [("Det", True), ("Exp", False)])
def test_run_says_when_the_reference_takes_most_of_the_time(
    op, noted, tmp_path, monkeypatch, capsys
):
    def slowly(*given):
        clock[0] += 1
        return apply(*given)

    clock, apply = [0.0], Interpreter.apply
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(Interpreter, "apply", slowly)
    refgraph.save(parse(f"g (float[2, 2] x) => (y) {{ y = {op}(x) }}"), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=np.eye(2, dtype=np.float32))
    files = [str(tmp_path / "m.onnx"), "--inputs", str(tmp_path / "in.npz")]
    assert main(["run", *files, "--engine", "cpu"]) == 0
    assert capsys.readouterr().err == noted * (
        "refgraph: 1 node ran on the reference and took 100% of the time; it is the Det node that"
        " makes 'y', because no kernel takes this form of Det on float32\n"
    )
