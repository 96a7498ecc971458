"""Past each limit, and for a malformed model, the refusal is clear. Each limit has its flag."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import refgraph
from refgraph.cli import main
from tests import support

HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'
FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def branches(depth):
    body = f"v{depth} = Neg(x)"
    for i in range(depth, 0, -1):
        other = f"else_branch = e () => (float w{i}) {{ w{i} = Neg(x) }}"
        body = f"v{i - 1} = If(c) <then_branch = t () => (float v{i}) {{ {body} }}, {other}>"
    return f"{HEADER} g (float x) => (v0) <bool c = {{1}}> {{ {body} }}"


def calls(depth):
    line = (f"{FUNCTION} f{i} (a) => (b) {{ b = local.f{i - 1}(a) }}" for i in range(2, depth + 1))
    last = f"{FUNCTION} f1 (a) => (b) {{ b = Neg(a) }}"
    return f"{HEADER} g (float x) => (y) {{ y = local.f{depth}(x) }} {last} {' '.join(line)}"


LOOP = """g (float x) => (y) <int64 n = {%s}> {
    y = Loop(n, "", x) <body = b (i, c, v) => (c, w) { w = Neg(v) }> }"""
FILL = "g () => (y) <int64[1] s = {%d}> { y = ConstantOfShape(s) }"
SUM = "+".join(["(" + "+".join(["a_long_name"] * 20) + ")"] * 10)


def run(tmp_path, text, *flags, command="run"):
    file = tmp_path / "m.onnxtxt"
    file.write_text(text if text.startswith("<") else HEADER + text)
    return main([*command.split(), str(file), *flags])


@pytest.mark.parametrize(
    ("text", "flag", "low", "high"),
    [
        (branches(70), "--max-nesting", None, 70),
        (calls(65), "--max-call-depth", None, 65),
        (LOOP % 50, "--max-steps", 49, 50),
        (FILL % 100, "--max-tensor-bytes", 399, 400),
        (f'g (float[a_long_name] x, float["{SUM}"] y) => (y) {{}}', "--max-dim-length", None, 3000),
    ],
    ids=lambda value: value if str(value).startswith("--") else "",
)
@pytest.mark.parametrize("engine", ["reference", "cpu"])
def test_a_limit_names_the_flag_that_raises_it(tmp_path, capsys, engine, text, flag, low, high):
    assert run(tmp_path, text, "--engine", engine, *([f"{flag}={low}"] if low else [])) == 2
    assert f"raise it with {flag} " in capsys.readouterr().err
    assert run(tmp_path, text, "--engine", engine, f"{flag}={high}") == 0


def test_the_limits_hold_in_python_too():
    source = support.parse(calls(65))
    with pytest.raises(refgraph.LimitError, match="call_depth"):
        refgraph.compile(source)
    limits = refgraph.Limits(call_depth=65)
    assert refgraph.compile(source, limits=limits).run({"x": np.float32(1)}) == [-1]
    with limits.in_force():
        refgraph.compile(source)
    with pytest.raises(refgraph.InputError, match="at most 500"):
        refgraph.Limits(nesting=501)


CAPPED = """if True:
    import resource, sys
    resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
    from refgraph.cli import main
    for line in sys.stdin:
        print(main(line.split()), flush=True)
"""


def test_hostile_models_are_refused_within_four_gigabytes(tmp_path):
    texts = {
        "--max-nesting": branches(90),
        "Maximum par": branches(3000),
        "calls nest": calls(3000),
        "is recursive": f"{calls(1)} {FUNCTION} f (a) => (b) {{ b = local.f(a) }}".replace(
            "local.f1(x)", "local.f(x)"
        ),
        "cycle": HEADER + "g (float x) => (a) { a = Add(x, b)  b = Neg(a) }",
        "--max-tensor-bytes": HEADER + FILL % 10**12,
        "memory": HEADER + FILL % (2 * 10**9),
        "depth": f"{HEADER} g ({'seq(' * 10**5}float{')' * 10**5} x) => (x) {{}}",
    }
    lines = []
    for number, text in enumerate(texts.values()):
        (tmp_path / f"{number}.onnxtxt").write_text(text)
        lines.append(f"run {tmp_path}/{number}.onnxtxt")
    model = support.parse("g () => (w) <float[1] w = {1}> {}")
    model.graph.initializer[0].dims[0] = 10**12
    onnx.save(model, tmp_path / "short.onnx")
    lines.append(f"run {tmp_path}/short.onnx")
    # The deepest that may be asked for has to fit the stack.
    for number, (text, flag) in enumerate([(branches(90), "nesting"), (calls(500), "call-depth")]):
        (tmp_path / f"deep{number}.onnxtxt").write_text(text)
        for command in ["run", "run --engine=cpu"]:
            lines.append(f"{command} {tmp_path}/deep{number}.onnxtxt --max-{flag}=500")
    done = subprocess.run(
        [sys.executable, "-c", CAPPED], input="\n".join(lines), capture_output=True, text=True
    )
    codes = [line for line in done.stdout.split("\n") if line.isdigit()]
    assert codes == ["2"] * (len(texts) + 1) + ["0"] * 4, done.stderr[-2000:]
    for cause, message in zip([*texts, "does not fit"], done.stderr.splitlines(), strict=True):
        assert cause in message and len(message) < 500


def test_what_protobuf_cannot_write_is_refused(tmp_path):
    (file := tmp_path / "deep.onnxtxt").write_text(branches(50))
    with pytest.raises(refgraph.LimitError, match="about 30 levels"):
        refgraph.save(refgraph.load(file), tmp_path / "deep.onnx")
