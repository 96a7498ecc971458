"""How the graph is drawn."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect

from refgraph.view import as_graph
from tests import support
from tests.view.browser.looks import box, figure, selected, style
from tests.view.examples import X, flat, scoped, tangled, with_chains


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
    expect(figure(page, "/block/dense/MatMul")).to_contain_text("240")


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


@pytest.mark.long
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
