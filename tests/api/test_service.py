"""End-to-end tests of the HTTP API against a real server process."""

import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import openai
import pytest
from PIL import Image

import placelens
from placelens.api import browse
from placelens.api.contract import generate_openapi_schema
from placelens.api.uploads import PhotoUpload, upload_photos
from placelens.retrieval import index_builder
from placelens.store.runs import read_run_table
from placelens.utils.uris import resolve_filesystem
from tests.api.client_helpers import parse_error, parse_success, read_stored_photo
from tests.api.sample_store import PHOTO_COUNT, copy_store, make_photo_bytes, to_data_url
from tests.photos import encode_image, make_exif, make_picture, read_vectors_by_id
from tests.training.synthetic_stores import put_rows

OPENAPI_PATH = Path(__file__).parents[2] / "schemas/openapi.json"


def test_openai_client_gets_the_stored_vectors(api):
    client = openai.OpenAI(base_url=f"{api.url}/v1", api_key=api.token, max_retries=0)
    assert [model.id for model in client.models.list()] == ["tiny", "minilm@caption"]
    ids = ["p03", "p04", "p05"]
    inputs = {
        "tiny": [to_data_url(read_stored_photo(api, id)) for id in ids],
        "minilm@caption": [parse_success(api.get("/v1/row", params={"id": id}))["caption"] for id in ids],
    }
    for model, model_inputs in inputs.items():
        stored = np.array([read_vectors_by_id(api.store, model)[id] for id in ids])
        for options in ({}, {"encoding_format": "float"}):  # the client's default is base64
            response = client.embeddings.create(model=model, input=model_inputs, **options)
            assert (response.model, [item.index for item in response.data]) == (model, [0, 1, 2])
            actual = [item.embedding for item in response.data]
            np.testing.assert_allclose(actual, stored / np.linalg.norm(stored, axis=1)[:, None], atol=2e-3)
    assert len(client.embeddings.create(model="minilm@caption", input="one text").data) == 1
    for options, message in [
        ({"model": "tiny", "input": "words"}, "no text side"),
        ({"model": "hf:some/model", "input": "words"}, "no vector set"),
        ({"model": "minilm@caption", "input": [[1, 2]]}, "Token ids"),
        ({"model": "minilm@caption", "input": "words", "dimensions": 8}, "cannot be shortened"),
    ]:
        with pytest.raises(openai.UnprocessableEntityError, match=message):
            client.embeddings.create(**options)


def test_concurrent_requests_get_their_own_results_and_invalid_images_fail_alone(api):
    ids = [f"p{number:02}" for number in range(24)]
    files = [read_stored_photo(api, id) for id in ids]
    files[7] = files[7][:700]
    files[15] = b"not an image"
    with ThreadPoolExecutor(24) as pool:
        responses = list(
            pool.map(lambda data: api.post("/v1/search", json={"photo": to_data_url(data), "k": 1}), files)
        )
    assert [parse_error(responses[index])[0] for index in (7, 15)] == [422, 422]
    assert "truncated" in parse_error(responses[7])[1]
    assert all(
        parse_success(responses[index])["results"][0]["id"] == ids[index]
        for index in range(24)
        if index not in (7, 15)
    )


def test_search_agrees_with_brute_force_under_filters(api):
    vectors = {
        id: vector / np.linalg.norm(vector) for id, vector in read_vectors_by_id(api.store, "tiny").items()
    }
    rows = placelens.scan(api.store, columns=["id", "kind", "lon"]).to_pylist()
    scores = {
        row["id"]: vectors[row["id"]] @ vectors["p10"]
        for row in rows
        if row["kind"] == "park" and row["lon"] < 10.02
    }
    filters = {
        "where": "kind LIKE 'pa%' AND tract IS NOT NULL",
        "bbox": [9, 49, 10.02, 51],
        "columns": ["kind"],
        "k": 4,
    }
    for query in ({"id": "p10"}, {"vector": vectors["p10"].tolist()}):
        actual = parse_success(api.post("/v1/search", json=query | filters))["results"]
        assert [row["score"] for row in actual] == pytest.approx(sorted(scores.values())[::-1][:4], abs=1e-5)
        assert all(row["id"] in scores and row["kind"] == "park" for row in actual)
    text_query = {"text": "sailing", "encoder": "minilm@caption", "columns": None}
    assert all(
        "boat" in row["caption"] for row in parse_success(api.post("/v1/search", json=text_query))["results"]
    )


def test_batched_searches_get_their_own_rows_and_errors(api):
    vectors = read_vectors_by_id(api.store, "tiny")
    bodies = [body for id in list(vectors)[:16] for body in ({"id": id}, {"vector": vectors[id].tolist()})]
    bodies[4] = {"id": "nobody"}
    bodies[9] = {"vector": [1, 2]}
    with ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(lambda body: api.post("/v1/search", json=body | {"k": 1}), bodies))
    actual = [
        response.json()["results"][0]["id"] if response.is_success else response.status_code
        for response in responses
    ]
    assert actual == [422 if index in (4, 9) else list(vectors)[index // 2] for index in range(32)]


def test_predictions_agree_with_stored_columns_and_write_nothing(api, sample_store, tmp_path):
    reference = copy_store(sample_store, tmp_path)
    placelens.predict(reference, "kinds")
    placelens.predict(reference, "tracts")
    # Stored rows get their fold's head. Uploaded photos get the saved head, as all rows do from a copied run.
    for run in ("kinds", "tracts"):
        placelens.predict(reference, run, run_store=sample_store, name=f"saved_{run}")
    rows = placelens.scan(reference, where="tract = 't5'").to_pylist()
    before = sorted(Path(api.store.uri).rglob("*"))
    photos = [to_data_url(Path(row["uri"]).read_bytes()) for row in rows]
    stored = {"ids": [row["id"] for row in rows]}
    for body, prefix in (({"photos": photos}, "saved_kinds"), (stored, "kinds")):
        actual = parse_success(api.post("/v1/runs/kinds/predict", json=body))["predictions"]
        assert [prediction["prediction"] for prediction in actual] == [
            row[f"{prefix}_prediction"] for row in rows
        ]
        assert [prediction["scores"]["park"] for prediction in actual] == pytest.approx(
            [row[f"{prefix}_score_park"] for row in rows], abs=0.01
        )
    unstored = {
        "photos": photos,
        "captions": [row["caption"] for row in rows],
        "covariates": {"income": rows[0]["income"]},
    }
    for body, prefix in ((unstored, "saved_tracts"), (stored, "tracts")):
        bag = parse_success(api.post("/v1/runs/tracts/predict", json=body))
        assert [prediction["confidence"] for prediction in bag["predictions"]] == pytest.approx(
            [rows[0][f"{prefix}_confidence"]], abs=0.01
        )
        assert bag["attention"] == pytest.approx([row[f"{prefix}_attention"] for row in rows], abs=0.01)
    assert (
        "covariates of run 'tracts': income"
        in parse_error(api.post("/v1/runs/tracts/predict", json={"photos": photos}))[1]
    )
    dated = unstored | {"covariates": {"income": "2020-01-01"}}
    assert "is a number" in parse_error(api.post("/v1/runs/tracts/predict", json=dated))[1]
    assert sorted(Path(api.store.uri).rglob("*")) == before


def test_run_routes_return_cells_map_and_bags(api):
    assert [run["name"] for run in parse_success(api.get("/v1/runs"))] == ["kinds", "tracts"]
    matrix, names = (parse_success(api.get("/v1/runs/kinds"))[key] for key in ("confusion", "classes"))
    for label, counts in zip(names, matrix, strict=True):
        cells = [
            api.get("/v1/runs/kinds/held-out", params={"label": label, "prediction": name}) for name in names
        ]
        assert [parse_success(cell)["total"] for cell in cells] == counts
    expected = placelens.confusions(
        api.store, label="kind", encoder="tiny", where="kind <> 'brick'", k=12
    ).to_pylist()
    assert (
        parse_success(api.get("/v1/runs/kinds/confusions", params={"label": "water", "prediction": "park"}))
        == expected
    )
    assert (
        parse_success(api.post("/v1/confusions", json={"label": "kind", "where": "kind <> 'brick'", "k": 12}))
        == expected
    )

    tracts = {
        feature["properties"]["id"]: feature["geometry"]
        for feature in parse_success(api.get("/v1/runs/tracts/map"))["features"]
    }
    assert len(tracts) == 16 and np.min(tracts["t6"]["coordinates"][0], 0).tolist() == [10.02, 50.01]
    weights = [row for row in read_run_table(api.store, "tracts/attention").to_pylist() if row["bag"] == "t6"]
    bag = parse_success(api.get("/v1/runs/tracts/bag", params={"id": "t6"}))
    assert [row["weight"] for row in bag["rows"]] == sorted((row["weight"] for row in weights), reverse=True)
    assert api.get("/v1/runs/nothing").status_code == api.get("/v1/runs/tracts/bag?id=x").status_code == 404


def test_uploaded_photo_is_searchable_and_forget_deletes_its_file(api):
    data = encode_image(make_picture(500, (400, 300)), exif=make_exif())
    body = {"photos": [{"image": to_data_url(data), "caption": "a volcano erupting"}]}
    broken = {"photos": [*body["photos"], {"image": to_data_url(b"nothing")}]}
    assert "photo 2" in parse_error(api.post("/v1/photos", json=broken))[1]
    added = parse_success(api.post("/v1/photos", json=body))
    assert (added["added"], added["embedded"]) == (1, {"tiny": 1, "minilm@caption": 1})
    assert parse_success(api.post("/v1/photos", json=body))["added"] == 0
    (id,) = added["ids"]
    for query in ({"photo": to_data_url(data)}, {"text": "lava", "encoder": "minilm@caption"}):
        best = parse_success(api.post("/v1/search", json=query | {"columns": ["lat"]}))["results"][0]
        assert (best["id"], best["lat"]) == (id, -1.5)
    thumbnail = Image.open(io.BytesIO(api.get("/v1/thumbnail", params={"id": id, "side": 100}).content))
    assert thumbnail.size == (100, 75) and not thumbnail.getexif()

    pending_upload = Path(api.store.uri, "uploads/photos/in-progress.jpg")
    pending_upload.touch()
    placelens.forget(api.store, where=f"id = '{id}'")
    assert list(pending_upload.parent.iterdir()) == [pending_upload]
    assert api.get("/v1/thumbnail", params={"id": id}).status_code == 404
    assert parse_success(api.post("/v1/photos", json=body))["ids"] == [None]
    assert parse_success(api.post("/v1/rows", json={"k": 0}))["total"] == PHOTO_COUNT


def test_uploads_and_labels_work_on_s3(s3):
    store = placelens.open(s3)
    taken_at = datetime(2020, 5, 6, 12, tzinfo=UTC)
    (id,) = upload_photos(
        store, [PhotoUpload(make_photo_bytes("park", 0), lat=1.5, lon=2.5, taken_at=taken_at)]
    ).ids
    placelens.label(store, "kind", {id: "park"})
    row = browse.get_row(store, id)
    assert (row["lat"], row["taken_at"].date(), row["kind_reviewed"]) == (1.5, taken_at.date(), "park")
    assert Image.open(io.BytesIO(browse.render_thumbnail_jpeg(store, id))).size == (96, 72)
    placelens.forget(store, where="true")
    files, path = resolve_filesystem(row["uri"])
    assert not files.get_file_info(path).is_file


def test_server_sees_rows_and_indexes_committed_by_another_process(api, monkeypatch):
    def has_mapped_index():
        return "/indexes/points/" in Path(f"/proc/{api.process.pid}/maps").read_text()

    def find_nearest_id(number):
        body = {"table": "points", "vector": points[number].tolist()}
        return parse_success(api.post("/v1/search", json=body))["results"][0]["id"]

    points = np.random.default_rng(0).normal(size=(6_000, 16))
    ids = [str(number) for number in range(6_000)]
    put_rows(api.store, ids, table="points")
    vectors = api.store.create_vector_set("points", "toy", dimensions=16, fingerprint="toy", encoder=None)
    vectors.write(ids[:5_500], points[:5_500])
    assert find_nearest_id(7) == "7" and find_nearest_id(5_999) != "5999" and not has_mapped_index()
    for module in (index_builder, sys.modules[placelens.index.__module__]):
        monkeypatch.setattr(module, "MIN_ROWS_FOR_INDEX", 1_000, raising=False)
    placelens.index(api.store, table="points")
    vectors.write(ids[5_500:], points[5_500:])
    assert (find_nearest_id(7), find_nearest_id(5_999)) == ("7", "5999") and has_mapped_index()


def test_published_openapi_schema_is_current(api):
    assert (
        json.loads(OPENAPI_PATH.read_text())
        == json.loads(generate_openapi_schema())
        == parse_success(api.get("/openapi.json"))
    ), "run `make schemas`"


def test_schemathesis_finds_no_server_error(api, tmp_path):
    # Real names for some of the cases, so that they get past "not found".
    (tmp_path / "schemathesis.toml").write_text(
        '[dictionaries]\nruns.values = ["kinds", "tracts"]\nids.values = ["p01", "t3"]\n'
        'classes.values = ["park", "water", "1"]\n[parameters]\n"path.run" = { dictionary = "runs" }\n'
        '"query.id" = { dictionary = "ids", probability = 0.5 }\n'
        '"query.label" = { dictionary = "classes" }\n"query.prediction" = { dictionary = "classes" }\n'
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        OPENAPI_PATH,
        "--url",
        api.url,
        "--checks",
        checks,
    ]
    command += ["--phases", "fuzzing", "--max-examples", "12", "--seed", "0", "--request-timeout", "120"]
    command += ["--header", f"Authorization: Bearer {api.token}"]
    command += ["--suppress-health-check", "all", "--generation-database", "none"]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=800)
    assert completed.returncode == 0, completed.stdout + completed.stderr
