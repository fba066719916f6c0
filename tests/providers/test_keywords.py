"""Tests of the keyword providers: Flickr and Instagram."""

from datetime import datetime

import pytest
from aiohttp import web

import placelens
from placelens import PlacelensError
from placelens.providers.download_state import DownloadState
from placelens.providers.instagram import InstagramProvider
from tests.providers.conftest import METRE, add_points, list_collected_files, read_photo_rows
from tests.providers.mock_services import make_flickr_photo, make_graph_error, make_instagram_post


def run_collect(store, service, **options):
    return placelens.collect(store, service, rate=5000, **options)


def test_flickr_paginates_past_result_limit(store, mock_server):
    # Most have no file, so that the test spends its time on the paging.
    mock_server.flickr = [
        make_flickr_photo(n, **({"url_m": None, "url_l": None} if n % 50 else {})) for n in range(4600)
    ]
    result = run_collect(store, "flickr", keywords=["ugali"])
    assert set(read_photo_rows(store)) == {f"flickr-{number}" for number in range(0, 4600, 50)}
    assert result.failed == 0 and len(mock_server.get_requests("api")) == 1 + 8 + 2


def test_flickr_stores_caption_licence_and_first_keyword(store, mock_server, tmp_path):
    description = {"_content": 'Chai &amp; <a href="x">mandazi</a> ☕'}
    mock_server.flickr = [
        make_flickr_photo(1, 36.8, -1.3, "Nyama choma & ugali", description=description),
        make_flickr_photo(2, license="0", datetakenunknown="1"),
        make_flickr_photo(3, title="pilau"),
    ]
    keyword_file = tmp_path / "dishes.txt"
    keyword_file.write_text("\ufeffnyama choma & ugali\r\n\r\n ugali \r\n")
    run_collect(store, "flickr", keywords=keyword_file, licences="all")
    first, second = (read_photo_rows(store)[f"flickr-{number}"] for number in (1, 2))
    assert first["caption"] == "Nyama choma & ugali\nChai & mandazi ☕"
    assert (first["keyword"], first["licence"], first["lat"]) == ("nyama choma & ugali", "CC BY 2.0", -1.3)
    assert first["taken_at"] == datetime(2017, 1, 2, 3, 4, 5)
    assert (second["licence"], second["lat"], second["taken_at"]) == ("All Rights Reserved", None, None)
    assert len(read_photo_rows(store)) == 2


def test_flickr_applies_licences_dates_and_limit(store, mock_server):
    mock_server.flickr = [
        make_flickr_photo(3 * n, license="049"[n % 3], datetaken=f"201{n}-06-01 00:00:00") for n in range(9)
    ]
    run_collect(store, "flickr", keywords="ugali", until=2017, limit=3)
    assert set(read_photo_rows(store)) == {"flickr-21", "flickr-15", "flickr-12"}
    with pytest.raises(PlacelensError, match=r"4 \(CC BY 2.0\)"):
        run_collect(store, "flickr", keywords="ugali", licences=["cc-by"])


def test_flickr_keeps_approximate_positions_and_dates_apart(store, mock_server):
    mock_server.flickr = [
        make_flickr_photo(1, 36.8, -1.3, accuracy="16", datetakengranularity=4),
        make_flickr_photo(2, 36.8, -1.3, accuracy="11", datetakengranularity="6"),
    ]
    run_collect(store, "flickr", keywords="ugali")
    exact, coarse = (read_photo_rows(store)[f"flickr-{number}"] for number in (1, 2))
    assert (exact["lat"], exact["approximate_lat"], exact["taken_at"].year) == (-1.3, None, 2017)
    assert (coarse["lat"], coarse["approximate_lat"], coarse["taken_at"]) == (None, -1.3, None)
    add_points(store, lon=[36.8], lat=[-1.3])
    result = run_collect(store, "flickr", table="nearby")
    assert result.added == 1 and "approximate position" in result.notes[-1]


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "7200"}])
def test_url_that_is_always_throttled_fails_alone(store, mock_server, headers):
    mock_server.flickr = [make_flickr_photo(n, title="ugali" if n < 5 else "pilau") for n in range(8)]
    mock_server.persistent_faults["photo"] = lambda request: (
        web.Response(status=429, headers=headers) if request.path.endswith("/3") else None
    )
    for added in (7, 0):
        result = run_collect(store, "flickr", keywords=["ugali", "pilau"])
        assert (result.added, result.failed) == (added, 1)


def test_host_that_throttles_every_url_stops_the_job(store, mock_server):
    mock_server.flickr = [make_flickr_photo(number) for number in range(30)]
    mock_server.persistent_faults["photo"] = lambda request: web.Response(status=429)
    with pytest.raises(PlacelensError, match="keeps failing with HTTP 429"):
        run_collect(store, "flickr", keywords="ugali")
    mock_server.persistent_faults.clear()
    assert run_collect(store, "flickr", keywords="ugali").added == 30


def test_stopped_instagram_jobs_reach_every_hashtag(store, mock_server):
    assert InstagramProvider.requests_per_second * 3600 == pytest.approx(200)
    names = ["ugali", "pilau", "chapati"]
    mock_server.hashtags = {name: [make_instagram_post(number)] for number, name in enumerate(names)}
    mock_server.persistent_faults["api"] = lambda request: (
        make_graph_error(4, "Application request limit reached", 403)
        if len(mock_server.get_requests("api")) > 3  # the calls of one hashtag
        else None
    )
    for expected_name in names * 2:
        mock_server.request_log.clear()
        with pytest.raises(PlacelensError, match="limit reached"):
            run_collect(store, "instagram", keywords=names)
        assert mock_server.request_log[0]["q"] == expected_name
    assert len(read_photo_rows(store)) == 3


def test_flickr_batches_grid_cells(store, mock_server):
    cells = [(36.01 + x * 0.02, 0.01 + y * 0.02) for x in range(10) for y in range(10) if (x, y) != (5, 5)]
    add_points(store, lon=[x for x, _ in cells], lat=[y for _, y in cells], cell_degrees=[0.02] * 99)
    mock_server.flickr = [
        make_flickr_photo(n, cells[n % 99][0] + 0.009, cells[n % 99][1] - 0.009) for n in range(300)
    ]
    mock_server.flickr += [
        make_flickr_photo(900, 36.11, 0.11),
        make_flickr_photo(901, 36.3, 0.1),
    ]  # in the gap, and beyond the grid
    run_collect(store, "flickr")
    assert {id: row["point_id"] for id, row in read_photo_rows(store).items()} == {
        f"flickr-{n}": f"p{n % 99}" for n in range(300)
    }
    assert len(mock_server.get_requests("api")) == 1 + 2


def test_flickr_combines_keyword_and_points(store, mock_server):
    add_points(store, lon=[36.0], lat=[0.5])
    near, corner = (36 + 50 * METRE, 0.5), (36 + 90 * METRE, 0.5 + 90 * METRE)
    mock_server.flickr = [
        make_flickr_photo(1, *near),
        make_flickr_photo(2, *near, "pilau"),
        make_flickr_photo(3, *corner),
        make_flickr_photo(4),
    ]
    run_collect(store, "flickr", keywords=["ugali"], points="points")
    assert list(read_photo_rows(store)) == ["flickr-1"]


@pytest.mark.parametrize("max_results", [50, 20])
def test_instagram_paginates_and_expands_carousels(store, mock_server, max_results):
    slides = [
        {"id": "901", "media_type": "IMAGE"},
        {"id": "902", "media_type": "VIDEO"},
        {"id": "903", "media_type": "IMAGE"},
    ]
    carousel = make_instagram_post(2**64, "Tamu 😋 #nyamachoma", media_type="CAROUSEL_ALBUM", children=slides)
    mock_server.hashtags = {
        "nyamachoma": [
            *map(make_instagram_post, range(120)),
            carousel,
            make_instagram_post(500, media_type="VIDEO"),
        ]
    }
    mock_server.max_results = max_results
    result = run_collect(store, "instagram", keywords=["#nyama choma", "unheardof"])
    assert (result.added, result.failed) == (122, 0) and "hashtag #unheardof" in result.notes[0]
    row = read_photo_rows(store)["instagram-903"]
    assert (row["post_id"], row["slide"], row["caption"]) == (str(2**64), 3, "Tamu 😋 #nyamachoma")
    assert row["taken_at"] == datetime(2024, 5, 6, 7, 8, 9)


def test_repeated_permanent_failure_is_recorded_and_finishes_search(store, mock_server):
    mock_server.flickr = [
        make_flickr_photo(1),
        make_flickr_photo(2, url_l=f"{mock_server.url}/cdn/removed"),
        make_flickr_photo(3, title="pilau"),
    ]
    assert [run_collect(store, "flickr", keywords="ugali").failed for _ in range(3)] == [1, 1, 0]
    run_collect(store, "flickr", keywords="pilau")
    assert store.failures.read()["id"].to_pylist() == ["flickr-2"]


def test_rerun_deletes_orphan_files_of_killed_job(store, mock_server, monkeypatch):
    mock_server.hashtags = {
        "ugali": [make_instagram_post(1), make_instagram_post(2)],
        "pilau": [make_instagram_post(3)],
    }
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(DownloadState, "commit_entries", lambda self: 1 / 0)
        run_collect(store, "instagram", keywords="ugali")
    run_collect(store, "instagram", keywords="pilau")
    assert len(list_collected_files(store)) == 3
    del mock_server.hashtags["ugali"][0]  # a day later
    run_collect(store, "instagram", keywords="ugali")
    assert (
        sorted(path.stem for path in list_collected_files(store))
        == sorted(read_photo_rows(store))
        == ["instagram-2", "instagram-3"]
    )
    assert set(mock_server.download_counts.values()) == {1}


def test_instagram_follows_constant_cursor_until_page_repeats(store, mock_server):
    def make_page_handler(*numbers):
        posts = [
            make_instagram_post(number, media_url=mock_server.get_hosted_url(str(number)))
            for number in numbers
        ]
        return lambda request: web.json_response(
            {"data": posts, "paging": {"cursors": {"after": "0"}, "next": "x"}}
        )

    mock_server.hashtags = {"ugali": []}
    mock_server.faults["api"] += [None, make_page_handler(1, 2), make_page_handler(3)]
    mock_server.persistent_faults["api"] = make_page_handler(4)
    assert run_collect(store, "instagram", keywords=["ugali"]).added == 4
