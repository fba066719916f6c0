"""What the screens share: links, tabs, signing in, and the messages for a store that is not ready."""

import re
import shlex

from playwright.sync_api import expect

import placelens
from tests.api.sample_store import TOKEN, make_photo_bytes
from tests.api.web.page_helpers import (
    assert_photos_shown,
    get_button,
    get_link_parameters,
    get_url,
    go_back,
    open_screen,
)

EXPECTED_MESSAGE_BY_LINK = {
    "search?filters=[[%22rich%22,%22is": "must be a list of filters",
    "search?filters=7": "must be a list of filters",
    "search?filters=[[1,2,3]]": "must be a list of filters",
    'search?filters=[["constructor","is","1"]]': "has no column “constructor”",
    'search?filters=[["rich","resembles","1"]]': "“resembles” does not apply to “rich”",
    'search?filters=[["rich","is","1 OR true"]]': "needs a number",
    "search?bbox=1,2,3": "must be four numbers",
    "search?bbox=0,5,1,4": "must be four numbers",
    "search?bbox=%E0%A4%A": "must be four numbers",
    "search?set=<b>other": "“<b>other”, but it must be one of tiny, minilm@caption",
    "search?table=other": "must be one of photos",
    "constructor": "no screen named “constructor”",
}


def test_malformed_links_show_a_plain_message(api, page):
    open_screen(page, api, "search")
    status = page.locator(".status")
    expect(status).to_have_text("60 of 96 photos")
    for link, message in EXPECTED_MESSAGE_BY_LINK.items():
        page.evaluate("(link) => { location.hash = `/${link}` }", link)
        expect(page.get_by_role("alert")).to_contain_text(message)
    page.get_by_role("link", name="Open Search").click()
    expect(status).to_have_text("60 of 96 photos")
    go_back(page)
    expect(page.get_by_text("This link cannot be opened")).to_be_visible()


def test_tabs_keep_the_current_run(api, page):
    open_screen(page, api, "runs", run="tracts")
    assert api.token not in get_url(page)
    expect(page.get_by_role("heading", name="tracts", exact=True)).to_be_visible()
    page.locator("nav").get_by_text("Search").click()
    expect(page.locator("nav [aria-current]")).to_have_text("Search")
    page.reload()
    expect(page.locator(".status")).to_have_text("60 of 96 photos")
    page.locator("nav").get_by_text("Runs").click()
    expect(page.get_by_role("heading", name="tracts", exact=True)).to_be_visible()
    assert get_link_parameters(page) == {"run": "tracts"}


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    get_button(page, "Sign in").click()


def test_page_asks_for_a_missing_or_changed_token(api, start_server, page):
    server = start_server(api.store)
    page.goto(server.url)
    for invalid_token in (TOKEN + "x", "pässwörd…"):
        sign_in(page, invalid_token)
        expect(page.get_by_role("alert")).to_have_text("That token was not accepted.")
    sign_in(page, TOKEN)
    status = page.locator(".status")
    expect(status).to_have_text("60 of 96 photos")

    server.stop_server()
    page.locator(".results figure .photo").first.click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    start_server(api.store, port=server.base_url.port, token=TOKEN + "-changed")
    get_button(page, "Try again").click()
    expect(page.get_by_role("alert")).to_contain_text("may have changed")
    sign_in(page, TOKEN + "-changed")
    expect(status).to_have_text("The 60 most similar")


def get_shown_command(page):
    return shlex.split(page.locator("pre").first.text_content())


def test_page_says_how_to_make_a_store_searchable(make_store, start_server, page, tiny_encoder, tmp_path):
    store = make_store()
    open_screen(page, start_server(store), "search")
    expect(page.get_by_text("no photos yet")).to_be_visible()
    assert get_shown_command(page) == ["placelens", "embed", "path/to/photos", "--store", store.uri]

    (tmp_path / "a.jpg").write_bytes(make_photo_bytes("park", 0))
    placelens.add(store, tmp_path)
    page.reload()
    expect(page.get_by_text("not embedded yet")).to_be_visible()
    assert get_shown_command(page) == ["placelens", "embed", "--store", store.uri]

    placelens.embed(store, encoder=tiny_encoder)
    page.reload()
    page.get_by_text("tiny cannot search by words").click()
    expect(page.locator("pre")).to_be_visible()
    assert get_shown_command(page) == ["placelens", "embed", "--encoder", "siglip2", "--store", store.uri]

    (tmp_path / "b.jpg").write_bytes(make_photo_bytes("park", 1))
    placelens.add(store, tmp_path)
    page.reload()
    page.get_by_text("Search omits 1 of 2 photos").click()
    assert get_shown_command(page) == ["placelens", "embed", "--encoder", "tiny", "--store", store.uri]
    assert placelens.embed(store, encoder="tiny").embedded == 1


def test_screens_that_need_a_run_say_how_to_train_one(make_store, start_server, page):
    server = start_server(make_store())
    open_screen(page, server, "search")
    for name in ("Runs", "Review"):
        page.locator("nav").get_by_text(name).click()
        expect(page).to_have_title(re.compile(name))
        command = get_shown_command(page)
        assert command[:2] == ["placelens", "train"] and command[-2:] == ["--store", server.store.uri]


def test_base_map_loads_tiles_from_the_configured_server(
    make_store, start_server, tile_server, page, tmp_path
):
    (tmp_path / "a.jpg").write_bytes(make_photo_bytes("park", 0))
    (tmp_path / "photos.csv").write_text("id,file,lat,lon\na,a.jpg,50,10\n")
    store = make_store()
    placelens.add(store, tmp_path / "photos.csv")
    open_screen(
        page, start_server(store, base_map=tile_server.template, base_map_credit="Test tiles"), "search"
    )
    tile_path = "/16/34588/22226.png"  # the tile at 50 N, 10 E
    expect(page.locator(f".leaflet-tile-loaded[src$='{tile_path}']")).to_be_visible()
    assert tile_server.get_counts[tile_path]
    expect(page.get_by_text("Test tiles")).to_be_visible()
    assert_photos_shown(page.locator(".results figure"), ["a"])
