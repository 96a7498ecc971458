"""Headless Chromium. Every test also fails on a console message or a request."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from refgraph.view import as_graph

NAMES = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="package")
def browser():
    if not (program := next(filter(None, map(shutil.which, NAMES)), None)):
        stop = pytest.fail if os.environ.get("REFGRAPH_REQUIRE_BROWSER") else pytest.skip
        stop(f"the viewer's browser tests need one of {', '.join(NAMES)} on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def tab(browser):
    return browser.new_page()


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

    tab.set_viewport_size({"width": 1200, "height": 900})
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield opened
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert noise == []
