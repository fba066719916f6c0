"""The Runs screen."""

import re

import pytest
from playwright.sync_api import expect

import placelens
from placelens.store.runs import read_run_table
from tests.api.web.page_helpers import (
    assert_fits_viewport,
    assert_photos_shown,
    assert_state_is_restored,
    get_button,
    open_screen,
)
from tests.api.web.threaded_server import run_threaded_server


@pytest.fixture(scope="module")
def run_api(make_store, run_store):
    with run_threaded_server(make_store(run_store)) as client:
        yield client


def list_cell_ids(store, run, label, prediction):
    rows = read_run_table(store, f"{run}/predictions").to_pandas()
    rows = rows[(rows.label == label) & (rows.prediction == prediction)]
    return rows.sort_values(["confidence", "id"], ascending=[False, True]).id.tolist()


def get_largest_cell(store, run):
    rows = read_run_table(store, f"{run}/predictions").to_pandas()
    return rows.groupby(["label", "prediction"]).size().idxmax()


@pytest.mark.smoke
def test_cell_pages_through_all_of_its_own_photos(run_api, page):
    def assert_page_shown(page, start):
        position = f"{start + 1} to {min(start + 24, len(ids))} of {len(ids)} photos"
        expect(page.locator(".cell .pager")).to_contain_text(position)
        assert_photos_shown(page.locator(".cell-rows figure"), ids[start : start + 24])
        expect(page.locator(".matrix [aria-pressed=true]")).to_have_text(str(len(ids)))

    ids = list_cell_ids(run_api.store, "dish", "apple_pie", "apple_pie")
    open_screen(page, run_api, "runs")
    record = run_api.get("/v1/runs/dish").json()
    expect(page.locator(".tile strong").first).to_have_text(f"{record['metrics']['accuracy']:.1%}")
    counts = [str(count) for row in record["confusion"] for count in row]
    expect(page.locator(".matrix button")).to_have_text(counts)
    page.get_by_label("apple_pie predicted as apple_pie").click()
    expect(page.locator(".cell h2")).to_be_in_viewport()
    assert_page_shown(page, 0)
    assert_fits_viewport(page)
    get_button(page, "Next").click()
    assert_state_is_restored(
        page, lambda page: assert_page_shown(page, 24), lambda page: assert_page_shown(page, 0)
    )
    open_screen(page, run_api, "runs", run="dish", label="apple_pie", prediction="apple_pie", page=99)
    get_button(page, "Previous").click()
    assert_page_shown(page, (len(ids) - 1) // 24 * 24)
    expect(get_button(page, "Next")).to_be_disabled()


def test_similar_photos_follow_an_error_cell_and_an_empty_cell_has_none(run_api, page):
    open_screen(page, run_api, "runs", run="dish")
    page.get_by_label("ribs predicted as apple_pie").click()
    ids = list_cell_ids(run_api.store, "dish", "ribs", "apple_pie")[:24]
    (nearest,) = placelens.confusions(run_api.store, label="dish", where="dish <> 'waffles'", k=1).to_pylist()
    assert_photos_shown(
        page.locator(".nearest .pair").first.locator(".photo"), [nearest["id"], nearest["other_id"]]
    )
    assert_photos_shown(page.locator(".cell figure:not(:has(.pair))"), ids)
    expect(page.locator(".cell figure").first.locator(".pair")).to_have_count(0)

    page.get_by_label("waffles predicted as apple_pie: 0").click()
    expect(page.get_by_text("No tested photo is in this cell.")).to_be_visible()
    expect(page.locator(".cell :is(.photo, .loading)")).to_have_count(0)


def test_any_cell_of_forty_classes_can_be_opened(run_api, page):
    label, prediction = get_largest_cell(run_api.store, "spice")
    open_screen(page, run_api, "runs", run="spice")
    page.get_by_label("Label", exact=True).select_option(label)
    page.get_by_label("Prediction", exact=True).select_option(prediction)
    ids = list_cell_ids(run_api.store, "spice", label, prediction)
    assert_photos_shown(page.locator(".cell-rows figure"), ids)
    assert_fits_viewport(page)


def test_before_and_after_photos_open_their_own_details(run_api, page):
    label, prediction = get_largest_cell(run_api.store, "trend")
    pair_id = list_cell_ids(run_api.store, "trend", label, prediction)[0]
    (pair,) = placelens.scan(
        run_api.store, "pairs", ["before_id", "after_id"], f"id = '{pair_id}'"
    ).to_pylist()
    open_screen(page, run_api, "runs", run="trend", label=label, prediction=prediction)
    for role in ("before", "after"):
        page.locator(".cell figure").first.locator("button", has_text=role).click()
        assert_photos_shown(page.locator("dialog .photo"), [pair[f"{role}_id"]])
        page.keyboard.press("Escape")


def test_similar_photos_of_a_run_use_its_vector_set(run_api, page):
    photo_id = list_cell_ids(run_api.store, "dish", "ribs", "apple_pie")[0]
    open_screen(page, run_api, "runs", run="dish", label="ribs", prediction="apple_pie")
    page.locator(".cell-rows figure button").first.click()
    link = page.get_by_role("link", name="Find similar photos")
    expect(link).to_have_attribute("href", re.compile("set=toy"))
    link.click()
    expect(page.locator(".status")).to_have_text("The 60 most similar")
    assert f"id={photo_id}" in page.url


def test_bags_without_a_map_open_from_their_cell_by_page(run_api, page):
    rows = read_run_table(run_api.store, "zone/attention").to_pandas().query("bag == 'z0'")
    ids = rows.sort_values(["weight", "id"], ascending=[False, True]).id.tolist()
    (bag,) = read_run_table(run_api.store, "zone/predictions").to_pandas().query("id == 'z0'").itertuples()
    open_screen(page, run_api, "runs", run="zone", label=bag.label, prediction=bag.prediction)
    page.get_by_role("button", name="z0").click()
    expect(page.locator(".photos h3")).to_be_in_viewport()
    assert_photos_shown(page.locator(".photos figure"), ids[:24])
    get_button(page.locator(".photos"), "Next").click()
    assert_photos_shown(page.locator(".photos figure"), ids[24:])


def test_map_keeps_its_bag_and_colours_in_the_history(api, start_server, tile_server, page):
    def assert_bag_shown(page, mode):
        expect(page.locator(".photos h3")).to_have_text("tract t10")  # just north-east of the centre
        assert_photos_shown(page.locator(".photos figure"), ids)
        expect(page.locator(".map [aria-pressed=true]")).to_have_text(mode)
        expect(page.locator(".leaflet-tile-loaded").first).to_be_attached()

    rows = read_run_table(api.store, "tracts/attention").to_pandas().query("bag == 't10'")
    ids = rows.sort_values(["weight", "id"], ascending=[False, True]).id.tolist()
    open_screen(page, start_server(api.store, base_map=tile_server.template), "runs")
    page.get_by_label("Run", exact=True).select_option("tracts")
    expect(page.locator(".map canvas")).to_be_visible()
    size = page.locator(".map").bounding_box()
    page.locator(".map").click(position={"x": size["width"] / 2 + 15, "y": size["height"] / 2 - 15})
    assert_bag_shown(page, "Errors")
    get_button(page, "Prediction").click()
    assert_state_is_restored(
        page, lambda page: assert_bag_shown(page, "Prediction"), lambda page: assert_bag_shown(page, "Errors")
    )
    assert_fits_viewport(page)


def test_regression_run_has_metrics_and_no_review(run_api, page):
    rows = read_run_table(run_api.store, "size/predictions").to_pandas()
    open_screen(page, run_api, "runs", run="size")
    shown_error = page.locator(".tile", has_text="Mean absolute error").locator("strong").text_content()
    assert float(shown_error) == pytest.approx((rows.label - rows.prediction).abs().mean(), abs=0.005)
    expect(page.locator(".matrix").or_(page.get_by_role("link", name="Review labels"))).to_have_count(0)
    assert_fits_viewport(page)


def test_link_to_a_missing_run_or_class_says_so(run_api, page):
    open_screen(page, run_api, "runs", run="absent")
    expect(page.get_by_role("alert")).to_contain_text("“absent”, but it must be one of dish")
    open_screen(page, run_api, "runs", run="dish", label="absent", prediction="ribs")
    expect(page.get_by_role("alert")).to_contain_text("has no class 'absent'")
