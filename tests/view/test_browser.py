"""The page in headless Chromium. Every test also fails on a console message or a request."""

import os
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import onnx
import onnx.inliner
import pytest
from playwright.sync_api import expect, sync_playwright

from refgraph.check import check, compare
from refgraph.cli import main
from refgraph.onnx import from_proto
from refgraph.passes import optimize, upgrade_opset
from refgraph.view import as_graph
from tests import support
from tests.check import backends
from tests.check.common import line_of_nodes, named
from tests.compare import conversions
from tests.view.examples import X, flat, normed, scoped, tangled, with_chains

NAMES = ("chromium", "chromium-browser", "google-chrome")
BROWSER = next(filter(None, map(shutil.which, NAMES)), None)
MISSING = f"the viewer's browser tests need one of {', '.join(NAMES)} on PATH"

pytestmark = pytest.mark.skipif(
    not BROWSER and not os.environ.get("REFGRAPH_REQUIRE_BROWSER"), reason=MISSING
)


@pytest.fixture(scope="module")
def tab():
    assert BROWSER, MISSING
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        yield browser.new_page(viewport={"width": 1200, "height": 900})
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a model's view, or a page's text."""
    file, noise = tmp_path / "page.html", []
    listeners = {
        "console": lambda message: noise.append(message.text),
        "pageerror": lambda error: noise.append(error.stack),
        "request": lambda sent: sent.url == file.as_uri() or noise.append(sent.url),
    }

    def opened(model, **options):
        text = model if isinstance(model, str) else as_graph(model, **options).html()
        file.write_text(text, encoding="utf-8")
        tab.goto(file.as_uri())
        tab.frames[-1].wait_for_selector("body[data-ready]")
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield opened
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert noise == []


def box(page, name):
    return page.locator(f'.box[data-name="{name}"]')


def style(locator, name):
    return locator.evaluate("(element, name) => getComputedStyle(element)[name]", name)


def selected(page):
    return page.locator(".selected").get_attribute("data-name")


def test_a_group_opens_where_it_is_and_closes_again(show):
    page = show(scoped())
    group = box(page, "/flatten")
    expect(box(page, "/flatten/Concat")).to_have_count(0)
    before = group.locator(".body").bounding_box()
    group.click()
    after = group.locator(".body").bounding_box()
    expect(box(page, "/flatten/Concat")).to_be_visible()
    assert after["height"] > 3 * before["height"]
    assert after["y"] == pytest.approx(before["y"], abs=1)
    assert after["x"] + after["width"] / 2 == pytest.approx(
        before["x"] + before["width"] / 2, abs=1
    )
    page.mouse.click(after["x"] + 2, after["y"] + 80)  # on its frame
    expect(group).to_have_attribute("aria-expanded", "false")
    group.click()
    page.click("#collapse")
    expect(page.locator(".box.open")).to_have_count(0)


def test_a_run_is_told_by_more_than_colour(show):
    page = show(scoped(), inputs={"x": X}, expand="*")
    page.click("#fit")
    plain, static, fused = (
        box(page, name).locator(".body")
        for name in ("/flatten/Reshape", "/flatten/Concat", "/block/dense/MatMul")
    )
    assert style(plain, "strokeDasharray") == "none" != style(static, "strokeDasharray")
    assert (style(plain, "strokeWidth"), style(fused, "strokeWidth")) == ("1px", "2.8px")
    assert style(plain, "fill") != style(box(page, "/pick/Neg").locator(".body"), "fill")
    expect(box(page, "/pick/Neg")).to_contain_text("S1")
    expect(box(page, "/pick/NonZero")).to_contain_text(re.compile("break: .*NonZero"))
    expect(page.locator("#legend")).to_contain_text("break")
    page.click("#segments .link")
    assert selected(page) == "/pick/NonZero"
    page.select_option("#measure", "FLOPs")
    expect(box(page, "/block/dense/MatMul").locator(".figure")).to_have_text("240")


def test_the_details_lead_to_producers_readers_and_the_specification(show):
    page = show(scoped(), inputs={"x": X}, expand="/block/dense")
    box(page, "/block/dense/MatMul").click()
    details = page.locator("#details")
    for text in ("float32[6, 4]", "float32[4, 5]", "FLOPs240", "parameters20", "time", "matmul"):
        expect(details).to_contain_text(text)
    details.get_by_text("Specification").click()
    expect(details.get_by_text("spec/operators/matrices.md#matmul")).to_be_visible()
    expect(details.locator("b", has_text="MatMul.C1.")).to_be_visible()
    details.get_by_role("button", name="Reshape").click()
    assert selected(page) == "/flatten/Reshape"
    expect(details).to_contain_text("to MatMul, Relu")
    assert page.locator(".lit .wire").count() > 3
    details.get_by_role("button", name="Concat").click()
    expect(details).to_contain_text("axis0")


def test_search_by_name_operator_and_shape(show):
    page = show(scoped(), inputs={"x": X})
    queries = {"TWICE": 1, "nonzero": 1, "6x5": 4, "[6, 5] add": 1, "6×4": 2, "6x55": 0, "(": 0}
    for query, count in queries.items():
        page.fill("#search", query)
        expect(page.locator("#results h3")).to_have_text(f"{count} found")
    page.fill("#search", "6x4")
    expect(page.locator(".box.found")).to_have_count(2)  # the closed groups that hold them
    for name in ("/flatten/Reshape", "/pick/Relu", "/flatten/Reshape"):
        page.press("#search", "Enter")
        assert selected(page) == name
        expect(box(page, name)).to_be_in_viewport()


def test_the_keyboard_alone(show):
    page = show(scoped())
    steps = [
        ("ArrowDown", "x"),
        ("ArrowDown", "/flatten"),
        ("Enter", "/flatten"),
        ("ArrowDown", "/flatten/Shape"),
        ("r", "/flatten/ReduceProd"),
        ("p", "/flatten/Shape"),
        ("Escape", "/flatten"),
    ]
    for key, name in steps:
        page.keyboard.press(key)
        assert selected(page) == name
    page.keyboard.type("/matmul\n")
    page.keyboard.press("Escape")
    assert selected(page) == "/block/dense/MatMul"
    page.keyboard.press("c")
    assert selected(page) == "/block"


def test_pan_zoom_and_fit(show):
    page = show(scoped())
    body = box(page, "/flatten").locator(".body")
    start = body.bounding_box()
    page.mouse.move(start["x"] + 9, start["y"] + 9)
    page.mouse.down()
    page.mouse.move(start["x"] + 109, start["y"] + 9, steps=3)
    page.mouse.up()
    assert body.bounding_box() == pytest.approx(start | {"x": start["x"] + 100}, abs=0.1)
    page.click("#zoom-out")
    assert body.bounding_box()["width"] == pytest.approx(0.8 * start["width"], abs=0.1)
    page.click("#fit")
    assert body.bounding_box() == pytest.approx(start, abs=0.1)


def test_light_and_dark(show):
    page = show(scoped())
    light = style(page.locator("body"), "backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert style(page.locator("body"), "backgroundColor") != light
    page.click("#theme")
    assert style(page.locator("body"), "backgroundColor") == light
    page.emulate_media(color_scheme="light")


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


def test_a_check_is_drawn_with_its_fault_selected(show, tmp_path):
    onnx.save(line_of_nodes(), model := tmp_path / "m.onnx")
    options = ["--backend", named("wrong_tanh"), "--html", str(out := tmp_path / "report.html")]
    assert main(["check", str(model), *options]) == 1
    page = show(out.read_text(encoding="utf-8"))
    assert selected(page) == "third"
    expect(page.locator("#stage .fault")).to_contain_text(re.compile("wrong result.*× allowed"))
    expect(box(page, "first")).to_contain_text("exact")
    expect(page.locator("#report")).to_contain_text("violation")


def test_a_fault_inside_a_call_is_shown_in_its_body(show):
    model = support.parse("""g (float[2,3,4] x) => (y) { [one] a = Neg(x)  [two] y = local.f(a) }
        <local> f (p) => (r) { [inner] q = Tanh(p)  [one] r = Abs(q) }""")

    def backend(given, feeds):
        return backends.wrong_tanh(onnx.inliner.inline_local_functions(given), feeds)

    page = show(model, report=check(model, {"x": X}, backend=backend, measure=True))
    assert selected(page) == "inner"
    expect(page.locator(".box.call.open")).to_have_count(1)


def test_markup_in_a_model_is_only_text(show):
    nasty = "</script><img src=x onerror='alert(1)'>\"&amp;<!--<script>{{data}}\u2028"
    model, _ = support.one_node("StringSplit", np.array(["a"], object), delimiter=nasty, outputs=2)
    model.graph.name = model.graph.node[0].name = nasty
    model.graph.node[0].output[0] = model.graph.output[0].name = f"v{nasty}"
    page = show(model)
    page.click("#stage .node")
    page.fill("#search", "<img")
    shown = page.locator("#details").text_content()
    assert shown.count(nasty.strip()) >= 3
    assert nasty.strip().replace("/", "") in page.title()  # a title loses what looks like a folder
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_a_graph_in_a_notebook_opens_its_calls(show):
    page = show(f'<link rel="icon" href="data:,">{with_chains()._repr_html_()}')
    frame = page.frame_locator("iframe")
    frame.locator(".box.call").first.click()
    expect(frame.locator("#stage")).to_contain_text("BufferStore")
    chain, data = (frame.locator(f"#stage .wire.{x} .line").first for x in ("chain", "data"))
    assert style(data, "strokeDasharray") == "none" != style(chain, "strokeDasharray")


def test_only_what_is_visible_is_drawn(show):
    page = show(flat(4500))
    assert page.locator("#stage .box").count() < 10
    page.keyboard.type("/Neg_4321\n")
    expect(box(page, "Neg_4321")).to_be_in_viewport()
    assert page.locator("#stage .box").count() < 100


@pytest.mark.parametrize("seed", range(2))
def test_the_page_and_the_picture_have_the_same_geometry(show, seed):
    def numbers(texts):
        return np.array(re.findall(r"-?[\d.]+(?:e-?\d+)?", " ".join(texts)), float)

    view = as_graph(tangled(seed), max_members=8, expand=["/a*", "/b"])
    page, picture = show(view.html()), ElementTree.fromstring(view.svg()).find("{*}g")
    for name in ("/c", "/a", "/a", "/c"):  # which leaves the same groups open
        box(page, name).first.dispatch_event("click")
    page.keyboard.press("Escape")
    for name in ("d", "transform"):
        script = "(all, name) => all.map((element) => element.getAttribute(name))"
        drawn = numbers(page.locator(f"#world [{name}]").evaluate_all(script, name))
        written = numbers(x.get(name) for x in picture.findall(f".//*[@{name}]"))
        assert drawn.size > 50
        np.testing.assert_allclose(drawn, written, atol=0.06)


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
