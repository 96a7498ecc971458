"""`refgraph optimize`."""

import json

import onnx
import pytest

import refgraph
from refgraph import passes
from refgraph.cli import main
from tests.passes.support import ops
from tests.support import parse, program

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


def test_a_fused_model_can_be_written_as_text(tmp_path):
    text = """g (float[n,3] x, float[3,2] w, float[2] b) => (float[n,2] y) {
      p = MatMul(x, w)  y = Add(p, b) }"""
    path = tmp_path / "model.ONNXTXT"
    refgraph.save(program(text), path)
    assert main(["optimize", str(path), str(path)]) == 0
    assert ops(refgraph.load(path)) == ["Gemm"]


def test_an_operator_s_name_stays_text(tmp_path, capsys):
    model = parse("g (float[2] x) => (float[2] y) { unused = Neg(x)  y = Relu(x) }")
    body = onnx.helper.make_node("Neg", ["a"], ["b"])
    function = onnx.helper.make_function("d", "f\a", ["a"], ["b"], [body], model.opset_import)
    model.functions.append(function)
    model.opset_import.add(domain="d", version=1)
    model.graph.node[0].domain, model.graph.node[0].op_type = "d", "f\a"
    onnx.save(model, path := str(tmp_path / "model.onnx"))
    assert main(["optimize", path, path]) == 0
    said = capsys.readouterr().out
    assert "d.f" in said and "\a" not in said
