"""Finding things on a page."""


def box(page, name):
    return page.locator(f'.box[data-name="{name}"]')


def style(locator, name):
    return locator.evaluate("(element, name) => getComputedStyle(element)[name]", name)


def selected(page):
    return page.locator(".selected").get_attribute("data-name")


def figure(page, name):
    return page.locator(f'#figures [data-name="{name}"]')


def fact(page, name):
    """What the panel says of the selected box, in the row with this name."""
    return page.locator(f'#details dt:text-is("{name}") + dd')


def under(page, heading):
    return page.locator(f'#details h3:text-is("{heading}") + ul > li')


def find(page, query):
    """Selects the first match."""
    page.fill("#search", query)
    page.press("#search", "Enter")
