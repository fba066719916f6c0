"""Tests of the download job's guarantees, run against each photo provider."""

import os
import sys
import time
import traceback
from email.utils import formatdate
from pathlib import Path

import pytest
from aiohttp import web

import placelens
from placelens import PlacelensError
from tests.providers.conftest import add_points, list_collected_files, read_photo_rows
from tests.providers.mock_services import (
    FAKE_CREDENTIALS,
    make_flickr_photo,
    make_graph_error,
    make_instagram_post,
    make_mapillary_image,
    make_streetview_panorama,
)
from tests.servers import run_background_process, wait_until

PHOTO_COUNT = 12
OPTIONS = {
    "mapillary": {},
    "streetview": {"budget": 1},
    "flickr": {"keywords": ["ugali"]},
    "instagram": {"keywords": ["ugali"]},
}
CREDENTIAL_VARIABLES = {
    "mapillary": "MAPILLARY_TOKEN",
    "streetview": "GOOGLE_MAPS_API_KEY",
    "flickr": "FLICKR_API_KEY",
    "instagram": "INSTAGRAM_TOKEN",
}
# Each service's way of reporting throttling or a transient error in a response body.
BUSY_HANDLERS = {
    "mapillary": lambda request: make_graph_error(4, "Application request limit reached", 403),
    "streetview": lambda request: web.json_response({"status": "OVER_QUERY_LIMIT"}),
    "flickr": lambda request: web.json_response({"stat": "fail", "code": 105, "message": "Unavailable"}),
    "instagram": lambda request: make_graph_error(4, "Application request limit reached", 403),
}


@pytest.fixture(params=OPTIONS)
def service(request, mock_server, store):
    """Gives each service `PHOTO_COUNT` photos, and returns the name of the one under test."""
    coordinates = [(36 + number / 100, 0.5) for number in range(PHOTO_COUNT)]
    if "keywords" not in OPTIONS[request.param]:
        add_points(store, lon=[lon for lon, _ in coordinates], lat=[lat for _, lat in coordinates])
    mock_server.images = [
        make_mapillary_image(number, *position) for number, position in enumerate(coordinates)
    ]
    mock_server.panoramas = [
        make_streetview_panorama(f"Pano_{number}", *position) for number, position in enumerate(coordinates)
    ]
    mock_server.flickr = [make_flickr_photo(number) for number in range(PHOTO_COUNT)]
    mock_server.hashtags = {"ugali": [make_instagram_post(number) for number in range(PHOTO_COUNT)]}
    return request.param


def run_collect(store, service, **options):
    return placelens.collect(store, service, **{"rate": 5000} | OPTIONS[service] | options)


def assert_complete(store, mock_server):
    """Each photo was served once, and each row has its own file."""
    assert list(mock_server.download_counts.values()) == [1] * PHOTO_COUNT
    rows = read_photo_rows(store)
    assert len(rows) == len(list_collected_files(store)) == PHOTO_COUNT
    for row in rows.values():
        name = row["service_id"] + ("@0" if row["service"] == "streetview" else "")
        assert Path(row["uri"]).read_bytes() == mock_server.jpeg + name.encode()
        assert row["licence"] and row["page"] and row["taken_at"]
        assert row.get("author") or row["service"] == "instagram"


def assert_no_key(data):
    assert not [key for key in FAKE_CREDENTIALS.values() if key.rpartition("|")[2].encode() in data]


def test_collect_downloads_once_and_stores_no_key(store, mock_server, service):
    first = run_collect(store, service)
    assert (first.added, first.failed) == (PHOTO_COUNT, 0)
    request_count = len(mock_server.request_log)
    assert run_collect(store, service).added == 0
    assert (len(mock_server.request_log) == request_count) == (service != "instagram")
    refreshed = run_collect(store, service, refresh=True)
    assert refreshed.added == refreshed.cost == 0 and refreshed.skipped >= PHOTO_COUNT
    assert_complete(store, mock_server)
    assert_no_key(b"".join(path.read_bytes() for path in Path(store.uri).rglob("*") if path.is_file()))
    hosted = [entry for entry in mock_server.get_requests("photo") if "epoch" in entry]
    assert_no_key(repr(hosted).encode())


def test_collect_counts_empty_searches(store, mock_server, service):
    mock_server.images, mock_server.panoramas, mock_server.flickr, mock_server.hashtags = (
        [],
        [],
        [],
        {"ugali": []},
    )
    result = run_collect(store, service)
    assert result.added == result.failed == 0 < result.empty == result.searches
    assert not mock_server.get_requests("photo")


def test_collect_retries_malformed_and_truncated_responses(store, mock_server, service):
    def send_truncated_body(request):
        request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n" + mock_server.jpeg[:700])
        request.transport.close()
        return web.Response()

    def send_html(request):
        return web.Response(text="<html>Bad gateway</html>")

    mock_server.faults["api"] += [
        send_html,
        lambda request: web.json_response({"data": 3}),
        BUSY_HANDLERS[service],
    ]
    mock_server.faults["photo"] += [lambda request: web.Response(status=503)]
    if service != "streetview":  # a Street View response with HTTP 200 may be billed, and is not retried
        mock_server.faults["photo"] += [send_truncated_body, send_html]
    assert run_collect(store, service).failed == 0
    assert_complete(store, mock_server)


@pytest.mark.parametrize("service", ["streetview"], indirect=True)
@pytest.mark.parametrize("sent_bytes", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\nhalf"])
def test_lost_paid_response_is_not_requested_again_without_approval(store, mock_server, service, sent_bytes):
    def disconnect(request):
        request.transport.write(sent_bytes)
        request.transport.close()
        return web.Response()

    mock_server.faults["photo"].append(disconnect)
    result = run_collect(store, service)
    assert len(mock_server.get_requests("photo")) == PHOTO_COUNT
    assert (result.failed, result.cost) == (1, round(0.007 * PHOTO_COUNT, 3))
    assert run_collect(store, service).cost == 0.007
    assert_complete(store, mock_server)


def test_collect_raises_on_malformed_responses(store, mock_server, service):
    mock_server.persistent_faults["api"] = lambda request: web.Response(text='{"data": [')
    with pytest.raises(PlacelensError, match="malformed reply"):
        run_collect(store, service)


def test_collect_obeys_retry_after(store, mock_server, service):
    def send_throttled(request):
        after = formatdate(time.time() + 2, usegmt=True) if service == "flickr" else "1"
        return web.Response(status=429, headers={"Retry-After": after})

    mock_server.faults["api"].append(send_throttled)
    run_collect(store, service, connections=1)
    first, second = mock_server.get_requests("api")[:2]
    assert second["time"] - first["time"] >= 0.99
    assert_complete(store, mock_server)


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "7200"}])
def test_persistent_throttling_stops_job(store, mock_server, service, headers):
    mock_server.persistent_faults["api"] = lambda request: web.Response(status=429, headers=headers)
    with pytest.raises(PlacelensError, match="120 minutes" if headers else "keeps failing with HTTP 429"):
        run_collect(store, service, connections=1)
    assert len(mock_server.request_log) == (1 if headers else 9)


def test_rejected_key_stops_job_and_is_redacted(store, mock_server, service, monkeypatch):
    invalid_key = "wrong|" + "key/123"
    monkeypatch.setenv(CREDENTIAL_VARIABLES[service], invalid_key)
    with pytest.raises(PlacelensError, match=r"refused|DENIED|Invalid API Key") as raised:
        run_collect(store, service, connections=1)
    assert len(mock_server.request_log) == 1
    assert invalid_key[-3:] not in str(raised.value) and invalid_key not in "".join(
        traceback.format_exception(raised.value)
    )
    monkeypatch.delenv(CREDENTIAL_VARIABLES[service])
    with pytest.raises(PlacelensError, match=f"needs {CREDENTIAL_VARIABLES[service]}"):
        run_collect(store, service)


def test_connection_error_does_not_leak_key(store, mock_server, service):
    def send_invalid_http(request):
        request.transport.write(b"not HTTP " + request.raw_path.encode() + b"\r\n\r\n")
        request.transport.close()
        return web.Response()

    mock_server.persistent_faults["api"] = send_invalid_http
    with pytest.raises(PlacelensError, match="no reply") as raised:
        run_collect(store, service)
    assert_no_key("".join(traceback.format_exception(raised.value)).encode())
    assert_no_key(str(store.failures.read().to_pylist()).encode())


def test_expired_photo_fails_alone_and_is_retried_by_next_job(store, mock_server, service):
    def reject_one_photo(request):
        if request.path.endswith("/3") or request.query.get("pano") == "Pano_3":
            return web.Response(status=404 if service == "streetview" else 403)
        return None

    mock_server.persistent_faults["photo"] = reject_one_photo
    result = run_collect(store, service)
    assert (result.added, result.failed) == (PHOTO_COUNT - 1, 1)
    (failure,) = store.failures.read().to_pylist()
    assert failure["encoder"] == f"collect {service}" and "HTTP 40" in failure["reason"]
    mock_server.persistent_faults.clear()
    assert run_collect(store, service).added == 1
    assert store.failures.count_rows() == 0
    assert_complete(store, mock_server)


def test_killed_job_resumes_without_repeating_downloads(store, mock_server, service):
    # Two services are killed after committing rows, and two with only files written.
    commits = service in ("mapillary", "instagram")
    script = (
        "import placelens, placelens.providers.download_job as job;"
        f"job._COMMIT_INTERVAL_SECONDS = {0 if commits else 999};"
        f"placelens.collect(placelens.open({store.uri!r}), {service!r}, rate=5000, **{OPTIONS[service]})"
    )
    mock_server.block_after = PHOTO_COUNT // 2
    with run_background_process([sys.executable, "-c", script], env=os.environ) as process:

        def is_halfway():
            assert process.poll() is None
            files = sum(path.suffix == ".jpg" for path in list_collected_files(store))
            rows = store.table("photos").count_rows() if "photos" in store.list_table_names() else 0
            return files == mock_server.blocked_count == PHOTO_COUNT // 2 and rows == (
                files if commits else 0
            )

        wait_until(is_halfway, 60)
        with pytest.raises(PlacelensError, match="Another `collect`"):
            run_collect(store, service)
    mock_server.block_after = None
    result = run_collect(store, service)
    assert result.added == (PHOTO_COUNT // 2 if commits else PHOTO_COUNT)
    assert result.cost == (0.042 if service == "streetview" else 0)
    assert_complete(store, mock_server)


def test_forgotten_photo_is_deleted_and_not_downloaded_again(store, mock_server, service):
    run_collect(store, service)
    placelens.forget(store, where="service_id like '%3'")
    assert len(list_collected_files(store)) == PHOTO_COUNT - 1
    assert run_collect(store, service, refresh=True).added == 0
    assert len(read_photo_rows(store)) == len(list_collected_files(store)) == PHOTO_COUNT - 1
    assert max(mock_server.download_counts.values()) == 1
