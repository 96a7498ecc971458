"""A model with unknown operators is judged around them."""

import json

import numpy as np
import onnx.inliner
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import refgraph
from refgraph import cli
from refgraph.check import check
from refgraph.errors import GraphError
from tests import support
from tests.check.common import X

IMPORTS = 'opset_import: ["" : 21, "my" : 1, "local" : 1]'
PORTS = "g (float[4,6] x) => (float[4,6] y)"
BODY = "[before] a = Sin(x)  [mine] b = my.Cube<gain = 2.0>(a)  [after] {} = Tanh(b)"
MODELS = {
    "top": f"{PORTS} {{ {BODY.format('y')} }}",
    "call": f"""{PORTS} {{ [outer] y = local.F(x) }}
        <domain: "local", {IMPORTS}> F (x) => (y) {{ {BODY.format("y")} }}""",
    "branch": f"""{PORTS} <bool yes = {{1}}> {{ [outer] y = If(yes) <
        then_branch = t () => (float[4,6] u) {{ {BODY.format("u")} }},
        else_branch = e () => (float[4,6] v) {{ v = Neg(x) }}> }}""",
    "loop": f"""g (float[4,6] w) => (float[4,6] y) <int64 n = {{2}}, bool yes = {{1}}> {{
        [outer] y = Loop(n, yes, w) <body = l (int64 i, bool c, float[4,6] x)
            => (bool c, float[4,6] u) {{ {BODY.format("u")} }}> }}""",
}


def parse(text):
    return support.parse(f"<ir_version: 10, {IMPORTS}> {text}")


class Cube(OpRun):
    op_domain = "my"

    def _run(self, x, gain=1.0):
        return (x**3 * np.float32(gain),)


def right(model, feeds):
    return ReferenceEvaluator(onnx.inliner.inline_local_functions(model), new_ops=[Cube]).run(
        None, feeds
    )


def nodes_of(model):
    waiting = [*model.graph.node, *(node for one in model.functions for node in one.node)]
    for node in waiting:
        waiting += [inner for attribute in node.attribute for inner in attribute.g.node]
    return waiting


def spoiling(name, only_beside=False):
    def backend(model, feeds):
        nodes = nodes_of(model)
        for node in nodes if not only_beside or any(x.domain == "my" for x in nodes) else ():
            node.op_type = "Softsign" if node.name == name else node.op_type
        return right(model, feeds)

    return backend


def feeds(form):
    return {"w" if form == "loop" else "x": X}


@pytest.mark.parametrize("form", MODELS)
def test_the_rest_is_judged_and_the_opaque_node_listed(form):
    report = check(parse(MODELS[form]), feeds(form), backend=right)
    assert (report.verdict, report.nodes_judged) == ("conforms", 2)
    (mine,) = (node for node in report.unjudged if node.name == "mine")
    assert "unknown" in mine.reason and len(mine.inside) == (form != "top")
    assert report.nodes_total == 2 + len(report.unjudged)


@pytest.mark.parametrize("name", ["before", "after"])
@pytest.mark.parametrize("form", MODELS)
def test_a_fault_beside_it_is_named_and_reduced(form, name, tmp_path):
    report = check(parse(MODELS[form]), feeds(form), backend=spoiling(name), out=tmp_path)
    assert (report.verdict, report.node.name, report.reproducer_nodes) == ("violation", name, 1)
    assert len(report.node.inside) == (form != "top")


def test_a_fault_that_needs_the_opaque_node_is_named():
    report = check(parse(MODELS["top"]), {"x": X}, backend=spoiling("after", only_beside=True))
    assert (report.verdict, report.node.name) == ("violation", "after")


def test_a_fault_that_hides_when_values_are_shown_does_not_conform():
    def backend(model, feeds):
        is_whole = len(model.graph.output) == 1 and len(model.graph.node) == 3
        return (spoiling("after") if is_whole else right)(model, feeds)

    assert check(parse(MODELS["top"]), {"x": X}, backend=backend).verdict == "inconclusive"


def test_a_crash_after_it_is_reduced():
    def backend(model, feeds):
        assert all(node.name != "after" for node in model.graph.node)
        return right(model, feeds)

    report = check(parse(MODELS["top"]), {"x": X}, backend=backend)
    assert (report.verdict, report.node.name) == ("crash", "after")


@pytest.mark.parametrize("quick", [False, True])
def test_opaque_nodes_alone_never_conform(quick):
    model = parse(f"{PORTS} {{ a = my.Cube(x)  y = my.Cube(a) }}")
    report = check(model, backend=right, quick=quick)
    assert (report.verdict, len(report.unjudged)) == ("inconclusive", 2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_inputs_are_generated_and_errors_measured():
    model = parse(MODELS["top"].replace("[4,6]", "[n,6]"))
    report = check(model, backend=right, measure=True)
    assert report.verdict == "conforms" and len(report.inputs_tried) > 1
    assert [error.name for error in report.errors] == ["before", "after"]


def test_an_engine_that_will_not_show_the_value_is_told_so():
    model = parse(MODELS["top"])
    report = check(model, {"x": X}, backend=lambda _, feeds: right(model, feeds))
    assert report.verdict == "inconclusive" and "'Cube'" in report.reason


def test_an_engine_is_judged_on_what_its_outputs_show():
    model = parse("g (float[4,6] x) => (float[4,6] y, float[4,6] z) { y = my.Cube(x) z = Sin(x) }")
    report = check(model, {"x": X}, backend=lambda _, feeds: right(model, feeds))
    assert report.verdict == "conforms" and [x.op_type for x in report.unjudged] == ["Cube"]


def test_given_outputs_need_the_opaque_results():
    model, a = parse(MODELS["top"]), np.sin(X)
    values = {"a": a, "b": X, "y": np.tanh(X)}
    assert check(model, {"x": X}, outputs=values).verdict == "conforms"
    assert check(model, {"x": X}, outputs=values | {"y": a}).node.name == "after"
    assert check(model, {"x": X}, outputs=values | {"a": X}).node.name == "before"
    assert check(model, {"x": X}, outputs=[values["y"]]).verdict == "inconclusive"


def test_a_misspelt_standard_operator_is_an_error():
    with pytest.raises(GraphError, match="did you mean Tanh"):
        check(parse(MODELS["top"].replace("Tanh", "Tanhh")), {"x": X}, backend=right)


def test_onnxruntimes_own_operator_is_opaque():
    model = support.parse("""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (float[2,3,3] x) => (float[2,3,3] y) {
            a = Tanh(x)  b = com.microsoft.Inverse(a)  y = Sin(b) }""")
    report = check(model, backend="onnxruntime")
    assert (report.verdict, report.nodes_judged, report.nodes_total) == ("conforms", 2, 3)


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("check m.onnx --backend onnxruntime --html page.html", 3),
        ("check m.onnx --against m.onnx", 2),
        ("check m.onnx --optimizer refgraph", 2),
        ("compare m.onnx --precision float16", 2),
    ],
)
def test_a_command_that_cannot_go_on_lists_them_all(command, code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = parse(f"{PORTS} {{ a = my.One(x)  b = Neg(a)  y = my.Two(b) }}")
    refgraph.save(model, "m.onnx")
    assert cli.main([*command.split(), "--json", "report.json"]) == code
    reason = json.loads((tmp_path / "report.json").read_text())["reason"]
    for text in (reason, "".join(capsys.readouterr())):
        assert "'One'" in text and "'Two'" in text
