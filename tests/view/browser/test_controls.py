"""The keyboard, the toolbar, and what the browser does to a page."""

import pytest
from playwright.sync_api import expect

from tests.view.browser.looks import box, selected, style
from tests.view.examples import X, scoped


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


def test_the_keys_work_after_the_toolbar_is_used(show):
    page = show(scoped(), inputs={"x": X})
    page.click("#fit")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(box(page, "/flatten")).to_have_attribute("aria-expanded", "true")
    page.dispatch_event("#measure", "pointerdown")
    page.focus("#measure")
    page.select_option("#measure", "time")
    page.keyboard.press("ArrowDown")
    assert (selected(page), page.input_value("#measure")) == ("/flatten/Shape", "time")
    page.focus("#zoom-in")  # as Tab does
    page.keyboard.press("Escape")
    assert selected(page) == "/flatten"
    page.focus("#collapse")
    page.keyboard.press("Enter")
    expect(page.locator(".box.open")).to_have_count(0)


def test_after_back_the_controls_agree_with_the_page(show):
    page = show(scoped(), inputs={"x": X})
    page.select_option("#measure", "FLOPs")
    page.click("#search")
    page.keyboard.type("relu")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("body[data-ready]")
    assert bool(page.input_value("#search")) == bool(page.locator(".found").count())
    assert bool(page.input_value("#measure")) == bool(page.locator(".figure").count())


def test_the_selection_stays_in_sight_when_the_window_changes_size(show):
    page = show(scoped(), expand="*")
    box(page, "/pick/Neg").dispatch_event("click")
    for width, height in ((390, 700), (1000, 300)):
        page.set_viewport_size({"width": width, "height": height})
        expect(box(page, "/pick/Neg")).to_be_in_viewport(ratio=0.9)
        assert page.evaluate("document.documentElement.scrollWidth") == width
    assert selected(page) == "/pick/Neg"
