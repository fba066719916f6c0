"""A synthetic store of format 1, written from its frozen description, must open whole in every release."""

import json
from pathlib import Path

import numpy as np
import pytest

import placelens
from placelens.api.browse import render_thumbnail_jpeg
from placelens.operations.label import list_label_events
from placelens.store.runs import read_run_table
from placelens.utils.serialization import to_json
from tests.store.json_dump import ROOT_PLACEHOLDER, restore_store


@pytest.fixture
def format_1(tmp_path):
    """Restores the store from `parts`. The other keys hold the expected contents."""
    text = Path(__file__).with_name("format_1.json").read_text()
    description = json.loads(text.replace(ROOT_PLACEHOLDER, str(tmp_path)))
    restore_store(description["parts"], tmp_path / "store")
    return description


def to_json_value(rows):
    return json.loads(to_json(rows))


def assert_tables_equal(store, expected, tolerance):
    for name, rows in expected.items():
        actual_rows = to_json_value(placelens.scan(store, name).sort_by("id"))
        for actual_row, expected_row in zip(actual_rows, rows, strict=True):
            assert actual_row.pop("objects_labels", None) == expected_row.get("objects_labels")
            expected_row = {
                column: value for column, value in expected_row.items() if column != "objects_labels"
            }
            assert actual_row == pytest.approx(expected_row, abs=tolerance)


def test_format_1_contents_are_unchanged(format_1, store):
    status = placelens.status(store)
    assert [table.name for table in status.tables] == list(format_1["tables"])
    assert_tables_equal(store, format_1["tables"], 0)
    assert {run: to_json_value(read_run_table(store, run)) for run in status.runs} == format_1["runs"]
    assert to_json_value(list_label_events(store, "kind")) == format_1["labels"]
    for vectors in store.list_vector_sets("photos"):
        ids, values = vectors.read()
        assert dict(zip(ids.to_pylist(), values.tolist(), strict=True)) == format_1["vectors"].pop(
            vectors.name
        )
    assert not format_1["vectors"]
    assert (
        sum(vectors.failed for table in status.tables for vectors in table.vector_sets) == format_1["failed"]
    )
    assert render_thumbnail_jpeg(store, format_1["uploaded"]).startswith(b"\xff\xd8")


def test_stored_definitions_recompute_the_same_columns(format_1, store):
    photos = store.table("photos")
    photos.upsert_rows(photos.read(["id", "lat"]))
    assert sum(map(store.is_stale, store.list_computed_columns("photos"))) >= 5
    assert_tables_equal(store, format_1["tables"], 1e-5)


def test_tuned_encoder_reproduces_stored_vectors(format_1, store):
    photo = next(Path(store.uri).glob("uploads/photos/*"))
    matches = placelens.search(store, photo=photo, encoder="tuned", k=100, columns=[]).to_pylist()
    stored = np.array(format_1["vectors"]["tuned"][format_1["uploaded"]])
    for row in matches:
        other = format_1["vectors"]["tuned"][row["id"]]
        cosine = stored @ other / np.linalg.norm(stored) / np.linalg.norm(other)
        assert row["score"] == pytest.approx(cosine, abs=0.02)
    assert len(matches) == len(format_1["vectors"]["tuned"])


def test_forgotten_row_cannot_be_added_again(format_1, store, tmp_path):
    (tmp_path / "again.csv").write_text(f"id,file\n{format_1['forgotten']},gone.jpg\n")
    assert placelens.add(store, tmp_path / "again.csv").added == 0
