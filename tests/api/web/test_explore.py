"""The Explore screen. Its counts, photos and colours are compared with pandas and the H3 library."""

import json
import math
from functools import partial

import h3
import numpy as np
import pandas as pd
import pytest
import shapely
from playwright.sync_api import expect

import placelens
from tests.api.explore_store import HTML_CLASS, build_explore_store, find_cells
from tests.api.web.page_helpers import (
    assert_fits_viewport,
    assert_photos_shown,
    assert_state_is_restored,
    drag_pointer,
    get_button,
    get_link_parameters,
    open_screen,
)
from tests.api.web.threaded_server import run_threaded_server
from tests.servers import wait_until

ROW_COUNT = 120
PAGE_SIZE = 24
CENTRAL_VIEW = "10.05,50.05,10.25,50.25"  # its centre is that of tract t4


@pytest.fixture(scope="module")
def store_and_rows(tmp_path_factory):
    return build_explore_store(tmp_path_factory.mktemp("explore"), ROW_COUNT)


@pytest.fixture(scope="module")
def rows(store_and_rows):
    return store_and_rows[1]


@pytest.fixture(scope="module")
def explore_api(make_store, store_and_rows):
    with run_threaded_server(make_store(store_and_rows[0])) as client:
        yield client


def wait_for_views(page):
    expect(page.locator(".explore")).to_be_visible()
    expect(page.locator(".explore [aria-busy=true]")).to_have_count(0)


def get_grid_ids(page):
    wait_for_views(page)
    return page.locator(".photo-pages figure").evaluate_all("(cards) => cards.map((card) => card.dataset.id)")


def assert_selection(page, selected):
    """Asserts the count and the first page of photos. `selected` is a DataFrame, or None for no selection."""
    count = page.locator(".selection-count")
    if selected is None:
        expect(count).to_have_text(f"{ROW_COUNT} photos")
        assert len(get_grid_ids(page)) == PAGE_SIZE
    else:
        expect(count).to_have_text(f"{len(selected)} of {ROW_COUNT} photos selected")
        ids = set(get_grid_ids(page))
        assert ids <= set(selected.id) and len(ids) == min(PAGE_SIZE, len(selected)) > 0


def read_class_counts(page):
    wait_for_views(page)
    texts = page.locator(".class-entry").evaluate_all(
        "(entries) => entries.map(({ children }) => [children[1].textContent, children[2].textContent])"
    )
    return {name: int(count) for name, count in texts if count != "0"}


def read_tooltip(page):
    """Returns the lines of the tooltip of the area at the map's centre."""
    wait_for_views(page)
    page.mouse.move(0, 0)  # Firefox sends no event for a move to the pointer's current position
    page.locator(".viewport").hover()
    expect(page.locator(".tooltip")).to_be_visible()
    return page.locator(".tooltip").text_content().split("\n")


def read_pixel(canvas, x, y):
    """Returns the RGBA value at the fractions `x` and `y` of the canvas's size, after the next frame."""
    return canvas.evaluate(
        """async (canvas, [x, y]) => {
            await new Promise(requestAnimationFrame);
            return [...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data];
        }""",
        [x, y],
    )


def set_link_parameter(page, name, value):
    page.evaluate(
        """([name, value]) => {
            const query = new URLSearchParams(location.hash.split("?")[1]);
            query.set(name, value);
            location.hash = `/explore?${query}`;
        }""",
        [name, value],
    )


@pytest.mark.smoke
def test_region_shows_its_aggregate_and_filters_the_other_views(explore_api, page, rows):
    open_screen(page, explore_api, "explore", view=CENTRAL_VIEW)
    assert_selection(page, None)
    assert_photos_shown(page.locator(".photo-pages .photo").first, get_grid_ids(page)[:1])
    tract = rows[rows.tract == "t4"]
    page.locator(".column-list").get_by_text("greenery").click()
    expect(page.locator(".legend")).to_contain_text("Mean greenery by tract")
    assert read_tooltip(page) == [
        "tract t4",
        f"{len(tract)} photos",
        f"Mean greenery: {tract.greenery.mean():.3g}",
    ]
    page.get_by_label("Colour by", exact=True).select_option("use")
    page.locator(".viewport").click()
    assert_state_is_restored(
        page, partial(assert_selection, selected=tract), partial(assert_selection, selected=None)
    )
    assert read_class_counts(page) == tract.use.fillna("No value").value_counts().to_dict()
    assert page.locator(".explore img[src=x]").count() == 0 and HTML_CLASS in set(rows.use)
    assert_fits_viewport(page)

    page.get_by_label("Areas", exact=True).select_option("county")
    expect(page.locator(".legend")).to_contain_text("Most frequent use by county")
    page.locator(".viewport").click()
    assert_selection(page, rows[rows.county == "c1"])
    page.locator(".viewport").click()
    assert_selection(page, None)


def test_colours_follow_the_values(explore_api, page, rows):
    canvas = page.locator(".viewport canvas")
    open_screen(page, explore_api, "explore", view=CENTRAL_VIEW, column="use")
    mode = rows.use[rows.tract == "t4"].mode()[0]
    assert read_tooltip(page)[2] == f"Most frequent use: {mode}"
    swatch = page.locator(".class-entry", has_text=mode).locator("i")
    expect(swatch).to_have_css("background-color", "rgb({}, {}, {})".format(*read_pixel(canvas, 0.5, 0.5)))

    # The ramp darkens from low to high, and only the middle column of tracts is rich.
    page.get_by_label("Colour by", exact=True).select_option("is_rich")
    expect(page.locator(".legend")).to_contain_text("Mean is_rich")
    assert sum(read_pixel(canvas, 0.5, 0.5)[:3]) < 300 < 500 < sum(read_pixel(canvas, 0.3, 0.5)[:3])

    # The projection draws the selected photo at its position, and the others in grey.
    first, second = rows.dropna().sort_values("projection_x").iloc[[0, -1]].itertuples()
    set_link_parameter(page, "photos", json.dumps([first.id]))
    expect(page.locator(".selection-count")).to_contain_text("1 of")
    wait_for_views(page)
    left, bottom, right, top = explore_api.post("/v1/explore/projection", json={}).json()["extent"]
    spreads = []
    for row in (first, second):
        fractions = (row.projection_x - left) / (right - left), (top - row.projection_y) / (top - bottom)
        *channels, opacity = read_pixel(page.locator(".plot canvas").first, *fractions)
        assert opacity == 255
        spreads.append(np.ptp(channels))
    assert spreads[0] > 100 > 20 > spreads[1]


def test_hexagons_and_the_view_are_restored_over_a_base_map(
    explore_api, start_server, tile_server, page, rows
):
    api = start_server(explore_api.store, base_map=tile_server.template)
    centre = rows.dropna().iloc[0]
    view = ",".join(map(str, [centre.lon - 0.1, centre.lat - 0.05, centre.lon + 0.1, centre.lat + 0.05]))
    open_screen(page, api, "explore", view=view)
    page.get_by_label("Areas", exact=True).select_option("hexagons")
    expect(page.locator(".legend")).to_contain_text("by H3 hexagon")
    cell = read_tooltip(page)[0].removeprefix("Hexagon ")
    cells = find_cells(rows, h3.get_resolution(cell))
    assert cell == cells[centre.name]
    page.locator(".viewport").click()
    assert_selection(page, rows[cells == cell])
    wait_until(lambda: tile_server.get_counts)

    for _ in range(2):
        get_button(page, "Zoom in").click()
    wait_for_views(page)
    tooltip = read_tooltip(page)
    assert h3.get_resolution(tooltip[0].removeprefix("Hexagon ")) > h3.get_resolution(cell)

    def assert_zoomed_selection(page):
        assert_selection(page, rows[cells == cell])
        assert read_tooltip(page) == tooltip

    assert_state_is_restored(page, assert_zoomed_selection, partial(assert_selection, selected=None))
    get_button(page, "Show everything").click()
    assert "view" not in get_link_parameters(page)


def test_lasso_classes_ranges_and_ticks_narrow_the_selection(explore_api, page, rows):
    open_screen(page, explore_api, "explore", column="use", view=CENTRAL_VIEW)
    wait_for_views(page)
    drag_pointer(page, ".lasso", [(0.05, 0.05), (0.95, 0.05), (0.95, 0.6), (0.5, 0.7), (0.05, 0.6)])
    lasso = shapely.Polygon(json.loads(get_link_parameters(page)["lasso"]))
    inside = rows[shapely.contains_xy(lasso, rows.projection_x, rows.projection_y)]
    assert rows.projection_y.idxmin() not in inside.index and len(inside) > ROW_COUNT / 2
    assert_selection(page, inside)

    page.locator(".class-entry", has_text="home").click()
    page.locator(".class-entry", has_text="park").click()
    selected = inside[inside.use.isin(["home", "park"])]
    assert_selection(page, selected)
    uses = inside.use[inside.tract == "t4"]
    share = math.floor(100 * uses.dropna().isin(["home", "park"]).mean() + 0.5)
    assert read_tooltip(page)[1:] == [f"{len(uses)} photos", f"Share with use home or park: {share}%"]

    page.get_by_label("Colour by", exact=True).select_option("floors")
    page.get_by_role("button", name="2 to under 3").click()
    page.get_by_role("button", name="4 to under 5").click()
    assert_selection(page, selected[selected.floors.between(2, 4)])
    expect(page.locator(".chip")).to_have_text(
        ["Part of the projection", "use: home, park", "floors: 2 to under 5"]
    )

    ticked = rows.set_index("id").loc[get_grid_ids(page)[1]]
    get_button(page, "Select").nth(1).click()

    def assert_one_ticked(page):
        expect(page.locator(".selection-count")).to_have_text(f"1 of {ROW_COUNT} photos selected")
        expect(get_button(page, "Select").nth(1)).to_have_attribute("aria-pressed", "true")
        expect(page.locator(".histogram [aria-label$=': 1 photo']")).to_have_attribute(
            "aria-label", f"{ticked.floors} to under {ticked.floors + 1}: 1 photo"
        )

    assert_state_is_restored(
        page, assert_one_ticked, partial(assert_selection, selected=selected[selected.floors.between(2, 4)])
    )
    assert_fits_viewport(page)
    get_button(page, "Clear").click()
    assert_selection(page, None)
    first_page = get_grid_ids(page)
    get_button(page, "Next").click()
    expect(page.locator(".photo-grid header")).to_contain_text(f"25–48 of {ROW_COUNT}")
    assert len({*first_page, *get_grid_ids(page)}) == 2 * PAGE_SIZE
    page.locator(".photo-pages .photo").first.click()
    expect(page.locator("dialog.details")).to_contain_text(get_grid_ids(page)[0])


def test_selection_is_saved_as_a_new_column(make_store, store_and_rows, start_server, page, rows):
    api = start_server(make_store(store_and_rows[0]))
    open_screen(page, api, "explore", column="use")
    expect(get_button(page, "Save as column")).to_be_disabled()
    page.locator(".class-entry", has_text="park").click()
    get_button(page, "Send to Review").click()
    expect(page.locator(".toast.error")).to_contain_text("Review needs a run")
    get_button(page, "Save as column").click()
    page.get_by_label("Column name").fill("floors")
    get_button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("already has 'floors'")
    page.get_by_label("Column name").fill("parks")
    get_button(page, "Save").click()
    park_count = (rows.use == "park").sum()
    expect(page.locator(".toast.done")).to_contain_text(f"true for {park_count} photos")
    saved = placelens.scan(api.store, "photos", ["id"], where="parks")["id"].to_pylist()
    assert sorted(saved) == sorted(rows.id[rows.use == "park"])

    page.get_by_label("Colour by", exact=True).select_option("parks")
    get_button(page, "Clear").click()
    assert read_class_counts(page) == {"false": ROW_COUNT - park_count, "true": park_count}


def test_selection_is_sent_to_review(isolated_api, page):
    ids = ["p02", "p40"]
    open_screen(page, isolated_api, "runs", run="tracts")  # the tab's current run, which Review cannot use
    expect(page.get_by_role("heading", name="tracts", exact=True)).to_be_visible()
    set_link_parameter(page, "photos", json.dumps(ids))
    get_button(page, "Send to Review").click()
    get_button(page, "Save and review").click()
    expect(page.locator(".review-selection")).to_contain_text("Selection: selection")
    assert get_link_parameters(page) == {"run": "kinds", "selection": "selection"}
    photos = page.locator(".strip img")
    expect(photos).to_have_count(len(ids))
    assert sorted(photo.get_attribute("alt") for photo in photos.all()) == [f"Photo {id}" for id in ids]


def test_screen_explains_what_a_store_lacks(make_store, start_server, page, rows):
    store = make_store()
    api = start_server(store)
    main = page.locator("main")
    open_screen(page, api, "explore")
    expect(main).to_contain_text("There are no photos yet")

    located = rows.dropna().head(3)
    placelens.add(store, pd.DataFrame({"id": ["unlocated"], "uri": rows.uri[:1]}), photo_column="uri")
    page.reload()
    expect(main).to_contain_text("No photo has a position")
    expect(main).to_contain_text(f"placelens cluster-photos --store {store.uri}")
    expect(main).to_contain_text("no column of numbers or classes")
    assert get_grid_ids(page) == ["unlocated"]
    assert_fits_viewport(page)

    placelens.add(store, located[["id", "uri", "lat", "lon"]].tail(2), photo_column="uri")
    open_screen(page, start_server(store, read_only=True), "explore", photos='["unlocated"]')
    expect(page.locator(".legend")).to_contain_text("by H3 hexagon")
    expect(main).to_contain_text("To map by region")
    expect(main).to_contain_text("read-only, so a selection cannot be saved")
    expect(get_button(page, "Save as column")).to_have_count(0)


def test_invalid_links_are_explained(explore_api, page):
    for name, value, message in [
        ("column", "<b>absent", "“<b>absent”, but it must be one of"),
        ("lasso", "[[0,0]]", "must be 3 to 100 points"),
        ("filters", '[{"column":"absent","classes":["a"]}]', "must be a list of classes or ranges"),
        ("areas", "null", "must be a list of this table's regions or hexagons"),
        ("areas", json.dumps({"column": None, "ids": ["f" * 15]}), "is not an H3 cell"),
    ]:
        open_screen(page, explore_api, "explore", **{name: value})
        expect(page.locator("main")).to_contain_text(message)
    get_button(page, "Clear").click()
    assert_selection(page, None)
    expect(page.locator(".view-error:visible")).to_have_count(0)


@pytest.mark.slow
def test_failed_views_can_be_retried(explore_api, start_server, page, rows):
    api = start_server(explore_api.store)
    open_screen(page, api, "explore", column="use")
    wait_for_views(page)
    api.stop_server()
    page.locator(".class-entry", has_text="park").click()
    retry_buttons = get_button(page, "Try again")
    expect(retry_buttons).to_have_count(4)  # the count, the map, the projection and the photos
    start_server(api.store, port=api.base_url.port)
    for remaining_count in (3, 2, 1, 0):
        retry_buttons.first.click()
        expect(retry_buttons).to_have_count(remaining_count)
    assert_selection(page, rows[rows.use == "park"])
