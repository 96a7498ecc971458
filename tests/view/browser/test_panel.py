"""The panel's details of a node."""

import re

import pytest
from playwright.sync_api import expect

import refgraph
from tests import support
from tests.view.browser.looks import box, fact, find, selected, under
from tests.view.examples import X, from_pytorch, looped, normed, scoped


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


def test_a_new_node_and_a_new_search_are_read_from_the_top(show):
    page = show(scoped(), inputs={"x": X}, expand="*")
    page.set_viewport_size({"width": 1000, "height": 320})
    for action in (
        lambda: box(page, "/block/dense/Add").dispatch_event("click"),
        lambda: (
            page.locator("#details").get_by_role("button", name="Mul", exact=True).first.click()
        ),
        lambda: page.fill("#search", "relu"),
    ):
        assert page.evaluate("panel.scrollTop = 999, panel.scrollTop") > 50
        action()
        assert page.evaluate("panel.scrollTop") == 0


@pytest.mark.parametrize(
    ("opset", "anchor", "default"), [(11, "softmax-versions-1-11", "1"), (13, "softmax", "-1")]
)
def test_the_specification_leads_with_the_models_version(show, opset, anchor, default):
    page = show(support.one_node("Softmax", X, opset=opset)[0])
    page.click("#stage .node")
    page.click("#specification summary")
    expect(page.locator("#specification p").first).to_have_text(
        f"spec/operators/softmax.md#{anchor}"
    )
    expect(page.locator("#specification pre").first).to_contain_text(f"axis: int = {default}")
    text = page.inner_text("#specification")
    assert ("spans axis and all later axes" in text) == (opset == 11) and "def " not in text


def test_a_node_that_was_upgraded_for_fusion_says_so(show):
    page = show(normed())
    find(page, "relu")
    expect(fact(page, "exported")).to_contain_text("at opset 13")


def test_weights_are_told_from_constants(show):
    page = show(scoped())
    for query, kind in {
        "MatMul": "a weight",
        "Concat": "a constant",
        "twice": "a constant",
    }.items():
        find(page, query)
        expect(under(page, "Inputs").last).to_contain_text(kind)


def test_an_invalid_model_has_a_warning(show):
    valid = support.parse("g (float[2] x, float[3] z) => (y) { [sum] y = Add(x, x) }")
    invalid = support.parse("g (float[2] x, float[3] z) => (y) { [sum] y = Add(x, z) }")
    with pytest.warns(refgraph.RefgraphWarning):
        page = show(valid, against=invalid)
    expect(page.locator("#warning")).to_be_visible()
    expect(page.locator("#warning")).to_contain_text(re.compile("cannot be verified.*'sum'"))
    page.get_by_role("button", name="Before").click()
    expect(page.locator("#warning")).to_be_hidden()


def test_a_loop_shows_where_its_carried_values_come_from(show):
    page = show(looped(), expand="*")
    box(page, "state").click()
    expect(under(page, "In the first iteration")).to_contain_text("from Neg")
    expect(under(page, "In later iterations")).to_contain_text("from MatMul")
    end = "(x) => x.getBoundingClientRect().bottom"
    ends = [head.evaluate(end) for head in page.locator(".lit .head:not([d=''])").all()]
    top = box(page, "state").locator(".body").bounding_box()["y"]
    assert any(abs(y - top) < 4 for y in ends)  # an arrow ends on it
    page.locator('.node[data-name="loop"]').click()
    expect(under(page, "Inputs")).to_contain_text(["trips", "first"])
    expect(under(page, "Inputs")).to_have_count(2)
    expect(under(page, "Results of body")).to_contain_text(["more", "next"])


def test_a_pytorch_program_is_grouped_by_module(show):
    page = show(from_pytorch())
    find(page, "layers.0.fc addmm")
    expect(box(page, "/layers.0/fc")).to_have_attribute("aria-expanded", "true")
    expect(page.locator(".selected")).to_have_text("addmm")
    expect(fact(page, "operator")).to_have_text("aten.addmm")
    expect(fact(page, "source")).to_have_text("net.py:7")
    expect(page.locator("#specification")).to_contain_text("aten_products.md#addmm")
