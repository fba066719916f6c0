import asyncio
import hashlib
import shutil
import time
from pathlib import Path

import pytest
from aiohttp import web

import placelens
from placelens import PlacelensError
from placelens.providers.download_state import CompactHashSet, DownloadState
from placelens.providers.http_client import HttpClient, HttpResponse, RateLimit
from tests.photos import write_photo
from tests.providers.conftest import add_points, list_collected_files, read_photo_rows
from tests.providers.mock_services import make_graph_error, make_mapillary_image, make_streetview_panorama


@pytest.fixture
def street_points(store, mock_server):
    lon = [36 + number / 100 for number in range(30)]
    add_points(store, lon=lon, lat=[0.5] * 30)
    mock_server.images = [
        make_mapillary_image(number, longitude, 0.5) for number, longitude in enumerate(lon)
    ]
    mock_server.panoramas = [
        make_streetview_panorama(f"P{number}", longitude, 0.5) for number, longitude in enumerate(lon)
    ]


def test_requests_respect_rate_limit(store, mock_server, street_points):
    started = time.monotonic()
    placelens.collect(store, rate=40)
    assert all(
        entry["time"] >= started + index / 40 for index, entry in enumerate(mock_server.get_requests("api"))
    )


def test_retry_after_pauses_all_requests(mock_server):
    client = HttpClient("Test")
    rate_limit = RateLimit()
    mock_server.faults["photo"].append(lambda request: web.Response(status=429, headers={"Retry-After": "1"}))

    async def fetch_photos():
        first = asyncio.create_task(
            client.fetch_url(mock_server.get_hosted_url("a"), HttpResponse.get_checked_body, rate_limit)
        )
        while not rate_limit.paused_until:
            await asyncio.sleep(0.01)
        await asyncio.gather(
            first,
            client.fetch_url(mock_server.get_hosted_url("b"), HttpResponse.get_checked_body, rate_limit),
        )

    client.run_session(fetch_photos)
    throttled, *others = (entry["time"] for entry in mock_server.request_log)
    assert len(others) == 2 and min(others) >= throttled + 1


def test_token_expiry_preserves_downloaded_photos(store, mock_server, street_points):
    mock_server.faults["api"] += [None] * 10
    mock_server.persistent_faults["api"] = lambda request: make_graph_error(190, "Session has expired", 401)
    with pytest.raises(PlacelensError, match="10 photos downloaded so far are saved"):
        placelens.collect(store, connections=1)
    assert len(read_photo_rows(store)) == 10
    mock_server.persistent_faults.clear()
    mock_server.request_log.clear()
    assert placelens.collect(store).added == len(mock_server.get_requests("api")) == 20


def test_interrupt_saves_in_flight_downloads(store, mock_server, street_points):
    def raise_interrupt(stage, done, total):
        if mock_server.get_requests("photo"):
            raise KeyboardInterrupt

    mock_server.latency = 0.3
    try:
        with pytest.raises(KeyboardInterrupt):
            placelens.collect(store, "streetview", budget=1, connections=15, progress=raise_interrupt)
    finally:
        mock_server.latency = 0
    assert len(read_photo_rows(store)) == len(mock_server.get_requests("photo")) > 0
    placelens.collect(store, "streetview", budget=1)
    assert list(mock_server.download_counts.values()) == [1] * 30


def test_interrupt_during_commit_loses_no_rows(store, street_points, monkeypatch):
    write = DownloadState._write_rows

    def raise_once(*arguments):
        monkeypatch.setattr(DownloadState, "_write_rows", write)
        raise KeyboardInterrupt

    monkeypatch.setattr(DownloadState, "_write_rows", raise_once)
    monkeypatch.setattr("placelens.providers.download_job._COMMIT_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        placelens.collect(store, rate=40)
    assert len(read_photo_rows(store)) == len(list_collected_files(store)) > 0
    placelens.collect(store)
    assert len(read_photo_rows(store)) == 30


def test_consecutive_failures_stop_job(store, mock_server, street_points):
    mock_server.persistent_faults["api"] = lambda request: web.Response(status=502)
    with pytest.raises(PlacelensError, match="keeps failing with HTTP 502"):
        placelens.collect(store, connections=1, rate=5000)
    assert len({entry["bbox"] for entry in mock_server.request_log}) == 20


def test_unwritable_directory_stops_job(store, mock_server, street_points):
    Path(store.uri, "collected").write_text("in the way")
    with pytest.raises(PlacelensError, match="cannot be saved"):
        placelens.collect(store, connections=1)
    assert mock_server.download_counts.total() <= 1


def test_collect_runs_inside_event_loop(store, street_points):
    async def run_notebook_cell():
        return placelens.collect(store)

    assert asyncio.run(run_notebook_cell()).added == 30


def test_collected_photos_embed_with_user_photos_after_store_copy(
    store, street_points, tiny_encoder, tmp_path
):
    user_photo = write_photo(tmp_path / "mine/a.jpg", 1)
    placelens.add(store, user_photo.parent)
    placelens.collect(store, where="id < 'p2'")
    assert placelens.embed(store, encoder=tiny_encoder).embedded == 13
    placelens.collect(store)

    copy = placelens.open(shutil.copytree(store.uri, tmp_path / "copy", copy_function=shutil.copy))
    result = placelens.embed(copy)
    assert (result.embedded, result.failed) == (18, 0)
    assert all(
        row["uri"].startswith(copy.uri) and row["lat"]
        for row in read_photo_rows(copy).values()
        if row["service"]
    )
    placelens.forget(copy, where="true")
    assert not list_collected_files(copy) and len(list_collected_files(store)) == 30 and user_photo.exists()


def test_collect_writes_photos_to_s3_store(s3, mock_server, tmp_path):
    from placelens.formats.fetch import read_photo

    store = placelens.open(s3)
    points = tmp_path / "points.csv"
    points.write_text("Latitude;Longitude\n0,5;36,0\n0,5;36,1\n")
    mock_server.images = [make_mapillary_image(1, 36, 0.5), make_mapillary_image(2, 36.1, 0.5)]
    assert placelens.collect(store, points=points).added == 2
    uri = read_photo_rows(store)["mapillary-1"]["uri"]
    assert uri.startswith(s3) and read_photo(uri) == mock_server.jpeg + b"1"
    placelens.forget(store, where="service_id = '1'")
    with pytest.raises(PlacelensError, match="missing"):
        read_photo(uri)


@pytest.mark.parametrize(
    ("service", "options", "message"),
    [
        ("panoramio", {}, "no service 'panoramio'"),
        ("mapillary", {}, "no points yet"),
        ("mapillary", {"points": "nowhere"}, "no file, and no table"),
        ("mapillary", {"keywords": ["a"]}, "takes no `keywords[`=]"),
        ("mapillary", {"before": 2016}, "go together"),
        ("mapillary", {"since": "June"}, "year, month or day"),
        ("mapillary", {"since": 2020, "until": 2019}, "must not be later"),
        ("streetview", {"fov": 180}, "10 to 120"),
        ("streetview", {"headings": [float("nan")]}, "are degrees"),
        ("flickr", {"keywords": "absent.txt"}, "Cannot read absent.txt"),
        ("instagram", {}, "`keywords[`=]"),
        ("tracts", {"state": "WA"}, "`year[`=]"),
    ],
)
def test_invalid_options_raise_before_any_request(store, mock_server, service, options, message):
    with pytest.raises(PlacelensError, match=message):
        placelens.collect(store, service, **options)
    assert not mock_server.request_log


def test_compact_hash_set_matches_builtin_set():
    keys = [hashlib.sha256(str(number).encode()).hexdigest() for number in range(40_000)]
    hashes = CompactHashSet(keys[:1000])
    for key in keys[1000:20_000]:
        hashes.add_hash(key)
    assert [key in hashes for key in keys] == [True] * 20_000 + [False] * 20_000
