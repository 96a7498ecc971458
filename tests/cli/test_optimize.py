"""`refgraph optimize`."""

import json

import pytest

import refgraph
from refgraph import passes
from refgraph.cli import main
from tests.passes.support import ops
from tests.support import program

TEXT = """g (float[n,3] x) => (float[n,1] y) <float one = {1}> { a = Mul(x, one)  b = Neg(a)
  y = ReduceSum<axes = [1]>(b) }"""


@pytest.fixture
def model(tmp_path):
    refgraph.save(program(TEXT, 11), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_it_says_what_changed(model, capsys):
    out, report = model.with_name("out.onnx"), model.with_name("report.json")
    assert main(["optimize", str(model), str(out), "--opset", "18", "--json", str(report)]) == 0
    said = " ".join(capsys.readouterr().out.split())
    for part in ("nodes 3 -> 2", "Mul 1 -> 0", "Identity 1", "opset 11 -> 18", "check conforms"):
        assert part in said
    assert ops(refgraph.load(out)) == ["Neg", "ReduceSum"]
    assert json.loads(report.read_text())["nodes_after"] == 2


def test_a_wrong_result_damages_no_file(model, monkeypatch, capsys):
    wrong = program(TEXT.replace("Neg", "Abs"), 11)
    monkeypatch.setattr(passes, "optimize", lambda *_, **__: (wrong, []))
    before = model.read_bytes()
    assert main(["optimize", str(model), str(model)]) == 1
    assert "violation" in capsys.readouterr().out
    assert model.read_bytes() == before


@pytest.mark.parametrize(
    ("more", "message"), [(["--patterns", "x"], "no pattern or set"), (["--opset", "9"], "to 9")]
)
def test_bad_usage(model, capsys, more, message):
    assert main(["optimize", str(model), str(model.with_name("out.onnx")), *more]) == 2
    assert message in capsys.readouterr().err
    assert not model.with_name("out.onnx").exists()
