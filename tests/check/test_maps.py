"""Maps as values, and weights held as attributes, on their way through each command."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import refgraph
from refgraph import InputError
from refgraph.check import check
from refgraph.cli import main
from refgraph.data.files import read_inputs, read_results
from refgraph.data.output_files import write_results
from refgraph.fuzz.conformance import json_codec
from refgraph.onnx import from_proto, to_proto
from refgraph.oracle import judge
from refgraph.passes import optimize
from refgraph.view import overlay
from tests.support import onnxruntime_run, parse

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
TEXT = f"""{HEADER}
g (map(string, float[]) x) => (int64[1] label, seq(map(int64, float[])) scores) {{
  row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["salary", "tenure"]> (x)
  [forest] label, raw = ai.onnx.ml.TreeEnsembleClassifier <
    nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [61.4375, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
    class_treeids = [0, 0], class_nodeids = [1, 2], class_ids = [0, 0],
    class_weights = [0.21875, 0.84375], classlabels_int64s = [7, 4]> (row)
  [zip] scores = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 4]> (raw)
}}"""
SECRETS = ("61.43", "0.2187", "0.8437", "salary")
MODEL, FEEDS = parse(TEXT), {"x": {"tenure": 70.0}}
PROGRAM = from_proto(MODEL)
LABEL, SCORES = np.array([4]), [{7: 0.15625, 4: 0.84375}]


@pytest.mark.parametrize("engine", ["reference", "cpu"])
def test_maps_go_in_and_come_out_as_dicts(engine):
    model = refgraph.compile(MODEL, engine)
    assert model.run(FEEDS)[1] == SCORES
    assert model.run({"x": {}})[1] == [{7: 0.78125, 4: 0.21875}]
    assert [str(port.type) for port in model.outputs] == ["int64[1]", "seq(map(int64, float32))"]


def test_the_types_are_saved_as_they_were_read():
    main = from_proto(to_proto(PROGRAM)).main
    assert str(main.inputs[0].type) == "map(string, float32)"
    assert str(main.outputs[1].type) == "seq(map(int64, float32))"


@pytest.mark.parametrize(
    ("fed", "message"),
    [
        (np.ones(2), "must be a dict"),
        ({1: 2.0}, "1 is no string"),
        ({"salary": "high"}, "'high' is no float32"),
        ({"salary": 1e300}, "too large for float32"),
    ],
)
def test_a_bad_map_is_refused(fed, message):
    with pytest.raises(InputError, match=message):
        refgraph.compile(MODEL).run({"x": fed})


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        (SCORES, "conforms"),
        ([{4: np.float32(0.84375), 7: np.float32(0.15625)}], "conforms"),
        ([{4: 0.15625, 7: 0.84375}], "violation"),
        ([{7: 0.15625, 5: 0.84375}], "violation"),
        ([{"7": 0.15625, "4": 0.84375}], "violation"),
        ([{7: 0.15625}], "violation"),
        ([*SCORES, {1: 0.0}], "violation"),
        (SCORES * 2, "violation"),
        (SCORES[0], "violation"),
        ([], "violation"),
        (np.float32([[0.84375, 0.15625]]), "violation"),
    ],
)
def test_maps_are_judged_by_keys_and_values(scores, verdict):
    model = parse(f"""{HEADER} g (float[1, 2] x) => (y) {{
      y = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 4]> (x) }}""")
    feeds = {"x": np.float32([[0.15625, 0.84375]])}
    assert judge(from_proto(model), feeds, [scores]).verdict == verdict


def test_no_rows_give_no_maps():
    model = parse(f"""{HEADER} g (float[n, 2] x) => (seq(map(string, float[])) y) {{
      y = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b"]> (x) }}""")
    feeds = {"x": np.zeros((0, 2), np.float32)}
    assert refgraph.compile(model).run(feeds) == [[]]
    assert judge(from_proto(model), feeds, [[]]).verdict == "conforms"


@pytest.mark.parametrize("feeds", [FEEDS, None])
def test_onnxruntime_is_judged_on_every_node(feeds):
    report = check(MODEL, feeds, backend="onnxruntime")
    assert (report.verdict, report.nodes_judged) == ("conforms", 3)


def test_a_map_that_onnxruntimes_binding_cannot_take_is_unsupported():
    assert check(MODEL, {"x": {}}, backend="onnxruntime").verdict == "unsupported"


def test_onnxscript_declines_maps():
    adapter = pytest.importorskip("refgraph.backends.adapters.for_onnxscript")
    with pytest.raises(NotImplementedError, match="Map"):
        adapter.run(MODEL)


@pytest.mark.parametrize("suffix", [".json", ".npz", ".pb"])
def test_files_hold_maps(suffix, tmp_path):
    path, (x,), (_, scores) = tmp_path / f"x{suffix}", PROGRAM.main.inputs, PROGRAM.main.outputs
    write_results(path, FEEDS, {"x": x.type})
    assert read_inputs([path], PROGRAM, print) == FEEDS
    write_results(path := path.with_stem("scores"), {"scores": SCORES}, {"scores": scores.type})
    assert read_results(path, PROGRAM) == {"": [{"scores": SCORES}]}


def test_a_matrix_stands_for_the_maps_of_a_zipmap(tmp_path):
    np.savez(path := tmp_path / "y.npz", label=LABEL, scores=np.float32([[0.15625, 0.84375]]))
    assert read_results(path, PROGRAM)[""][0]["scores"] == SCORES
    np.savez(path, label=LABEL, scores=np.ones((1, 3)))
    with pytest.raises(InputError, match="each of 2 distinct keys"):
        read_results(path, PROGRAM)


@pytest.mark.parametrize("value", [SCORES, FEEDS["x"]])
def test_vectors_hold_maps(value):
    assert json_codec.decode(json.loads(json.dumps(json_codec.encode(value)))) == value


def test_two_equal_zipmaps_stay_valid_when_optimised():
    model = parse(f"""{HEADER} g (float[1, 1] x) => (seq(map(int64, float[])) y, z) {{
      y = ai.onnx.ml.ZipMap <classlabels_int64s = [3]> (x)
      z = ai.onnx.ml.ZipMap <classlabels_int64s = [3]> (x) }}""")
    optimised = to_proto(optimize(from_proto(model)).program)
    assert onnxruntime_run(optimised, {"x": np.ones((1, 1), np.float32)}) == [[{3: 1.0}]] * 2


@pytest.fixture
def saved(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    (tmp_path / "x.json").write_text(json.dumps(FEEDS))
    return tmp_path


def test_a_run_prints_maps(saved, capsys):
    assert not main(["run", str(saved / "m.onnx"), "--inputs", str(saved / "x.json")])
    assert "0.84375" in capsys.readouterr().out


def test_a_view_shows_nothing_that_was_learnt():
    text = json.dumps(overlay(MODEL, FEEDS))
    assert "seq(map(int64, float32))" in text and "nodes_truenodeids" in text
    assert not any(secret in text for secret in SECRETS)


def doubling_maps(model, feeds):
    results = onnxruntime_run(model, feeds)
    return [
        [{k: 2 * v for k, v in row.items()} for row in x] if isinstance(x, list) else x
        for x in results
    ]


def doubling_votes(model, feeds):
    spoilt = onnx.ModelProto.FromString(model.SerializeToString())
    for one in (x for node in spoilt.graph.node for x in node.attribute):
        if one.name == "class_weights":
            one.floats[:] = [2 * x for x in one.floats]
    return onnxruntime_run(spoilt, feeds)


@pytest.mark.long
@pytest.mark.parametrize(("backend", "node"), [(doubling_maps, "zip"), (doubling_votes, "forest")])
def test_a_finding_reproduces_and_holds_nothing_that_was_learnt(backend, node, tmp_path):
    report = check(MODEL, FEEDS, backend=backend, out=tmp_path)
    assert (report.verdict, report.node.name) == ("violation", node)
    assert "none of the real weights" in str(report)
    (script,) = tmp_path.rglob("repro.py")
    text = onnx.printer.to_text(onnx.load(script.with_name("model.onnx")))
    text += script.with_name("report.json").read_text()
    assert not any(secret in text for secret in SECRETS)
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "The fault is there." in ran.stdout, ran.stderr
