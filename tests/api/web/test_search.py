"""The Search screen's queries, results, map and uploads."""

import re
from base64 import b64encode

import pytest
from playwright.sync_api import expect

import placelens
from tests.api.sample_store import HTML_INJECTION_CAPTION, PHOTO_COUNT, make_photo_bytes
from tests.api.web.page_helpers import (
    add_filter,
    assert_fits_viewport,
    assert_photos_shown,
    assert_results,
    assert_state_is_restored,
    get_button,
    get_link_parameters,
    get_result_ids,
    go_back,
    go_forward,
    open_in_new_tab,
    open_screen,
)

TEXT_SET = "minilm@caption"


def search_ids(api, k=60, encoder="tiny", **options):
    return placelens.search(api.store, k=k, encoder=encoder, **options)["id"].to_pylist()


def drop_file(page, name, content):
    page.evaluate(
        """([name, content]) => {
            const dataTransfer = new DataTransfer();
            const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt());
            dataTransfer.items.add(new File([bytes], name));
            dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        [name, b64encode(content).decode()],
    )


def write_photo(directory, name, content):
    (directory / name).write_bytes(content)
    return directory / name


def test_clicking_a_photo_searches_by_it(api, page):
    open_screen(page, api, "search")
    cards = page.locator(".results figure")
    expect(page.locator(".status")).to_have_text("60 of 96 photos")
    expect(cards.first.locator(".title")).to_have_text(HTML_INJECTION_CAPTION)
    assert page.locator("figcaption img, figcaption b").count() == 0
    assert page.title() == "Search · placelens"
    unranked_ids = get_result_ids(page)
    assert_photos_shown(cards.first, ["p00"])

    cards.nth(1).locator(".photo").click()
    expected_ids = search_ids(api, id=unranked_ids[1])
    assert_state_is_restored(
        page, lambda tab: assert_results(tab, expected_ids), lambda tab: assert_results(tab, unranked_ids)
    )
    get_button(page, "Remove").click()
    assert_results(page, unranked_ids)


def test_double_click_searches_by_the_clicked_photo(api, page):
    open_screen(page, api, "search")
    photo = page.locator(".results figure .photo").nth(1)
    photo.hover()
    clicked_id = get_result_ids(page)[1]
    expected_ids = search_ids(api, id=clicked_id)
    page.mouse.down()
    page.mouse.up()
    assert_results(page, expected_ids)
    # The second click of a slow double click, on the photo that has replaced the first.
    page.locator(".results figure .photo").nth(1).dispatch_event("click", {"detail": 2})
    assert expected_ids[1] != clicked_id
    assert get_link_parameters(page) == {"id": clicked_id}


def test_details_dialog_finds_similar_photos_with_the_same_options(api, page):
    options = {"set": TEXT_SET, "filters": '[["rich","is","1"]]', "bbox": "10,50,10.04,50.02"}
    search_options = {"encoder": TEXT_SET, "where": "rich = 1", "bbox": [10, 50, 10.04, 50.02]}
    open_screen(page, api, "search", text="sailing", **options)
    text_ids = search_ids(api, text="sailing", **search_options)
    assert_results(page, text_ids)
    get_button(page, "Details").last.click()
    page.get_by_role("link", name="Find similar photos").click()
    expect(page.locator("dialog")).to_have_count(0)
    similar_ids = search_ids(api, id=text_ids[-1], **search_options)
    assert_state_is_restored(
        page, lambda tab: assert_results(tab, similar_ids), lambda tab: assert_results(tab, text_ids)
    )
    assert get_link_parameters(page) == {"id": text_ids[-1], **options}


@pytest.mark.smoke
def test_dropped_photo_stays_with_its_history_entry(api, page, tmp_path):
    open_screen(page, api, "search", set=TEXT_SET)
    expect(page.locator(".status")).to_have_text("60 of 96 photos")
    drop_file(page, "notes.txt", b"not a photo")
    expect(page.get_by_role("alert")).to_contain_text("not an image")

    photo = make_photo_bytes("water", 41)
    drop_file(page, "mine.jpg", photo)
    photo_ids = search_ids(api, photo=photo)
    assert photo_ids[0] == "p41"
    assert_results(page, photo_ids)
    page.locator(".results figure .photo").nth(3).click()
    clicked_ids = search_ids(api, id=photo_ids[3])
    assert_results(page, clicked_ids)
    go_back(page)
    assert_results(page, photo_ids)
    page.reload()
    assert_results(page, photo_ids)
    expect(page.locator(".chip")).to_have_text("Like mine.jpg")
    go_forward(page)
    assert_results(page, clicked_ids)
    go_back(page)
    add_filter(page, "rich", "is", "0")
    filtered_ids = search_ids(api, photo=photo, where="rich = 0")
    assert_results(page, filtered_ids)

    tab = open_in_new_tab(page)
    expect(tab.locator(".results")).to_contain_text(re.compile("This link lacks its photo.*mine.jpg"))
    tab.get_by_label("Choose the photo").set_input_files(write_photo(tmp_path, "mine.jpg", photo))
    assert_results(tab, filtered_ids)


def test_applying_a_filter_keeps_typed_words(api, page):
    open_screen(page, api, "search")
    expect(page.get_by_label("Words")).to_be_disabled()
    expect(page.locator(".notices")).to_contain_text("tiny cannot search by words")
    get_button(page, f"Use {TEXT_SET}").click()
    page.get_by_label("Words").fill("sailing")
    page.keyboard.press("Enter")
    sailing_ids = search_ids(api, text="sailing", encoder=TEXT_SET)
    assert_results(page, sailing_ids)
    page.get_by_label("Words").fill("forest")
    add_filter(page, "tract", "is", "t1")
    forest_ids = search_ids(api, text="forest", encoder=TEXT_SET, where="tract = 't1'")

    def assert_search_shown(tab, text, ids):
        assert_results(tab, ids)
        expect(tab.get_by_label("Words")).to_have_value(text)
        expect(tab.get_by_label("Encoder")).to_have_value(TEXT_SET)

    assert_state_is_restored(
        page,
        lambda tab: assert_search_shown(tab, "forest", forest_ids),
        lambda tab: assert_search_shown(tab, "sailing", sailing_ids),
    )


@pytest.mark.parametrize("query", [{}, {"id": "p01"}], ids=["unranked", "ranked"])
def test_show_more_appends_and_back_restores_the_position(api, page, query):
    open_screen(page, api, "search", **query)
    cards = page.locator(".results figure")
    expect(cards).to_have_count(60)
    first_page_ids = get_result_ids(page)
    get_button(page, "Show more").click()
    expect(cards).to_have_count(PHOTO_COUNT)
    ids = get_result_ids(page)
    assert ids[:60] == first_page_ids and len(set(ids)) == PHOTO_COUNT
    expect(get_button(page, "Show more")).to_have_count(0)

    cards.last.locator(".photo").click()
    assert_results(page, search_ids(api, id=ids[-1]))
    expect(cards.first).to_be_in_viewport()
    go_back(page)
    assert_results(page, ids)
    expect(cards.last).to_be_in_viewport()
    page.reload()
    assert_results(page, ids)
    expect(cards.last).to_be_in_viewport()


def test_map_area_is_searched_drawn_and_restored(api, page):
    open_screen(page, api, "search", id="p01")
    all_ids = search_ids(api, id="p01")
    assert_results(page, all_ids)
    get_button(page, "Zoom in").click(click_count=2)
    get_button(page, "Search this area").click()
    area = get_link_parameters(page)["bbox"]
    bbox = [float(degrees) for degrees in area.split(",")]
    area_ids = search_ids(api, id="p01", bbox=bbox)
    assert 0 < len(area_ids) < 60

    def assert_area_shown(tab, expected_area, ids):
        assert_results(tab, ids)
        expect(tab.locator(".map")).to_have_attribute("data-area", expected_area)

    assert_state_is_restored(
        page,
        lambda tab: assert_area_shown(tab, area, area_ids),
        lambda tab: assert_area_shown(tab, "", all_ids),
    )
    # The restored viewport is the area and a margin.
    get_button(page, "Search this area").click()
    restored_bbox = [float(degrees) for degrees in get_link_parameters(page)["bbox"].split(",")]
    assert restored_bbox == pytest.approx(bbox, abs=(bbox[2] - bbox[0]) / 8)


def test_clicking_a_map_marker_opens_details(api, page):
    open_screen(page, api, "search", filters='[["id","is","p00"]]')
    expect(page.locator(".status")).to_have_text("1 of 1 photo")
    page.locator(".viewport").click()  # a single result is at the centre of the map
    expect(page.locator("dialog")).to_contain_text(HTML_INJECTION_CAPTION)
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)


def test_uploads_keep_their_names_and_can_be_filtered(isolated_api, page, tmp_path):
    open_screen(page, isolated_api, "search", filters='[["rich","is","1"]]')
    status = page.locator(".status")
    expect(status).to_have_text("48 of 48 photos")
    picker = page.get_by_label("Add photos")
    picker.set_input_files(write_photo(tmp_path, "broken.jpg", b"not a photo"))
    expect(page.locator(".toast.error")).to_contain_text("Cannot use broken.jpg")

    names = ["Café $& <b>1.jpg", "harbour.jpg"]
    picker.set_input_files(
        [
            write_photo(tmp_path, name, make_photo_bytes("park", 500 + index))
            for index, name in enumerate(names)
        ]
    )

    def assert_uploads_shown(tab):
        expect(tab.locator(".status")).to_have_text("2 of 2 photos")
        assert sorted(tab.locator(".results .title").all_text_contents()) == names

    assert_state_is_restored(
        page, assert_uploads_shown, lambda _: expect(status).to_have_text("48 of 48 photos")
    )
    get_button(page, "Remove").click()
    add_filter(page, "upload_name", "contains", "HARBOUR")
    expect(page.locator(".results .title")).to_have_text(["harbour.jpg"])
    (id,) = get_result_ids(page)
    assert_photos_shown(page.locator(".results figure"), [id])
    assert search_ids(isolated_api, k=1, photo=tmp_path / "harbour.jpg") == [id]


def test_search_fits_a_phone(api, phone_page):
    open_screen(phone_page, api, "search", id="p01", filters='[["caption","is not","' + "long " * 40 + '"]]')
    expect(phone_page.locator(".status")).to_have_text("The 60 most similar")
    get_button(phone_page, "Filter").click()
    expect(get_button(phone_page, "Apply")).to_be_in_viewport(ratio=1)
    assert_fits_viewport(phone_page)
    for tab in phone_page.locator("nav a").all():
        expect(tab).to_be_in_viewport(ratio=0.99)
        assert tab.evaluate("(link) => link.scrollWidth <= link.clientWidth")
    phone_page.keyboard.press("Escape")
    get_button(phone_page, "Details").first.click()
    expect(phone_page.get_by_role("link", name="Find similar photos")).to_be_in_viewport(ratio=0.99)
