"""`refgraph run --trace`. `spec/evaluation.md` and `spec/chains.md` show whole traces."""

import numpy as np
import pytest

import refgraph
from refgraph.cli import main
from refgraph.fuzz import case
from refgraph.oracle.results import are_identical, as_value
from tests import support

START = "c = refgraph.ChainStart()"


@pytest.fixture
def trace(tmp_path, capsys):
    def lines(model, *options, code=0):
        model = support.parse(model) if isinstance(model, str) else model
        (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        assert main(["run", str(path), "--trace", *options]) == code
        return capsys.readouterr().out.splitlines()

    return lines


def test_frames_show_their_arguments(trace):
    assert trace("""g () => (y) <int64 n = {1}, bool no = {0}, float x = {3}> {
        y = Loop(n, "", x) <body = b (i, c, v) => (c, w) {
            w = If(no) <then_branch = t () => (p) { p = Abs(v) },
                        else_branch = e () => (q) { q = local.f(v) }> }> }
        <local> f (a, unused) => (r) { [flip] r = Neg(a) }""")[4:] == [
        "| Loop(n, _, x)",
        "| enter iteration 0",
        "| | i = int64[] 0",
        "| | c = bool[] True",
        "| | v = float32[] 3.0",
        "| | If(no)",
        "| | enter else_branch",
        "| | | local.f(v)",
        "| | | enter function f",
        "| | | | a = float32[] 3.0",
        "| | | | unused = omitted",
        "| | | | [flip] Neg(a) -> r = float32[] -3.0",
        "| | | leave function f, giving r",
        "| | | end of f -> q = float32[] -3.0",
        "| | leave else_branch, giving q",
        "| | end of If -> w = float32[] -3.0",
        "| leave iteration 0, giving c, w",
        "| end of Loop -> y = float32[] -3.0",
        "leave graph g, giving y",
        "y = float32[] -3.0",
    ]


def test_a_calls_chain_waits_for_all_that_happens_inside(trace):
    lines = trace(f"""g () => (y) <float x = {{1}}, float z = {{2}}> {{
        {START}  d, b = refgraph.BufferCreate(c, x)
        e = local.f(d, b, z)  last, y = refgraph.BufferLoad(e, b) }}
        <local> f (p, buffer, v) => (p) {{
            q = refgraph.BufferStore(p, buffer, v)  r = refgraph.Print<label = "v">(p, v) }}""")
    text = "\n".join(lines)
    assert "|    waits for #1\n| |    buffer is now buffer(float32[] 2.0)" in text
    assert "|    prints v = float32[] 2.0" in text
    assert "| end of f -> e = chain after #2 and #3\n| #4 refgraph.BufferLoad(e, b)" in text


def test_it_shows_what_is_undefined_each_time_and_where_a_run_fails(trace):
    lines = trace(
        """g (float[1] x) => (y) <int64 n = {2}, float k = {9}> {
        z = Loop(n, "") <body = b (i, c) => (c, q) { zero = Sub(i, i)  q = Div(i, zero) }>
        far = Sqrt(k)  at = Cast<to = 7>(far)  y = Gather(x, at) }""",
        code=2,
    )
    assert sum("undefined: Dividing" in line for line in lines) == 2
    assert lines[-1] == "| Gather(x, at) fails"


def test_large_values_are_abbreviated(trace):
    lines = trace(f"""g (float[99,99] x) => (y) <int64[2] none = {{1000000000, 0}},
        string long = {{"{"a" * 999}"}}> {{
        s = SplitToSequence(x)  y = ConstantOfShape(none) }}""")
    assert max(map(len, lines)) < 500
    assert "... (99 items)]" in lines[4]
    assert lines[-1] == "y = float32[1000000000, 0] []"


def test_a_name_stays_text(trace):
    odd = "\x1b[2J\n[red]é"
    model = support.parse(f'g (float x) => (x) {{ {START} d = refgraph.Print<label = "">(c) }}')
    graph = model.graph
    graph.name = graph.input[0].name = graph.output[0].name = graph.node[0].name = odd
    graph.node[1].attribute[0].s = odd.encode()
    lines = trace(model)
    assert all(line.isprintable() for line in lines)
    assert sum(r"\x1b[2J\n[red]é" in line for line in lines) == len(lines) == 7


def test_a_fast_engine_cannot_be_traced(trace):
    assert trace("g (float x) => (x) {}", "--engine", "cpu", code=2) == []


def test_tracing_changes_no_result():
    for seed in range(60):
        (program, feeds), (_, same), lines = case(seed), case(seed), []
        model = refgraph.compile(program)
        with np.errstate(all="ignore"):
            pairs = zip(model._run(feeds, 0, lines.append), model.run(same), strict=True)
            assert all(a is b or are_identical(as_value(a), as_value(b)) for a, b in pairs)
        assert lines[-1].startswith("leave graph")
