"""Graphs that are cut from a model."""

import json
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

import refgraph
from refgraph.cli import main
from refgraph.fuzz import OPERATORS, Options
from refgraph.fuzz.like import cases, survey
from refgraph.interpreter.evaluate import Interpreter
from refgraph.onnx import to_proto
from tests import support

SECRET = 0.7318274
TEXT = f"""secret_graph (float[secret_batch, 3, 256] secret_x) => (secret_y)
    <int64[4] secret_heads = {{0, 3, 8, 48}}, float secret_gain = {{{SECRET}}}> {{
    [secret_node] secret_a = MatMul(secret_x, secret_w)
    secret_b = Add(secret_a, secret_bias)
    secret_c = Mul(secret_b, secret_gain)
    secret_d = Reshape(secret_c, secret_heads)
    secret_e = Softmax(secret_d)
    secret_f = Sqrt(secret_e)
    secret_y = Sin(secret_f) }}"""
BACKEND = f"{Path(__file__).parents[1] / 'campaign/backends.py'}:two_faults"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    proto, random = to_proto(support.program(TEXT)), np.random.default_rng(0)
    for name, shape in {"secret_w": (256, 384), "secret_bias": (384,)}.items():
        weight = (0.05 * random.standard_normal(shape)).astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(proto, file := tmp_path_factory.mktemp("like") / "secret.onnx")
    return file


@pytest.fixture(scope="module")
def surveyed(model):
    return survey.survey(model, {})


@pytest.fixture(scope="module")
def cut(surveyed):
    return [cases.case(surveyed, seed, Options()) for seed in range(70)]


def test_the_graphs_are_valid_and_small_and_have_every_change(cut):
    for program, feeds in cut:
        onnx.checker.check_model(to_proto(program), full_check=True)
        assert refgraph.compile(program).run(feeds)
    sizes = [max(x.size for x in (*f.values(), *p.main.constants.values())) for p, f in cut]
    assert np.median(sizes) <= 2**13 and max(sizes) < 256 * 384
    assert {program.metadata["change"] for program, _ in cut} >= {
        *("size", "attribute", "dtype", "layout", "shared value", "constancy")
    }
    runs = Counter(" ".join(node.op for node in program.main.nodes) for program, _ in cut)
    assert any("MatMul Add Mul Reshape" in run for run in runs)


def test_operands_are_like_the_models(cut):
    weights = [x for p, _ in cut for x in p.main.constants.values() if x.size > 500]
    assert weights and np.median([x.astype(float).std() for x in weights]) == pytest.approx(
        0.05, 0.3
    )
    roots = [
        f[x.inputs[0]] for p, f in cut for x in p.walk() if x.op == "Sqrt" and x.inputs[0] in f
    ]
    assert roots and all(0 <= x.min() <= x.max() <= 1 for x in roots)


def test_nothing_private_leaves_the_model(model, surveyed):
    sent = pickle.dumps(surveyed)
    assert b"secret" not in sent and len(sent) < 10_000
    real = {SECRET, *refgraph.load(model).main.constants["secret_bias"].tolist()}
    levels = [level for x in surveyed.operands.values() for level in x.levels]
    assert not {*np.float32(levels)} & {*np.float32(list(real))}


def test_a_seed_fixes_the_case_and_options_bound_it(surveyed, cut):
    again = pickle.loads(pickle.dumps(surveyed))
    assert to_proto(cases.case(again, 5, Options())[0]) == to_proto(cut[5][0])
    options = Options(operators=OPERATORS - {"Add", "Transpose"})
    used = {x.op for seed in range(14) for x in cases.case(surveyed, seed, options)[0].walk()}
    assert "MatMul" in used and used.isdisjoint({"Add", "Transpose"})


def test_a_costly_node_is_not_run(model, surveyed, monkeypatch):
    ran, execute = [], Interpreter.execute
    monkeypatch.setattr(survey, "_COSTLY", (50_000, 0))
    monkeypatch.setattr(
        Interpreter, "execute", lambda x, step, y: ran.append(step.node.op) or execute(x, step, y)
    )
    assert survey.survey(model, {}).digest == surveyed.digest
    assert "Add" in ran and "MatMul" not in ran


@pytest.mark.long
def test_a_campaign_finds_a_fault_and_resumes_only_on_the_same_model(model, tmp_path, capsys):
    out, report = tmp_path / "out", tmp_path / "report.json"
    command = ["fuzz", "--backend", BACKEND, "--jobs", "1", "--seed", "1", "--out", str(out)]
    like = [*command, "--like", str(model), "--json", str(report)]
    assert main([*like, "--graphs", "7"]) == 1
    assert main([*like, "--graphs", "9"]) == 1
    assert "resuming at graph 7" in capsys.readouterr().err
    (finding,) = json.loads(report.read_text())["findings"]
    assert (finding["cause"], finding["reproducer_nodes"]) == ("a wrong result: Sin", 1)
    assert not any(b"secret" in file.read_bytes() for file in out.rglob("*") if file.is_file())
    for other in ([*like, "--dim", "secret_batch=5"], command):
        assert main(other) == 2
        assert "another model for --like" in capsys.readouterr().err
    assert main([*like, "--json", str(model)]) == 2


def test_the_shape_of_a_costly_value_is_not_made_up(monkeypatch):
    monkeypatch.setattr(survey, "_COSTLY", (8, 8))
    text = "g (float[n,20] x) => (y) { t = Tanh(x)  s = Shape(t)  y = ConstantOfShape(s) }"
    found = survey.survey(support.program(text), {"n": 3})
    assert found.operands[found.nodes[-1].outputs[0]].shape == (3, 20)


def test_a_costly_node_that_cannot_run_is_named(monkeypatch):
    monkeypatch.setattr(survey, "_COSTLY", (8, 8))
    text = "g (float[n,20] a, float[m,20] b) => (y) { y = Add(a, b) }"
    with pytest.raises(refgraph.InputError, match=r"no result on generated inputs.*Add"):
        survey.survey(support.program(text), {"n": 3, "m": 4})
