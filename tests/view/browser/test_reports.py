"""Two models, a check or a comparison on the graph."""

import re

import numpy as np
import onnx
import onnx.inliner
from playwright.sync_api import expect

from refgraph.check import check, compare
from refgraph.cli import main
from refgraph.onnx import from_proto
from refgraph.passes import optimize, upgrade_opset
from tests import support
from tests.check import backends
from tests.check.common import line_of_nodes, named
from tests.compare import conversions
from tests.view.browser.looks import box, fact, figure, selected
from tests.view.examples import X, normed


def test_before_and_after_keep_the_selection(show):
    optimised = optimize(upgrade_opset(from_proto(normed()), 21)).program
    page = show(normed(), against=optimised, expand="norm")
    page.get_by_role("button", name="Before").click()
    expect(page.locator("#stage .removed")).to_have_count(7)
    expect(box(page, "/norm/Sqrt")).to_contain_text("removed")
    box(page, "/norm/Sqrt").click()
    expect(page.locator("#details")).to_contain_text("LayerNormalization /norm/Div")
    page.get_by_role("button", name="After").click()
    assert selected(page) == "/norm/Div"
    expect(page.locator("#details")).to_contain_text("Sqrt /norm/Sqrt")


def test_another_attribute_or_order_of_operands_is_a_change(show):
    text = (
        "g (float[2,2] a, float[2,2] b) => (y) {{ [s] d = Sub({})  [m] y = Softmax<axis={}>(d) }}"
    )
    before, after = support.parse(text.format("a, b", 0)), support.parse(text.format("b, a", 1))
    page = show(before, against=after)
    expect(page.locator("#stage .changed")).to_have_count(2)
    page.locator("#report").get_by_role("button", name="2 nodes").click()
    expect(fact(page, "input 1")).to_have_text("a → b")
    box(page, "m").click()
    expect(fact(page, "axis").first).to_have_text("0 → 1")
    expect(show(before, against=before).locator("#report")).to_contain_text("are the same")


def test_a_check_is_drawn_with_its_fault_selected(show, tmp_path):
    onnx.save(line_of_nodes(), model := tmp_path / "m.onnx")
    options = ["--backend", named("wrong_tanh"), "--html", str(out := tmp_path / "report.html")]
    assert main(["check", str(model), *options]) == 1
    page = show(out.read_text(encoding="utf-8"))
    assert selected(page) == "third"
    expect(page.locator("#stage .fault")).to_contain_text("wrong result")
    expect(figure(page, "third")).to_contain_text("× allowed")
    expect(figure(page, "first")).to_have_text("exact")
    expect(page.locator("#report")).to_contain_text("violation")


def test_a_fault_inside_a_call_is_shown_in_its_body(show):
    model = support.parse("""g (float[2,3,4] x) => (y) { [one] a = Neg(x)  [two] y = local.f(a) }
        <local> f (p) => (r) { [inner] q = Tanh(p)  [one] r = Abs(q) }""")

    def backend(given, feeds):
        return backends.wrong_tanh(onnx.inliner.inline_local_functions(given), feeds)

    page = show(model, report=check(model, {"x": X}, backend=backend, measure=True))
    assert selected(page) == "inner"
    expect(page.locator(".box.call.open")).to_have_count(1)


def test_a_comparison(show, tmp_path):
    model = conversions.mlp()
    model.graph.node[4].name = "<b>fc1</b>"
    worse = conversions.with_constant(model, "W1", lambda w: w * 1.2)
    worse = conversions.with_constant(worse, "W3", lambda w: w * 1.05)
    for name, one in {"a": model, "b": worse}.items():
        onnx.save(one, tmp_path / f"{name}.onnx")
    files = [str(tmp_path / name) for name in ("a.onnx", "b.onnx", "c.html")]
    assert main(["compare", *files[:2], "--within", "2%", "--html", files[2]]) == 1
    page = show((tmp_path / "c.html").read_text(encoding="utf-8"))
    expect(page.locator("#causes .link")).to_have_text(["MatMul <b>fc1</b>", "MatMul fc3"])
    expect(page.locator("#keep")).to_have_text("keep = ['<b>fc1</b>']")
    expect(page.locator(".box.cause.selected")).to_contain_text("cause 1")
    expect(page.locator("#depth .point")).to_have_count(17)
    page.locator("#causes .link").last.click()
    expect(box(page, "fc3")).to_have_class(re.compile("selected"))
    page.locator("#depth .ranked circle").first.click()
    expect(page.locator("#details")).to_contain_text("'W1' has other values")


def test_a_comparison_without_a_difference_or_with_an_overflow_in_a_function(show):
    model = support.parse(
        """g (float[2] x) => (float[2] y) { [call] y = local.f(x) }
        <local> f (x) => (y) { [square] s = Mul(x, x)  [root] y = Sqrt(s) }"""
    )
    expect(show(model, report=compare(model, model)).locator("#report")).to_contain_text("error 0")
    report = compare(model, feeds={"x": np.array([300, 1], "f")}, precision="float16")
    page = show(model, report=report)
    expect(page.locator(".box.cause.selected")).to_contain_text("overflows float16")
    expect(page.locator("#depth")).to_contain_text("infinite")
