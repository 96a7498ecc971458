"""What is written, by the command and by the functions, as far as it shows without a browser."""

import html
import re
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import refgraph
from refgraph.check import check
from refgraph.check.report import Report
from refgraph.cli import main
from refgraph.graph import Graph
from refgraph.view import as_graph, operators, to_html, to_svg
from tests import support
from tests.check import backends
from tests.view.examples import X, normed, scoped, with_chains


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(scoped(), "net.onnx")
    onnx.save(normed(), "norm.onnx")
    return tmp_path


def boxes(file):
    """Each box's classes and texts."""
    groups = ElementTree.parse(file).findall(".//{*}g[@class]")
    found = [(set(g.get("class").split()), list(g.itertext())) for g in groups]
    return {
        texts[0]: (classes, texts[1:]) for classes, texts in found if "box" in classes and texts
    }


def test_the_command_names_the_page_after_the_model(folder, capsys):
    assert main(["view", "net.onnx"]) == 0
    assert capsys.readouterr().out == "wrote net.html\n"
    page = (folder / "net.html").read_text(encoding="utf-8")
    assert "/flatten/Concat" in page and "://" not in page


def test_a_picture_of_a_run(folder):
    assert main(["view", "net.onnx", "--dim", "n=2", "--expand", "*", "--out", "a.SVG"]) == 0
    found = boxes("a.SVG")
    assert "static" in found["Concat"][0] and "fused" in found["MatMul"][0]
    assert "break" in found["NonZero"][0] and "NonZero" in found["NonZero"][1][0]
    assert {"s0"} < found["Relu"][0] and {"s1"} < found["Neg"][0] and found["Neg"][1] == ["S1"]
    text = (folder / "a.SVG").read_text(encoding="utf-8")
    assert "[6×5]" in text and "var(" not in text


def test_a_picture_asks_for_no_click_and_warns_of_an_invalid_model():
    picture = as_graph(scoped()).svg()
    assert "group of nodes" in picture and "click" not in picture and "Warning" not in picture
    with pytest.warns(refgraph.RefgraphWarning):
        view = as_graph(support.parse("g (float x) => (y) { y = Strange(x) }"))
    assert "Warning: some types are not shown" in view.svg()


def test_every_version_of_every_operator_has_its_own_entry_first():
    for family in support.FAMILIES:
        for one in family.operators:
            node = {
                "domain": one.domain,
                "op_type": one.name,
                "opset": one.versions[0],
                "call": False,
            }
            ((_, text),) = operators.entries({"nodes": [node]}).values()
            assert re.match(rf"\s*Versions? {one.versions[0]}\b", text), one.name


def test_plain_shows_the_exported_nodes(folder):
    for flags, op in (([], "LayerNormalization"), (["--plain"], "Sqrt")):
        assert main(["view", "norm.onnx", "--expand", "norm", "--out", "a.svg", *flags]) == 0
        assert {"LayerNormalization", "Sqrt"} & boxes("a.svg").keys() == {op}


def test_a_static_input_is_folded(folder):
    np.savez("in.npz", x=X)
    options = ["--inputs", "in.npz", "--static", "x", "--expand", "flatten", "--out", "a.svg"]
    assert main(["view", "net.onnx", *options]) == 0
    assert "static" in boxes("a.svg")["Reshape"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx"], "cannot read missing.onnx"),
        (["net.onnx", "--out", "net.onnx"], "has to end in .html or .svg"),
        (["net.onnx", "--out", "no/a.html"], "there is no folder"),
        (["net.onnx", "--expand", "/blok"], "did you mean /block?"),
        (["net.onnx", "--dim", "m=2"], "no dim 'm'"),
        (["net.onnx", "--dim", "n=2", "--static", "z"], "no input 'z'"),
        (["net.onnx", "--dim", "n=2", "--against", "norm.onnx"], "neither inputs nor a report"),
    ],
)
def test_bad_input(folder, capsys, arguments, message):
    assert main(["view", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert sorted(file.name for file in folder.iterdir()) == ["net.onnx", "norm.onnx"]


def test_a_fault_in_a_graph_with_chains_is_marked_in_the_call_that_has_it():
    def backend(model, feeds):
        for node in (node for body in (model.graph, *model.functions) for node in body.node):
            node.op_type = "Sub" if node.op_type == "Add" else node.op_type
        return backends.honest(model, feeds)

    report = check(with_chains(), backend=backend, measure=True)
    (scene,) = as_graph(with_chains(), report=report)._scenes
    adds = [box for box in scene["boxes"] if box["name"] == "Add"]
    assert [("fault" in x["classes"], x["measures"]["error"][0] > 1) for x in adds] == [
        (1, 1),
        (0, 1),
    ]


def test_weights_stay_out_of_the_page(tmp_path):
    def size(count):
        weights = np.random.default_rng(0).random(count, np.float32)
        model, _ = support.one_node("Constant", value=weights)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        to_html(model, tmp_path / "a.html", constants=True)
        return (tmp_path / "a.html").stat().st_size

    assert size(100_000) - size(100) < 100


def test_odd_names_make_a_well_formed_picture(tmp_path):
    model = scoped()
    model.graph.node[-1].name = "<a>&\"'\x01]]>"
    model.graph.node[0].name = "/x" * 3000
    to_svg(model, tmp_path / "a.svg")
    assert boxes(tmp_path / "a.svg")["Tanh"][1] == ["<a>&\"'\\x01]]>"]


def test_a_graph_without_nodes(tmp_path):
    to_svg(support.parse("g (float x) => (float x) {}"), tmp_path / "a.svg")
    assert list(boxes(tmp_path / "a.svg")) == ["x"]
    to_svg(refgraph.ir.Program(refgraph.ir.Region("", (), (), ())), tmp_path / "a.svg")
    assert not boxes(tmp_path / "a.svg")


def test_a_graph_displays_itself_once_it_is_finished():
    graph = with_chains()
    assert as_graph(graph).html() in html.unescape(graph._repr_html_())
    assert Graph("unfinished")._repr_html_() is None


def test_an_unknown_option_raises(tmp_path):
    with pytest.raises(TypeError, match="max_member"):
        to_html(scoped(), tmp_path / "a.html", max_member=3)


WEIGHTS = """g (float[2] x, bool c) => (float[2] y)
    <float[2] w = {7101, 7102}, int64[2] i = {7103, 7104}> {
    a = Constant<value = float[2] {7105, 7106}>()  b = Constant<value_floats = [7107.0, 7108.0]>()
    one = Constant<value_float = 7109.0>()  copy = Identity(i)  f = Cast<to = 1>(copy)
    d = local.f<k = float[2] {7110, 7111}>()
    e = If(c) <then_branch = t () => (p) <float[2] v = {7112, 7113}> { p = Neg(v) },
               else_branch = u () => (q) { q = Identity(w) }>
    y = Sum(x, a, b, one, f, d, e) }
    <local> f <k> () => (r) { r = Constant<value: tensor = @k>() }"""


@pytest.mark.parametrize("how", [[], ["--plain"], ["--run"], ["--against", "private/m.onnx"]])
def test_a_view_has_no_weight_and_no_folder(folder, how):
    (folder / "private").mkdir()
    model, file = support.parse(WEIGHTS), folder / "private/m.onnx"
    model.graph.name = str(file)
    onnx.save(model, file)
    for out in ("m.html", "m.svg"):
        assert main(["view", str(file), "--out", out, "--constants", *how]) == 0
        assert not re.findall(r"\b71[01]\d\b|private", (folder / out).read_text())


def test_a_report_is_shown_without_folders(folder):
    report = Report(
        "crash", f"cannot open {folder}/a.so", f"{folder}/b.py:run", reproducer=folder / "c"
    )
    page = as_graph(folder / "net.onnx", report=report)._repr_html_()
    assert "b.py:run: cannot open a.so" in page and folder.name not in page
