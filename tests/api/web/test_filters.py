"""The Search screen's filters, on columns whose values are easy to get wrong."""

import json
from datetime import datetime

import pyarrow as pa
import pytest
from playwright.sync_api import expect

import placelens
from tests.api.web.page_helpers import (
    add_filter,
    assert_results,
    assert_state_is_restored,
    get_button,
    open_screen,
)

BIG_INTEGER = 3141592653589793002
ROWS = pa.table(
    {
        "id": list("abcde"),
        "kind": ["park", "park", "it's <b>", None, "Parking"],
        "ratio": pa.array([0.1, 0.7, 0.5, None, 1 / 3], pa.float32()),
        "exact": [0.1, 0.1 + 0.2, 1234567.125, 0.100000001, None],
        "serial": [BIG_INTEGER, BIG_INTEGER + 1, BIG_INTEGER - 2, None, -BIG_INTEGER],
        "checked": [True, False, None, True, True],
        "seen_at": [datetime(2020, 1, day, 12) for day in range(1, 5)] + [None],
    }
)
EXPECTED_IDS_BY_FILTER = {
    ("kind", "is", "park"): "ab",
    ("kind", "is not", "park"): "cde",
    ("kind", "is", "it's <b>"): "c",
    ("kind", "contains", "PARK"): "abe",
    ("kind", "is empty", ""): "d",
    ("kind", "is not empty", ""): "abce",
    ("ratio", "is", "0.1"): "a",
    ("ratio", "is not", "0.1"): "bcde",
    ("ratio", "is at least", "0.7"): "b",  # as a float32, 0.7 rounds down
    ("ratio", "is at most", "0.1"): "a",  # and 0.1 rounds up
    ("ratio", "is", "0.33333334"): "e",
    ("exact", "is", "0.1"): "a",
    ("exact", "is", "0.30000000000000004"): "b",
    ("exact", "is", "1234567.125"): "c",
    ("serial", "is", str(BIG_INTEGER)): "a",
    ("serial", "is not", str(BIG_INTEGER)): "bcde",
    ("serial", "is at least", str(BIG_INTEGER + 1)): "b",
    ("serial", "is at most", str(BIG_INTEGER - 1)): "ce",
    ("checked", "is false", ""): "b",
    ("seen_at", "is from", "2020-01-03"): "cd",
    ("seen_at", "is before", "2020-01-02"): "a",
    ("day(seen_at) = 2 OR kind IS NULL",): "bd",
}


@pytest.fixture
def api(make_store, start_server):
    store = make_store()
    placelens.add(store, ROWS.append_column("uri", [[f"/missing/{id}.jpg" for id in "abcde"]]))
    return start_server(store)


def test_filter_operators_select_the_expected_rows(api, page):
    open_screen(page, api, "search")
    assert_results(page, "abcde")
    for filter, expected_ids in EXPECTED_IDS_BY_FILTER.items():
        page.evaluate(
            "(text) => { location.hash = `/search?filters=${encodeURIComponent(text)}` }",
            json.dumps([filter]),
        )
        expect(page.locator(".chip")).to_have_text(" ".join(filter).strip())
        assert_results(page, expected_ids)
    add_filter(page, "kind", "contains", "' OR '")
    expect(page.get_by_text("No photo matches")).to_be_visible()


def test_filter_form_suggests_and_validates_values(api, page):
    open_screen(page, api, "search")
    suggestions = page.locator(".suggestions button")
    value_input = page.get_by_label("Value", exact=True)
    get_button(page, "Filter").click()
    page.get_by_label("Column").select_option("kind")
    expect(suggestions).to_have_text(["park2", "Parking1", "it's <b>1"])
    value_input.fill("KING")
    expect(suggestions).to_have_text(["Parking1"])
    page.get_by_label("Column").select_option("ratio")
    expect(suggestions.locator(".title")).to_have_text(["0.1", "0.33333334", "0.5", "0.7"])
    value_input.fill("1,5")
    get_button(page, "Apply").click()
    assert "needs a number" in value_input.evaluate("(input) => input.validationMessage")
    page.get_by_label("Column").select_option("serial")
    suggestions.filter(has_text=str(BIG_INTEGER + 1)).click()
    assert_state_is_restored(
        page, lambda tab: assert_results(tab, "b"), lambda tab: assert_results(tab, "abcde")
    )


def test_details_show_exact_values(api, page):
    open_screen(page, api, "search")
    expected_values = {
        "a": {"serial": str(BIG_INTEGER), "ratio": "0.1", "exact": "0.1"},
        "b": {"serial": str(BIG_INTEGER + 1), "ratio": "0.7", "exact": "0.30000000000000004"},
        "c": {"kind": "it's <b>", "exact": "1234567.125"},
        "e": {"serial": str(-BIG_INTEGER)},
    }
    for id, values in expected_values.items():
        page.locator(f"figure[data-id={id}] .photo").click()
        for name, text in values.items():
            expect(page.locator(f"dt:text-is('{name}') + dd")).to_have_text(text)
        get_button(page, "Close").click()
