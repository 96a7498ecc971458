"""The built site, opened from its files in Chromium, with no network."""

import shutil
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.documents.pages import PAGES, ROOT

pytestmark = pytest.mark.site
SITE = ROOT / "build" / "site"


class References(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.ids, self.links, self.loads = {""}, set(), set()
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.ids.add(attributes.get("id"))
        if target := attributes.get("href") or attributes.get("src"):
            (self.links if tag == "a" else self.loads).add(target)


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_context(offline=True).new_page()
        browser.close()


def test_every_link_leads_somewhere_and_nothing_is_loaded_from_outside():
    pages = {file: References(file) for file in SITE.rglob("*.html")}
    assert len(pages) > len(PAGES)
    broken = []
    for file, page in pages.items():
        for target in page.links | page.loads:
            url = urlsplit(target)
            if url.netloc:
                broken += [(file.name, target)] if target in page.loads else []
                continue
            path = (file.parent / unquote(url.path)).resolve() if url.path else file
            if not path.is_file() or (path in pages and url.fragment not in pages[path].ids):
                broken.append((file.name, target))
    assert broken == []


@pytest.mark.parametrize(
    ("word", "page"),
    [
        ("chain", "spec/chains.html"),
        ("Softmax", "spec/operators/softmax.html"),
        ("assert_conforms", "api/refgraph.check.html"),
    ],
)
def test_search_finds(word, page, tab):
    tab.goto((SITE / "index.html").as_uri())
    tab.fill("input[name=q]", word)
    tab.press("input[name=q]", "Enter")
    expect(tab.locator(".search-summary")).to_contain_text("found", timeout=60_000)
    first = tab.locator("ul.search > li > a").evaluate_all("links => links.map(x => x.href)")[:10]
    assert any(page in link for link in first), first


@pytest.mark.parametrize(
    "page",
    ["index", "spec/calls", "spec/chains", "spec/folding", "docs/tutorial", "docs/checking"],
)
def test_a_page_fits_a_phone_and_shows_its_pictures(page, tab):
    tab.set_viewport_size({"width": 380, "height": 800})
    tab.goto((SITE / f"{page}.html").as_uri())
    assert tab.evaluate("document.documentElement.scrollWidth") <= 380
    assert tab.evaluate("[...document.images].every(image => image.naturalWidth)")


def test_the_tutorial_shows_what_its_cells_print(tab):
    tab.goto((SITE / "docs/tutorial.html").as_uri())
    expect(tab.locator(".cell_output", has_text="lossy, and right:")).to_contain_text(
        "inconclusive"
    )
