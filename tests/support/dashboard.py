"""Finds and works the dashboard's controls, for tests in a browser."""

_SET_HIDDEN = """(hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
_TOO_WIDE = """[document.documentElement, ...document.querySelectorAll(".card, .tile, nav")]
    .filter((node) => node.scrollWidth > node.clientWidth).map((node) => node.innerText)"""


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def fill_form(page, export, **values):
    page.get_by_label("Export", exact=True).select_option(label=export)
    for name, value in values.items():
        page.get_by_label(name, exact=True).fill(value)


def set_hidden(page, hidden):
    """A headless tab is never hidden. Showing it also makes it poll at once."""
    page.evaluate(_SET_HIDDEN, hidden)


def too_wide_for_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    return page.evaluate(_TOO_WIDE)
