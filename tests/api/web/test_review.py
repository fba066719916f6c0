"""The Review screen."""

import re

import pytest
from playwright.sync_api import expect

import placelens
from placelens.operations.label import list_label_events
from placelens.store.reservations import Reservations
from placelens.store.runs import read_run_table
from tests.api.test_labels import read_non_null_values, sort_by_hash
from tests.api.web.page_helpers import (
    assert_fits_viewport,
    assert_photos_shown,
    assert_state_is_restored,
    get_button,
    get_link_parameters,
    open_in_new_tab,
    open_screen,
)
from tests.api.web.run_store import COPY_IDS, DISHES, IDS
from tests.servers import wait_until

KEYS = dict(zip(DISHES, "123", strict=True))


@pytest.fixture
def run_api(make_store, run_store, start_server):
    return start_server(make_store(run_store))


def get_current_id(page):
    return page.locator(".viewer > .photo img").get_attribute("alt").split()[1]


def assert_current_photo(page, id):
    expect(page.locator(".viewer > .photo img")).to_have_attribute("alt", f"Photo {id}")


def press_keys(page, keys):
    """Presses each key once a photo is shown, and returns the ids of those photos."""
    ids = []
    for key in keys:
        ids.append(get_current_id(page))
        page.keyboard.press(key)
    return ids


def type_class(page, text):
    id = get_current_id(page)
    page.keyboard.press("/")
    page.keyboard.type(text)
    page.keyboard.press("Enter")
    return id


def fail_requests_until_click(page):
    """Makes requests for /v1/labels fail. The page also retries by itself, so only a click may end this."""
    page.evaluate(
        """() => {
            const originalFetch = fetch;
            fetch = (url, options) =>
                url.includes("v1/labels") ? Promise.reject(new TypeError()) : originalFetch(url, options);
            addEventListener("click", () => { fetch = originalFetch; }, { capture: true, once: true });
        }"""
    )


def wait_until_saved(page):
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()


def list_labels(store, column="dish"):
    events = list_label_events(store, column).to_pylist()
    return [(event["id"], event["queue"], event["label"]) for event in events if event["event"] == "labelled"]


def get_queue_ids(store, run="dish", **options):
    return placelens.review(store, run, **options).rows["id"].to_pylist()


def assert_class_list(page, expected):
    expect(page.locator(".classes .choice")).to_have_text([key + name for name, key in expected.items()])


def test_labels_are_assigned_by_key_retried_and_audited(run_api, page):
    store = run_api.store
    rows = placelens.review(store, "dish", k=4).rows.to_pylist()
    open_screen(page, run_api, "review", run="dish")
    expect(page.locator(".current-label")).to_have_text(rows[0]["label"])
    expect(page.locator(".prediction .grow")).to_have_text(rows[0]["prediction"])
    assert_fits_viewport(page)
    press_keys(page, ["-", "ArrowLeft"])
    expect(page.locator(".current-label")).to_have_text("other")
    ids = press_keys(page, ["3", "Enter", "?"])
    expect(page.locator(".progress strong").first).to_have_text("3")

    fail_requests_until_click(page)
    ids += press_keys(page, "2")
    page.get_by_role("button", name="1 not saved").click()
    wait_until_saved(page)
    assert ids == [row["id"] for row in rows]

    get_button(page, "Random sample").click()
    expect(page.locator(".current-label")).to_have_text("Hidden for the audit")
    sample = press_keys(page, "111")
    assert sample == sort_by_hash(IDS)[:3]
    assert page.locator(".prediction").count() == page.get_by_role("button", name="Skip").count() == 0
    expect(page.locator(".progress")).to_contain_text(re.compile(r"\d of 3 right"))
    labels = ["waffles", rows[1]["prediction"], None, "ribs"]
    assert list_labels(store) == [
        (ids[0], "uncertain", "other"),
        *((id, "uncertain", label) for id, label in zip(ids, labels, strict=True)),
        *((id, "random", "apple_pie") for id in sample),
    ]


@pytest.mark.smoke
def test_queue_is_restored_from_history_and_a_suspect_label_is_confirmed(run_api, page):
    def assert_queue_shown(page, title):
        expect(page.locator("header [aria-pressed=true]")).to_have_text(title)
        expect(page.locator(".viewer > .photo img")).to_be_visible()

    suspects = placelens.find_label_errors(run_api.store, "dish", k=2).rows.to_pylist()
    open_screen(page, run_api, "review")
    assert_queue_shown(page, "Least certain")
    get_button(page, "Likely errors").click()
    assert_state_is_restored(
        page,
        lambda page: assert_queue_shown(page, "Likely errors"),
        lambda page: assert_queue_shown(page, "Least certain"),
    )
    assert_current_photo(page, suspects[0]["id"])
    expect(page.locator(".current-label")).to_have_text(suspects[0]["label"])
    page.locator(".classes").get_by_text(suspects[0]["label"]).click()
    wait_until_saved(page)
    assert list_labels(run_api.store) == [(suspects[0]["id"], "errors", suspects[0]["label"])]
    page.reload()
    assert_current_photo(page, suspects[1]["id"])


@pytest.mark.parametrize(
    ("title", "column"), [("For retraining", "dish_reviewed"), ("For the audit", "dish_audit")]
)
def test_saved_label_can_be_corrected(run_api, page, title, column):
    def assert_correction_shown(page):
        assert_current_photo(page, id)
        expect(page.locator(".current-label")).to_have_text("waffles")

    store = run_api.store
    ids = get_queue_ids(store, queue="random", k=26) if column == "dish_audit" else IDS[:26]
    id = ids[0]
    placelens.label(store, "dish", {id: "waffles"}, by="first")
    placelens.label(store, "dish", dict.fromkeys(ids[1:], "ribs"))
    open_screen(page, run_api, "review", run="dish", queue="reviewed")
    get_button(page, title).click()
    expect(page.locator(".pager")).to_contain_text("1 to 24 of 26 labels")
    get_button(page, "Next").click()
    cards = page.locator(".reviewed-card")
    expect(cards.locator(".title")).to_have_text(["ribs", "waffles"])
    assert_fits_viewport(page)
    cards.last.click()
    assert_state_is_restored(
        page, assert_correction_shown, lambda page: expect(page.locator(".reviewed-card")).to_have_count(2)
    )
    page.keyboard.press(KEYS["apple_pie"])
    expect(cards.last).to_have_text("apple_pieEarlier: waffles, from first")
    assert read_non_null_values(store, column)[id] == "apple_pie"
    page.get_by_label("Show").select_option("apple_pie")
    assert_photos_shown(cards, [id])


def test_new_class_and_retraining_keep_the_keys_and_the_run(run_api, page, open_page):
    def assert_run_shown(page, name):
        expect(page.get_by_label("Run", exact=True)).to_have_value(name)
        assert_class_list(page, KEYS | {"Aaloo": "4"})

    store = run_api.store
    open_screen(page, run_api, "review", run="dish")
    get_current_id(page)
    page.keyboard.press("/")
    page.keyboard.type("ri")
    expect(page.locator(".classes .choice")).to_have_text(["2ribs"])
    page.keyboard.press("Escape")
    expect(page.get_by_label("Class", exact=True)).to_have_value("")
    expected = [(*press_keys(page, "3"), "waffles"), (type_class(page, "apple pie"), "apple_pie")]
    expected += [(type_class(page, "Aaloo"), "Aaloo") for _ in range(6)]
    assert_class_list(page, KEYS | {"Aaloo": "4"})

    get_button(page, "Retrain").click()
    expect(page.get_by_label("Run", exact=True)).to_have_value("dish-r2")
    assert run_api.get("/v1/runs/dish-r2").json()["classes"] == ["Aaloo", *DISHES]
    training_rows = read_run_table(store, "dish-r2/rows").to_pydict()
    assert {*expected} <= {*zip(training_rows["id"], training_rows["label"], strict=True)}
    assert_state_is_restored(
        page, lambda page: assert_run_shown(page, "dish-r2"), lambda page: assert_run_shown(page, "dish")
    )
    expected.append((*press_keys(page, "1"), "apple_pie"))
    wait_until_saved(page)
    assert [(id, label) for id, _, label in list_labels(store)] == expected

    for tab in ("Runs", "Search", "Review"):
        page.get_by_role("link", name=tab, exact=True).click()
        assert get_link_parameters(page).get("run") == (None if tab == "Search" else "dish-r2")
    other_page = open_page()
    open_screen(other_page, run_api, "review")
    assert_run_shown(other_page, "dish-r2")


def test_prediction_stays_in_view_with_forty_classes(run_api, page):
    open_screen(page, run_api, "review", run="spice")
    id = get_current_id(page)
    choices = page.locator(".classes .choice")
    expect(choices).to_have_count(40)
    page.locator(".classes").evaluate("(list) => { list.scrollTop = list.scrollHeight; }")
    expect(page.locator(".prediction")).to_be_in_viewport(ratio=1)
    expect(page.locator(".viewer > .photo")).to_be_in_viewport(ratio=1)
    assert_fits_viewport(page)
    choices.last.click()
    wait_until_saved(page)
    assert list_labels(run_api.store, "spice") == [(id, "uncertain", "spice 39")]


@pytest.mark.parametrize("queue", ["uncertain", "random"])
def test_reviewers_on_two_replicas_get_different_photos(run_api, page, open_page, start_server, queue):
    store = run_api.store
    ids = sort_by_hash(IDS) if queue == "random" else get_queue_ids(store)
    open_screen(page, run_api, "review", run="dish", queue=queue)
    assert_current_photo(page, ids[0])
    other_page = open_page()
    open_screen(other_page, start_server(placelens.open(store.uri)), "review", run="dish", queue=queue)
    assert_current_photo(other_page, ids[12])

    page.get_by_role("link", name="Runs", exact=True).click()
    wait_until(lambda: ids[0] not in Reservations.from_store(store, "photos", "dish").read_holders())
    assert_current_photo(open_in_new_tab(other_page), ids[0])


def test_conflicting_answer_waits_for_a_decision(run_api, page):
    store = run_api.store
    ids = get_queue_ids(store, k=2)
    open_screen(page, run_api, "review", run="dish")
    assert_current_photo(page, ids[0])
    page.get_by_label("Your name").fill("second")
    page.keyboard.press("Enter")
    placelens.label(store, "dish", dict.fromkeys(ids, "ribs"), by="first")
    press_keys(page, "33")
    prompts = page.locator(".label-conflict p")
    expect(prompts).to_have_text(["first has labelled this “ribs”, so your “waffles” was not saved."] * 2)
    expect(prompts.first).to_be_in_viewport()
    assert len(list_labels(store)) == 2

    get_button(page, "Keep theirs").first.click()
    get_button(page, "Use mine").click()
    wait_until_saved(page)
    expect(page.locator(".strip .badge:not(:empty)")).to_have_text(["ribs", "waffles"])
    rows = placelens.review(store, "dish", queue="reviewed").rows.to_pylist()
    assert {row["id"]: (row["label"], row["by"]) for row in rows} == {
        ids[0]: ("ribs", "first"),
        ids[1]: ("waffles", "second"),
    }


def test_selection_restricts_the_queue_and_never_the_sample(run_api, page):
    def assert_selection_shown(page):
        expect(page.locator(".review-selection")).to_contain_text("Selection: picked")
        expect(page.locator(".viewer > .photo img, .viewer h2")).to_be_visible()

    store = run_api.store
    selected_ids = get_queue_ids(store, where="picked")
    open_screen(page, run_api, "review", selection="picked")
    assert press_keys(page, ["ArrowRight"] * 20) == selected_ids and sorted(selected_ids) == IDS[::10]
    expect(page.get_by_text("Nothing is left in this selection")).to_be_visible()
    assert get_link_parameters(page) == {"run": "dish", "selection": "picked"}

    get_button(page, "Random sample").click()
    expect(page.locator(".review-selection")).to_contain_text("ignores the selection")
    assert_photos_shown(page.locator(".strip button:nth-child(-n + 6)"), sort_by_hash(IDS)[:6])
    get_button(page, "Least certain").click()
    assert_selection_shown(page)
    get_button(page, "Remove").click()
    assert_state_is_restored(
        page,
        lambda page: expect(
            page.locator(".review:not(:has(.review-selection)) .viewer > .photo")
        ).to_be_visible(),
        assert_selection_shown,
    )


def test_unsuitable_links_say_why_and_change_nothing(run_api, page):
    for parameters, message in [
        ({"run": "size"}, "predicts a number"),
        ({"run": "zone"}, "labels each zone as a whole"),
        ({"run": "absent"}, "“absent”, but it must be one of"),
        ({"run": "dish", "selection": "spice"}, "not a true-or-false column of the table photos"),
        ({"run": "dish", "queue": "reviewed", "photo": "it's"}, "“it's” has no label"),
        ({"run": "dish", "queue": "random", "table": "unembedded"}, "That did not work"),
    ]:
        open_screen(page, run_api, "review", **parameters)
        expect(page.locator("main")).to_contain_text(message)
        assert get_link_parameters(page) == parameters
    assert run_api.store.list_columns("unembedded") == ["id"]


def test_read_only_service_says_how_to_review(make_store, run_store, start_server, page):
    open_screen(page, start_server(make_store(run_store), read_only=True), "review")
    expect(page.locator("main")).to_contain_text("Start it without --read-only")


def test_audit_of_copied_training_rows_shows_the_held_out_accuracy(run_api, page):
    store = run_api.store
    spices = read_non_null_values(store, "spice")
    labels = {copy_id: spices[id] for copy_id, id in zip(COPY_IDS, IDS, strict=True)}
    get_queue_ids(store, "spice", queue="random", table="copies", k=len(labels))
    placelens.label(store, "spice", labels, table="copies")
    held_out = read_run_table(store, "spice/predictions").to_pandas()
    correct_count = (held_out.label == held_out.prediction).sum()
    placelens.predict(store, "spice", table="copies")
    assert len(placelens.scan(store, "copies", ["id"], "spice_audit = spice_prediction")) > 2 * correct_count

    open_screen(page, run_api, "review", run="spice", queue="audited")
    page.get_by_label("Table", exact=True).select_option("copies")
    expect(page.locator(".progress")).to_contain_text(f"{correct_count} of {len(labels)} right")


def test_audit_that_may_be_in_sample_has_no_headline(run_api, page, tmp_path):
    store = run_api.store
    placelens.export_run(store, "dish", tmp_path / "dish.zip")
    placelens.import_run(store, tmp_path / "dish.zip", name="imported")
    sample = get_queue_ids(store, queue="random", k=20)
    labels = read_non_null_values(store, "dish")
    placelens.label(store, "dish", {id: labels[id] for id in sample})
    held_out = read_run_table(store, "dish/predictions").to_pandas().set_index("id").loc[sample]
    open_screen(page, run_api, "review", run="dish", queue="audited")
    headline = page.locator(".progress strong").last
    expect(headline).to_have_text(f"{(held_out.label == held_out.prediction).mean():.0%}")
    page.get_by_label("Run", exact=True).select_option("imported")
    expect(page.locator(".progress")).to_contain_text("may have trained the run")
    expect(headline).to_have_text("–")
