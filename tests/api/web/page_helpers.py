"""Actions and assertions that the tests of every screen use."""

from contextlib import suppress
from urllib.parse import parse_qsl, urlencode

from tests.servers import wait_until

TIMEOUT_MS = 60_000


def open_screen(page, api, screen, /, **parameters):
    """Opens `screen` through the address that `serve` prints, which signs the browser in."""
    query = f"?{urlencode(parameters)}" if parameters else ""
    page.goto(f"{api.url}/?token={api.token}#/{screen}{query}")


def open_in_new_tab(page):
    """Opens the page's link in a new tab, which has neither its history nor its session storage."""
    tab = page.context.new_page()
    tab.goto(get_url(page))
    return tab


def get_url(page):
    """Unlike `page.url`, this does not lag behind `history.pushState`."""
    return page.evaluate("location.href")


def get_link_parameters(page):
    return dict(parse_qsl(get_url(page).partition("#")[2].partition("?")[2]))


def go_back(page):
    _traverse_history(page, -1)


def go_forward(page):
    _traverse_history(page, 1)


def _traverse_history(page, delta):
    """In Firefox, `page.go_back` waits for a load event, which a traversal within a document never fires."""
    page.evaluate(
        """(delta) => new Promise((resolve) => {
            addEventListener("popstate", () => resolve(), { once: true });
            history.go(delta);
        })""",
        delta,
    )


def assert_state_is_restored(page, assert_current, assert_previous):
    """Checks the current entry after reload, Back and Forward, and in a new tab.

    Each argument is a function that takes a page and asserts what the current or the previous entry shows.
    """
    assert_current(page)
    go_back(page)
    assert_previous(page)
    go_forward(page)
    assert_current(page)
    page.reload()
    assert_current(page)
    tab = open_in_new_tab(page)
    assert_current(tab)
    tab.close()


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def drag_pointer(page, selector, path):
    """Drags along `path`, whose points are fractions of the element's width and height."""
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(selector).bounding_box()
    for index, (x, y) in enumerate(path):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if index == 0:
            page.mouse.down()
    page.mouse.up()


def wait_until_equal(get_actual, expected):
    with suppress(AssertionError):  # the assertion below shows the difference
        wait_until(lambda: get_actual() == expected, timeout=TIMEOUT_MS / 1000)
    assert get_actual() == expected


def assert_photos_shown(photos, ids):
    """Waits until `photos` show `ids`, in order. It scrolls, because a photo loads near the viewport."""
    script = """(elements) => {
        elements.find((element) => !element.querySelector("img"))?.scrollIntoView({ block: "nearest" });
        return elements.map((element) => element.querySelector("img")?.alt);
    }"""
    wait_until_equal(lambda: photos.evaluate_all(script), [f"Photo {id}" for id in ids])


def assert_fits_viewport(page):
    """Asserts that the page does not scroll horizontally."""
    assert page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")


def get_result_ids(page):
    return page.locator(".results figure").evaluate_all("(cards) => cards.map((card) => card.dataset.id)")


def assert_results(page, ids):
    """Waits until the Search screen's cards have `ids`, in order."""
    wait_until_equal(lambda: get_result_ids(page), list(ids))


def add_filter(page, column, operator, value=None):
    get_button(page, "Filter").click()
    page.get_by_label("Column").select_option(column)
    page.get_by_label("Operator").select_option(operator)
    if value is not None:
        page.get_by_label("Value", exact=True).fill(value)
    get_button(page, "Apply").click()
