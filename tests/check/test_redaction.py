"""A finding is sent to strangers, so it holds nothing private that the fault does not need."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from refgraph.check import check
from refgraph.check.folders import trail, without_folders
from refgraph.onnx import repro_template
from tests import support

X = np.float32([7101, 7102])
REAL = [np.float32(value).tobytes() for value in range(7101, 7111)]
MODEL = """g (float[2] x, bool c) => (float[2] y) <float[2] w = {7103, 7104}> {
    a = Constant<value_floats = [7105.0, 7106.0]>()
    e = If(c) <then_branch = t () => (float[2] p) <float[2] v = {7107, 7108}> { p = Sub(v, w) },
               else_branch = u () => (float[2] q) { q = local.f(w) }>
    y = Sum(x, a, e) }
    <local> f (z) => (r) { k = Constant<value = float[2] {7109, 7110}>()  r = Sub(z, k) }"""


def private_model():
    model = support.parse(MODEL)
    graph, branch = model.graph, model.graph.node[1].attribute[0].g
    parts = (model, graph, branch, *branch.node, *graph.node, *graph.input, *graph.initializer)
    for part in (*parts, *model.functions, *model.functions[0].node):
        part.doc_string = "secret"
        helper.set_metadata_props(part, {"stack": "secret/net.py"})
    model.producer_name, graph.name = "secret", "/secret/model.pb"
    model.training_info.add().algorithm.name = "secret"
    return model


def contents(report):
    return b"".join(x.read_bytes() for x in report.reproducer.rglob("*") if x.is_file())


def needs_all_of_it(model, feeds):
    if {"Sum", "If"} <= {node.op_type for node in model.graph.node}:
        raise ValueError("cannot open '/secret/my models/cache.bin' or /secret/lib/a.so")
    return ReferenceEvaluator(model).run(None, feeds)


def test_notes_folders_and_real_values_are_left_out(tmp_path):
    report = check(
        private_model(), {"x": X, "c": np.array(True)}, backend=needs_all_of_it, out=tmp_path
    )
    data = contents(report)
    assert report.reproducer_holds == "none of the real weights and inputs"
    assert b"'cache.bin' or a.so" in data
    assert not [x for x in (b"secret", __file__.encode(), *REAL) if x in data]


def test_given_outputs_need_the_real_values_and_the_report_says_so(tmp_path):
    report = check(private_model(), {"x": X, "c": np.array(True)}, outputs=[X], out=tmp_path)
    assert b"secret" not in contents(report)
    assert "it holds     real weights or inputs" in str(report)
    assert all(repr(name) in report.reproducer_holds for name in "xwavk")


def test_only_the_value_that_the_fault_needs_stays(tmp_path):
    def wrong_when_large(model, feeds):
        large = any((x > 7000).any() for x in feeds.values())
        return [y * 2 if large else y for y in ReferenceEvaluator(model).run(None, feeds)]

    model = support.parse("g (float[2] x) => (y) <float[2] w = {7103, 7104}> { y = Add(x, w) }")
    report = check(model, {"x": X}, backend=wrong_when_large, out=tmp_path)
    assert report.reproducer_holds.endswith("since the fault needs them: 'x'")
    (w,) = onnx.load(report.reproducer / "model.onnx").graph.initializer
    assert abs(numpy_helper.to_array(w)).max() <= 4


@pytest.mark.parametrize(
    ("text", "bare"),
    [
        ("in /home/ann/net.py line 3", "in net.py line 3"),
        ("/src/core/op.cc:12 failed at /encoder/Add.", "op.cc:12 failed at /encoder/Add."),
        (r"C:\Users\Ann Lee\m.onnx is bad", "m.onnx is bad"),
        ("'/a b c/d.so' and file:///home/ann/e", "'d.so' and file://e"),
        ("node '/encoder/Add': 1/2 and/or a / b", "node '/encoder/Add': 1/2 and/or a / b"),
        ("see https://example.com/a/b", "see https://example.com/a/b"),
    ],
)
def test_a_path_keeps_only_its_last_part(text, bare):
    assert without_folders(text, {"/encoder/Add"}) == bare


def test_the_script_finds_a_file_again_by_its_trail(tmp_path):
    (file := tmp_path / "mine.py").touch()
    assert repro_template.located("mine.py", trail(str(file))) == str(file)
    assert repro_template.located("gone.py", trail(str(file))) == "gone.py"


def test_of_two_files_with_one_trail_the_script_takes_the_nearer(tmp_path, monkeypatch):
    files = [tmp_path / str(n) / "mine.py" for n in range(3000)]
    twins = [file for file in files if trail(str(file)) == trail(str(files[0]))][:2]
    for file in twins:
        file.parent.mkdir()
        file.touch()
    for file in twins:
        monkeypatch.setattr(repro_template, "HERE", file.parent / "finding")
        assert repro_template.located("mine.py", trail(str(file))) == str(file)
    assert len(twins) == 2
