"""Times, FLOPs and errors: on the boxes, in the panel and in the ranking."""

import itertools

import numpy as np
import pytest
from playwright.sync_api import expect

from refgraph.check import check
from tests import support
from tests.check import backends
from tests.view.browser.looks import fact, figure, find, selected
from tests.view.examples import X, looped, scoped, tangled


def test_a_node_that_shares_a_kernel_says_which_node_has_its_time(show):
    page = show(scoped(), inputs={"x": X}, expand="*")
    page.select_option("#measure", "time")
    find(page, "/block/dense/Add")
    expect(figure(page, "/block/dense/Add")).to_have_text("in MatMul")
    said = fact(page, "time").inner_text()
    fact(page, "time").get_by_role("button").click()
    assert selected(page) == "/block/dense/MatMul"
    assert said == f"a share of the {fact(page, 'time').inner_text()} of MatMul"


def test_a_loops_flops_count_every_iteration_or_say_that_they_do_not(show):
    page = show(looped(), inputs={"x": X[0]})
    expect(fact(page, "FLOPs")).to_have_text("9.61 k")
    find(page, "step")
    expect(fact(page, "FLOPs")).to_have_text("9.6 k")
    expect(fact(page, "ran")).to_have_text("100 times")
    show(looped())
    expect(fact(page, "FLOPs")).to_have_text("108, each loop counted once")
    find(page, "step")
    expect(fact(page, "FLOPs")).to_have_text("96 per iteration")


def test_nodes_are_ranked_by_the_chosen_figure(show):
    page = show(scoped(), inputs={"x": X})
    page.select_option("#measure", "FLOPs")
    expect(page.locator("#ranking li b")).to_have_text(["240", "30", "30", "30", "24"])
    page.locator("#ranking .link").first.click()
    assert selected(page) == "/block/dense/MatMul"
    page.select_option("#measure", "time")
    times = [x.split() for x in page.locator("#ranking li b").all_inner_texts()]
    seconds = [float(size) * {"µs": 1e-6, "ms": 1e-3, "s": 1}[unit] for size, unit in times]
    assert len(seconds) > 2 and seconds == sorted(seconds, reverse=True)


@pytest.mark.long
def test_errors_beyond_the_allowance_are_ranked_too(show):
    model = support.parse("g (float[2,3,4] x) => (a, b) { [less] a = Tanh(x)  [more] b = Exp(x) }")

    def backend(given, feeds):
        scales = {"a": 1.01, "b": 1.5}
        results = zip(given.graph.output, backends.honest(given, feeds), strict=True)
        return [x * np.float32(scales.get(port.name, 1)) for port, x in results]

    page = show(model, report=check(model, {"x": X}, backend=backend, measure=True))
    expect(page.locator("#ranking li")).to_contain_text(["more", "less"])


def test_an_open_group_keeps_its_figure_and_figures_can_be_read_after_fit(show):
    page = show(scoped(), inputs={"x": X}, expand="*")
    page.select_option("#measure", "FLOPs")
    page.click("#fit")
    expect(figure(page, "/block")).to_contain_text("300")
    page = show(tangled(0), expand="*")
    page.select_option("#measure", "FLOPs")
    page.click("#fit")
    assert page.locator("#stage .node .body").first.bounding_box()["height"] < 15
    script = "(all) => all.map((x) => x.getBoundingClientRect().toJSON())"
    texts = page.locator("#figures text").evaluate_all(script)
    assert len(texts) > 5 and min(x["height"] for x in texts) >= 11
    for a, b in itertools.combinations(texts, 2):
        assert max(a["left"] - b["right"], b["left"] - a["right"], abs(a["y"] - b["y"]) - 12) > 0
