"""Search."""

from playwright.sync_api import expect

from tests import support
from tests.view.browser.looks import box, find, selected
from tests.view.examples import X, flat, normed, scoped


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


def test_search_finds_the_shapes_of_weights_and_counts_its_steps(show):
    page = show(scoped(), inputs={"x": X})
    find(page, "MatMul 4x5")
    assert selected(page) == "/block/dense/MatMul"
    page.fill("#search", "6x5")
    expect(page.locator("#position")).to_have_text("1 of 4")  # the selected node is a match
    for key, position in (("Enter", 2), ("Shift+Enter", 1), ("Shift+Enter", 4)):
        page.press("#search", key)
        expect(page.locator("#position")).to_have_text(f"{position} of 4")
        expect(page.locator("#results [aria-current]")).to_contain_text(selected(page))


def test_the_list_follows_the_steps_past_its_end(show):
    page = show(flat(130))
    page.fill("#search", "neg")
    page.press("#search", "Shift+Enter")
    expect(page.locator("#position")).to_have_text("130 of 130")
    expect(page.locator("#results [aria-current]")).to_contain_text("Neg_129")
    expect(page.locator("#results [aria-current]")).to_be_in_viewport()


def test_search_finds_what_was_fused_away_removed_or_added(show):
    page = show(normed())
    find(page, "sqrt")
    assert selected(page) == "/norm/Div"
    expect(page.locator("#results")).to_contain_text("replaces Sqrt /norm/Sqrt")
    page.fill("#search", "removed")
    page.get_by_role("button", name="7 in the tab Exported").click()
    expect(page.locator("#position")).to_contain_text("7")
    page.fill("#search", "new")
    expect(page.locator("#position")).to_have_text("0 found")
    find(page, "fused")  # which only the other tab has
    expect(page.locator("[aria-pressed=true]")).to_have_text("Fused")
    before = support.parse("g (float x) => (y) { [a] y = Neg(x) }")
    after = support.parse("g (float x) => (y) { [b] t = Abs(x)  [a] y = Neg(t) }")
    find(show(before, against=after), "new")
    assert selected(page) == "b"
