"""Authentication, request validation and limits, against a real server process."""

import json
import signal
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from fastapi.testclient import TestClient

import placelens
from placelens import PlacelensError
from placelens.api import limits
from placelens.api.app import create_app
from placelens.api.settings import ServerSettings
from tests.api.client_helpers import get_metric, parse_error, parse_success, start_request
from tests.api.sample_store import TOKEN, copy_store, make_photo_bytes, run_server
from tests.servers import is_listening, wait_until
from tests.training.synthetic_stores import put_rows


def test_requests_cannot_reference_paths_or_urls(api, photo_server, tmp_path):
    photo_server.files["/a.jpg"] = make_photo_bytes("park", 0)
    path = tmp_path / "a.jpg"
    path.write_bytes(make_photo_bytes("park", 0))
    for location in (f"{photo_server.url}/a.jpg", str(path), path.as_uri()):
        for route, body in [
            ("search", {"photo": location}),
            ("search", {"id": "p01", "out": location}),
            ("search", {"id": "p01", "encoder": location}),
            ("embeddings", {"model": "tiny", "input": location}),
            ("runs/kinds/predict", {"photos": [location]}),
            ("photos", {"photos": [{"image": location}]}),
            ("labels", {"column": "kind", "labels": location}),
        ]:
            assert api.post(f"/v1/{route}", json=body).status_code == 422
        assert api.get("/v1/thumbnail", params={"id": location}).status_code == 404
    assert not photo_server.get_counts


@pytest.mark.parametrize(
    "where",
    [
        "(SELECT count(*) FROM range(10)) > 0",
        "EXISTS (FROM read_text('photos.csv'))",
        "length(repeat(id, 10)) > 0",
        "current_setting('threads') > 0",
        "caption LIKE '%a%a%a%a%_b'",
        "CAST(id AS BLOB) IS NULL",
        "true; DROP TABLE rows",
        "true UNION SELECT 2",
        "(" * 900 + "true" + ")" * 899,
    ],
    ids=range(9),
)
def test_unsafe_filters_are_rejected(api, where):
    assert parse_error(api.post("/v1/rows", json={"where": where}))[0] == 422


def test_ordinary_filters_are_accepted(api):
    where = """kind IN ('park', 'it''s') AND NOT contains(lower(caption), 'x') AND rich::boolean IS TRUE
        AND (income BETWEEN -1 AND 9e9 OR year(taken_at) >= 2018 OR taken_at < DATE '2020-01-01')
        AND id NOT ILIKE 'z%' AND coalesce(heading, 0) % 2 = 0"""
    assert (
        parse_success(api.post("/v1/rows", json={"where": where}))["total"]
        == len(placelens.scan(api.store, where=where))
        == 8
    )


def test_other_hosts_and_origins_are_rejected(api):
    for headers in (
        {"Host": "rebound.example"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert api.get("/v1/store", headers=headers).status_code == 403
    assert api.get("/v1/store", headers={"Origin": api.url}).status_code == 200
    assert api.get("/healthz", headers={"Host": "pod.example"}).status_code == 200


@pytest.mark.parametrize(
    "options", [{"host": "0.0.0.0"}, {"allow_host": ["proxy.example"]}, {"token": "short"}]
)
def test_serve_requires_a_valid_token_beyond_loopback(store, monkeypatch, options):
    monkeypatch.delenv("PLACELENS_TOKEN", raising=False)
    with pytest.raises(PlacelensError, match="token"):
        placelens.serve(store, **options)


def test_generated_token_is_required(api):
    assert httpx.get(f"{api.url}/v1/store", trust_env=False).status_code == 401
    assert len(api.token) >= 32 and api.get("/v1/store").status_code == 200


def test_limits_are_enforced_before_the_operation_runs(api):
    with start_request(api, "/v1/search", b"", length=limits.MAX_BODY_BYTES + 1) as finish_request:
        assert finish_request()[0] == 413
    assert api.post("/v1/search", content=(bytes(1 << 20) for _ in range(33))).status_code == 413
    assert parse_error(api.post("/v1/search", json={"id": "p01", "k": limits.MAX_K + 1}))[0] == 422
    assert (
        "256" in parse_error(api.post("/v1/embeddings", json={"input": ["a"] * (limits.MAX_INPUTS + 1)}))[1]
    )

    assert api.post("/v1/search", json={"vector": [0] * (limits.MAX_BODY_VALUES + 2)}).status_code == 413

    body = {"model": "minilm@caption", "input": "a"}
    with ExitStack() as stack:
        queue_limit = int(get_metric(api, "placelens_queue_limit", queue="embeddings"))
        pending_requests = [
            stack.enter_context(start_request(api, "/v1/embeddings", json.dumps(body).encode()))
            for _ in range(queue_limit)
        ]
        wait_until(lambda: get_metric(api, "placelens_queue", queue="embeddings") == queue_limit)
        rejected = api.post("/v1/embeddings", json=body)
        assert (rejected.status_code, rejected.headers["Retry-After"]) == (429, "1")
        assert api.post("/v1/search", json={"id": "p01"}).is_success
        assert pending_requests[0]()[0] == 200
    wait_until(lambda: get_metric(api, "placelens_queue", queue="embeddings") == 0)
    assert get_metric(api, "placelens_queue", queue="body_bytes") == 0
    assert get_metric(api, "placelens_requests_total", route="/v1/embeddings", status="429") == 1


def test_unwritable_store_returns_503_and_checks_apply_under_a_path_prefix(store):
    put_rows(store, ["a"])
    Path(store.uri, "labels.photos.lance").mkdir()
    Path(store.uri, "labels.photos.lance/_transactions").touch()  # where Lance needs a directory
    Path(store.uri, "labels.photos.lance/_versions").mkdir()
    app = create_app(store, ServerSettings(TOKEN))
    client = TestClient(app, root_path="/lens", headers={"Authorization": f"Bearer {TOKEN}"})
    assert parse_error(client.post("/lens/v1/labels", json={"column": "x", "labels": {"a": "b"}}))[0] == 503
    assert client.post("/lens/v1/rows", content=bytes(limits.MAX_BODY_BYTES + 1)).status_code == 413
    assert TestClient(app, root_path="/lens").get("/lens/").status_code == 200


def test_read_only_service_returns_current_values_and_writes_nothing(api, tmp_path):
    store = copy_store(api.store, tmp_path)
    placelens.derive(store, "photos", "twice", "2 * income")
    placelens.predict(store, "kinds")
    put_rows(store, ["p00"], income=[7])

    def list_files():
        return {path: path.stat().st_mtime_ns for path in Path(store.uri).rglob("*")}

    initial_files = list_files()
    app = create_app(store, ServerSettings(TOKEN, read_only=True))
    client = TestClient(app, headers={"Authorization": f"Bearer {TOKEN}"})
    body = {"where": "twice = 14", "columns": ["twice", "kinds_prediction"]}
    (row,) = parse_success(client.post("/v1/rows", json=body))["rows"]
    assert (row["id"], row["twice"]) == ("p00", 14)
    parse_success(client.post("/v1/search", json={"id": "p01", "encoder": "tiny", "where": "twice > 0"}))
    parse_success(client.post("/v1/runs/kinds/predict", json={"ids": ["p00"]}))
    parse_success(client.get("/v1/runs/kinds"))
    assert list_files() == initial_files


def test_token_read_only_mode_and_graceful_shutdown(store):
    put_rows(store, ["a", "b"])
    with run_server(store, "--read-only", "--allow-host", "photos.example", token=TOKEN) as api:
        for path in ("/v1/store", "/v1/thumbnail?id=a", "/metrics", "/openapi.json"):
            for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}):
                assert httpx.get(api.url + path, headers=headers, trust_env=False).status_code == 401
        proxied = {"Host": "photos.example", "Origin": "https://photos.example"}
        assert api.get("/v1/store", headers=proxied).status_code == 200
        assert api.get("/v1/store", headers={"Host": "other.example"}).status_code == 403
        assert api.post("/v1/labels", json={"column": "x", "labels": {"a": "b"}}).status_code == 403

        with start_request(api, "/v1/rows", b'{"k": 1}') as finish_request:
            wait_until(lambda: get_metric(api, "placelens_queue", queue="requests") == 1)
            api.process.send_signal(signal.SIGTERM)
            wait_until(lambda: not is_listening(api.base_url.port))
            assert finish_request() == (200, {"total": 2, "rows": [{"id": "a"}]})
        api.process.wait(60)
