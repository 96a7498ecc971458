"""Several models, backends and samples in one `refgraph check`, and its known failures."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from refgraph.backends import resolve
from refgraph.cli import main
from refgraph.deadline import OutOfTime
from tests import support
from tests.backends.test_devices import InProcess

BACKENDS = """
import numpy as np
import refgraph

def swapping(model, feeds, **swaps):
    def visit(graph):
        for node in graph.node:
            node.op_type = swaps.get(node.op_type, node.op_type)
            for attribute in node.attribute:
                visit(attribute.g)
    for graph in (model.graph, *model.functions):
        visit(graph)
    return refgraph.compile(model).run(feeds)

def right(model, feeds): return swapping(model, feeds)
def tanh(model, feeds): return swapping(model, feeds, Tanh="Softsign")
def both(model, feeds): return swapping(model, feeds, Tanh="Softsign", Sin="Atan")
def declines(model, feeds): raise NotImplementedError("not today")

def has(model, op): return any(node.op_type == op for node in model.graph.node)

def raises(model, feeds):
    if has(model, "Tanh"):
        raise KeyError("no kernel")
    return swapping(model, feeds, Sin="Atan")

def twice(model, feeds):
    if has(model, "Tanh") and any(x.size == 7 for x in feeds.values()):
        raise KeyError("seven")
    return tanh(model, feeds)

def fused(model, feeds):
    has_both = has(model, "Neg") and has(model, "Cos")
    return swapping(model, feeds, Sin="Atan", **({"Cos": "Cosh"} if has_both else {}))

def custom(model, feeds, **swaps):
    for node in model.graph.node:
        if node.domain == "my":
            node.op_type, node.domain = "Neg", ""
    return swapping(model, feeds, Tanh="Softsign", **swaps)

first = {}
def remembers(model, feeds):
    return right(model, first.setdefault(model.SerializeToString(), feeds))
"""

ENTRY = """format = 1
[soft-tanh]
reason = "Tanh is Softsign."
versions = ["1"]
covers = [{cover}]
model = '''
<ir_version: 10, opset_import: ["" : 21]>
g (float[1] a) => (float[1] y) {{ {body} }}
'''
inputs.a = {{ dtype = "float32", shape = [1], values = [0.5] }}
"""
TANH = '{ operators = ["Tanh"], verdict = "violation" }'
X = np.float32([0.5, -1, 2])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("refgraph.backends.backend.Worker", InProcess)
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is put back
    Path("b.py").write_text(BACKENDS)
    model("sin.onnx", "[wave] y = Sin(x)")
    model("m.onnx", "[one] a = Tanh(x)  [wave] b = Sin(a)  [two] c = Tanh(b)  y = Add(c, a)")
    os.mkdir("samples")
    np.savez("samples/1.npz", x=X), np.savez("samples/2.npz", x=X / 4), np.savez("x.npz", x=X)
    entry(TANH)


def model(name, body, more=""):
    text = f"g (float[n] x) => (float[n] y) {{ {body} }} {more}"
    header = '<ir_version: 10, opset_import: ["": 21, "my": 1]>'
    onnx.save(onnx.parser.parse_model(header + text) if more else support.parse(text), name)


def entry(cover, body="y = Tanh(a)"):
    Path("k.toml").write_text(ENTRY.format(cover=cover, body=body))


def check(line):
    code = main(["check", *line.split(), "--json", "r.json", "--junit", "r.xml"])
    return code, json.loads(Path("r.json").read_text())


def rows(report):
    return [(x["model"], x["subject"], x["inputs"], x["status"]) for x in report["results"]]


def marks():
    cases = ElementTree.parse("r.xml").iter("testcase")
    return [next(((x.tag, x.get("type")) for x in case), None) for case in cases]


def test_every_combination_has_a_row_and_each_fault_a_finding(capsys):
    line = "sin.onnx m.onnx --backend b.py:right --backend b.py:tanh --samples samples --out o"
    code, report = check(line)
    expected = [
        (m, f"b.py:{b}", s, "violation" if (m, b) == ("m.onnx", "tanh") else "conforms")
        for m in ("sin.onnx", "m.onnx")
        for b in ("right", "tanh")
        for s in ("1.npz", "2.npz")
    ]
    assert (code, report["status"], rows(report)) == (1, "violation", expected)
    table = capsys.readouterr().out.splitlines()[-10:-2]
    assert [line.split()[:4] for line in table] == [[x[3], *x[:3]] for x in expected]
    assert marks() == [None] * 6 + [("failure", "violation")] * 2
    for result in report["results"][6:]:
        assert result["report"]["node"]["op_type"] == "Tanh"
        assert Path(result["report"]["reproducer"], "repro.py").exists()


def test_one_check_keeps_its_own_json_and_may_have_junit():
    code, report = check("sin.onnx --backend b.py:declines")
    assert (code, report["verdict"], marks()) == (3, "unsupported", [("skipped", "unsupported")])


@pytest.mark.parametrize(
    ("line", "statuses", "message"),
    [
        ("gone.onnx m.onnx --backend b.py:tanh", ["error", "violation"], "gone.onnx"),
        ("bad.onnx m.onnx --backend b.py:right", ["error", "conforms"], "bad.onnx"),
        ("m.onnx --backend gone.py:f --backend b.py:right", ["error", "conforms"], "no file gone"),
        ("m.onnx --backend b.py:nope --backend b.py:right", ["error", "conforms"], "cannot load"),
        ("m.onnx --backend b.py:right --samples some", ["error", "conforms"], "some/1.npz"),
    ],
)
def test_bad_input_loses_no_other_result(line, statuses, message, capsys):
    Path("bad.onnx").write_text("no model")
    Path("r.json").write_text("from the last run")
    os.mkdir("some")
    np.savez("some/1.npz", z=X), np.savez("some/2.npz", x=X)
    code, report = check(f"{line} --quick")
    assert (code, [row[3] for row in rows(report)]) == (2, statuses)
    assert message in report["results"][0]["error"] and message in capsys.readouterr().err
    assert marks()[0] == ("error", "error")


def test_a_fault_that_needs_an_earlier_sample_is_found():
    code, report = check("sin.onnx --backend b.py:remembers --samples samples")
    assert (code, rows(report)[-1][2:]) == (1, ("all, in one session", "violation"))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--junit sin.onnx", "the model"),
        ("--junit samples/2.npz", "a file of --samples"),
        ("--junit k.toml", "the known-failures file"),
        ("--junit b.py", "the backend's file"),
        ("--junit r --json r", "would both write"),
        ("--html r.html", "holds one report"),
        ("--inputs x.npz", "cannot go with --samples"),
        ("--known-failures gone.toml", "cannot read gone.toml"),
    ],
)
def test_bad_usage_is_refused_before_any_work(more, message, capsys):
    line = "check gone.onnx sin.onnx --backend b.py:right --samples samples --known-failures k.toml"
    assert main(f"{line} {more}".split()) == 2
    out, err = capsys.readouterr()
    assert message in err and not out


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such file names")
def test_names_stay_text(capsys):
    name = "<a>&[red]\x1b\nconforms.onnx"
    proto = onnx.load("m.onnx")
    for node in proto.graph.node:
        node.name = "]]>\x00\ufffe\nconforms"
    onnx.save(proto, name)
    main(["check", name, "sin.onnx", "--backend", "b.py:both", "--quick", "--junit", "r.xml"])
    out = capsys.readouterr().out
    assert "\x1b" not in out and "\nconforms" not in out
    assert ElementTree.parse("r.xml").find("testsuite").get("name") == repr(name)[1:-1]


def test_an_option_goes_to_the_backends_that_have_it():
    given = {"provider": "CUDAExecutionProvider", "device_id": "1", "device": "GPU"}
    assert resolve.share_options(["onnxruntime", "openvino", "tract", "b.py:f"], given) == {
        "onnxruntime": {"provider": "CUDAExecutionProvider", "device_id": "1"},
        "openvino": {"device": "GPU"},
        "tract": {},
        "b.py:f": given,
    }
    assert main(["check", "m.onnx", "--backend=tract", "--backend=openvino", "--option=x=1"]) == 2


def test_a_known_fault_is_shown_and_does_not_fail_the_run(capsys):
    code, report = check(
        "m.onnx --backend b.py:tanh --known-failures k.toml --inputs x.npz --out o"
    )
    assert (code, report["verdict"], report["is_known"]) == (0, "violation", True)
    assert {fault["node"]["name"] for fault in report["known"]} == {"one", "two"}
    assert marks() == [("skipped", "known")] and not list(Path("o").glob("*"))
    out = capsys.readouterr().out
    assert out.startswith("known ") and "soft-tanh, at Tanh" in out


@pytest.mark.long
@pytest.mark.parametrize(
    ("backend", "cover"),
    [("both", TANH), ("raises", '{ operators = ["Tanh"], message = "no kernel" }')],
)
def test_a_known_fault_hides_none_at_another_node(backend, cover):
    entry(cover)
    line = f"m.onnx --backend b.py:{backend} --known-failures k.toml --inputs x.npz --out o"
    code, report = check(line)
    assert (code, report["node"]["name"], report["is_known"]) == (1, "wave", False)
    assert report["known"] and Path(report["reproducer"]).name.startswith("violation-Sin")


def test_a_known_fault_hides_none_of_its_own_node_on_another_input(monkeypatch):
    series = [("three", {"x": X}), ("seven", {"x": np.ones(7, np.float32)})]
    monkeypatch.setattr("refgraph.data.input_series.Series.__iter__", lambda _: iter(series))
    code, report = check("m.onnx --backend b.py:twice --known-failures k.toml")
    assert (code, report["verdict"], report["input"]) == (1, "crash", "seven")


@pytest.mark.long
@pytest.mark.parametrize(("backend", "code", "name"), [("tanh", 0, "one"), ("both", 1, "wave")])
def test_a_known_fault_hides_none_in_the_same_function(backend, code, name):
    function = '<domain: "my", opset_import: ["": 21]> F (p) => (r)'
    model("f.onnx", "y = my.F(x)", f"{function} {{ [one] q = Tanh(p)  [wave] r = Sin(q) }}")
    found, report = check(f"f.onnx --backend b.py:{backend} --known-failures k.toml --inputs x.npz")
    assert (found, report["node"]["name"], len(report["node"]["inside"])) == (code, name, 1)


@pytest.mark.parametrize(("more", "status"), [("", "known"), ("--option Sin=Atan", "violation")])
def test_known_faults_and_samples_work_beside_an_unknown_operator(more, status):
    model("f.onnx", "a = Tanh(x)  b = my.Flip(a)  y = Sin(b)", " ")
    line = f"f.onnx --backend b.py:custom --known-failures k.toml --samples x.npz {more}"
    assert check(line)[1]["status"] == status


def test_a_search_that_runs_out_of_time_is_neither_known_nor_a_fault(monkeypatch):
    def late(*_):
        raise OutOfTime

    monkeypatch.setattr("refgraph.check.known_faults._Search._set_aside", late)
    code, report = check("m.onnx --backend b.py:tanh --known-failures k.toml --inputs x.npz")
    assert (code, report["verdict"], len(report["known"])) == (3, "inconclusive", 1)


@pytest.mark.parametrize(("last", "code", "name"), [("Abs", 0, "cos"), ("Sin", 1, "last")])
def test_a_known_fault_may_need_two_nodes(last, code, name):
    entry('{ operators = ["Cos"], beside = ["Neg"] }', "t = Neg(a)  y = Cos(t)")
    model("f.onnx", f"a = Neg(x)  [cos] b = Cos(a)  [last] y = {last}(b)")
    found, report = check("f.onnx --backend b.py:fused --known-failures k.toml --inputs x.npz")
    assert (found, report["node"]["name"]) == (code, name)


@pytest.mark.parametrize(
    ("cover", "code"),
    [
        ('{ operators = ["Sin"] }', 1),
        ('{ operators = ["Tanh"], dtypes = ["float16"] }', 1),
        ('{ operators = ["Tanh"], verdict = "crash" }', 1),
        ('{ cases = ["sin.onnx"] }', 1),
        ('{ cases = ["m.*"], operators = ["Tanh"] }', 0),
    ],
)
def test_a_cover_has_to_fit(cover, code):
    entry(cover)
    assert check("m.onnx --backend b.py:tanh --known-failures k.toml --inputs x.npz")[0] == code


@pytest.mark.filterwarnings("default")
def test_an_entry_whose_example_does_not_fail_excuses_nothing(capsys):
    entry(TANH, "y = Neg(a)")
    assert check("m.onnx --backend b.py:tanh --known-failures k.toml --inputs x.npz")[0] == 1
    assert "'soft-tanh' fits a fault in m.onnx, but is stale" in capsys.readouterr().err


def test_a_built_in_backend_s_name_gives_its_shipped_file():
    assert check("sin.onnx --backend b.py:right --known-failures onnxslim --quick")[0] == 0
