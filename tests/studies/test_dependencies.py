"""The declared inputs and outputs of steps must match what the operations read and write."""

import numpy as np
import pytest

import placelens
from placelens.operations.declaration import Inputs
from placelens.store.table import Table
from placelens.studies.cache import Dependency, StepRecord
from placelens.studies.cache import DependencyKind as Kind
from placelens.studies.dependencies import get_step_outputs
from placelens.studies.inputs import get_step_inputs, load_declared_inputs
from placelens.studies.planner import STUDY_OPERATIONS, Step
from tests.training.synthetic_stores import FAST_HYPERPARAMETERS, put_embedded_rows, put_rows


def make_step(operation, **options):
    return Step(name="step", key="step", operation=operation, about="", options=options)


def list_inputs(store, operation, **options):
    step = make_step(operation, **options)
    return get_step_inputs(store, step, load_declared_inputs(step), [])


@pytest.mark.parametrize(
    ("operation", "options", "expected"),
    [
        ("train", {"name": "a", "label": "y"}, Dependency(Kind.COLUMN, "service_id", "photos")),
        ("train", {"name": "a", "split": "same:b"}, Dependency(Kind.ALL_VECTOR_SETS, "", "photos")),
        ("collect", {}, Dependency(Kind.TABLE, "points")),
        ("trends", {"predictions": "dish"}, Dependency(Kind.COLUMN, "dish_confidence", "photos")),
        ("report", {}, Dependency(Kind.COLUMN, "author", "photos")),
        ("report", {"words": "posts.caption"}, Dependency(Kind.COLUMN, "caption", "posts")),
        ("report", {"trends": [{"table": "posts"}]}, Dependency(Kind.TABLE, "posts")),
    ],
)
def test_implicit_inputs_are_declared(store, operation, options, expected):
    put_rows(store, ["a"], service_id=["1"], dish_confidence=[0.5], author=["x"])
    put_rows(store, ["a"], table="points")
    put_rows(store, ["a"], table="posts", caption=["text"])
    assert expected in list_inputs(store, operation, **options)


@pytest.mark.parametrize(("operation", "options"), [("sample", {}), ("collect", {"keywords": ["ugali"]})])
def test_sample_and_collect_do_not_depend_on_unread_tables(store, operation, options):
    put_rows(store, ["a"])
    put_rows(store, ["a"], table="points")
    assert list_inputs(store, operation, **options) == [Dependency(Kind.RELEASE, "placelens")]


def test_pairs_depend_on_their_own_vectors_if_they_have_any(store):
    put_rows(store, ["a-b"], table="pairs", before_id=["a"], after_id=["b"])
    options = {"name": "change", "table": "pairs", "encoder": "toy"}
    assert Dependency(Kind.VECTOR_SET, "toy", "photos") in list_inputs(store, "train", **options)
    store.create_vector_set("pairs", "toy", dimensions=2, fingerprint="toy", encoder=None)
    assert Dependency(Kind.VECTOR_SET, "toy", "pairs") in list_inputs(store, "train", **options)


def test_predict_output_and_explain_inputs_match_the_operations(store):
    put_embedded_rows(store, np.random.default_rng(0).normal(size=(40, 4)), y=["a", "b"] * 20)
    placelens.train(store, label="y", name="2020", split="holdout", **FAST_HYPERPARAMETERS)
    placelens.predict(store, "2020")
    (computed,) = store.list_computed_columns("photos")
    expected = Dependency(Kind.COMPUTED_COLUMNS, computed.name, "photos")
    assert get_step_outputs(make_step("predict", run="2020")) == [expected]
    assert Dependency(Kind.COLUMN, "_revision", "photos") in list_inputs(store, "explain", run="2020")


@pytest.mark.parametrize("operation", STUDY_OPERATIONS)
def test_every_operation_declares_its_inputs(operation):
    assert isinstance(load_declared_inputs(make_step(operation)), Inputs)


def test_every_column_that_train_reads_is_declared(store, monkeypatch):
    rng = np.random.default_rng(0)
    columns = {
        name: [f"{name}{index // 2}" for index in range(80)] for name in ("site", "zone", "service_id")
    }
    columns |= {"lat": rng.random(80), "lon": rng.random(80), "y": ["a", "b"] * 40, "income": rng.random(80)}
    put_embedded_rows(
        store, rng.normal(size=(80, 4)), taken_at=np.arange(80).astype("M8[M]").astype("M8[us]"), **columns
    )
    options = {"label": "y", "name": "run", "split": "holdout"}
    read_columns = set()
    read = Table.read

    def record_read(table, columns=None, **keywords):
        if table.name == "photos":
            read_columns.update(columns or table.schema.names)
        return read(table, columns, **keywords)

    monkeypatch.setattr(Table, "read", record_read)
    placelens.train(store, **options)
    declared = {name for kind, name, _ in list_inputs(store, "train", **options) if kind == Kind.COLUMN}
    assert {"y", "site", "lat", "taken_at"} <= read_columns <= declared


def test_step_record_keeps_its_stored_format():
    text = (
        '{"study": "s", "writes": [["side", "derive-x", "zones"]], '
        '"states": [[["edits", "", "photos"], "none"]], "columns": ["x"]}'
    )
    record = StepRecord.from_json(text)
    assert record.states == {Dependency(Kind.PHOTO_FILES, "", "photos"): "none"}
    assert record.to_json() == text
