import shutil
from importlib import import_module
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lance.file import LanceFileReader

import placelens
from placelens import PlacelensError
from placelens.ingestion.downloaded_files import CollectedFiles, lock_collected_files
from placelens.store import erase, schemas
from placelens.store.run_redaction import redact_value
from placelens.store.runs import open_run
from tests.photos import run_cli, write_photos
from tests.retrieval.reference_model import make_clustered_vectors
from tests.training.synthetic_stores import FAST_HYPERPARAMETERS, put_embedded_rows

SECRET = "Qz7vKx9wJ"


def find_files_containing(store, *byte_strings):
    """The files that hold any of these bytes, as stored or once decompressed."""
    matching_paths = []
    for path in filter(Path.is_file, Path(store.uri).rglob("*")):
        data = path.read_bytes()
        if path.suffix in (".lance", ".parquet"):
            rows = (
                pq.read_table(path)
                if path.suffix == ".parquet"
                else LanceFileReader(str(path)).read_all().to_table()
            )
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as stream:
                stream.write(rows)
            data += sink.getvalue().to_pybytes()
        if any(byte_string in data for byte_string in byte_strings):
            matching_paths.append(path.relative_to(store.uri))
    return matching_paths


@pytest.fixture
def secret_bytes(model):
    """Writes one row to every part of a store, and returns the byte strings that identify it."""
    store = model.store
    id = f"id-{SECRET}"
    model.add_rows(1500, kind=["a", "b"] * 750)
    vectors = make_clustered_vectors(2, seed=42)
    model.put_rows(
        [id], vectors[:1], number=[-1], kind=["a"], uri=[f"/{SECRET}.jpg"], caption=[f"old {SECRET}"]
    )
    placelens.index(store)
    model.put_rows([id], vectors[1:], caption=[f"new {SECRET}"])
    placelens.index(store)
    placelens.derive(store, "photos", "longest", "max(caption) OVER ()")  # on every other row too
    placelens.duplicates(store)
    failure = {"key": [f"photos/w/{id}"], "table": ["photos"], "encoder": ["w"], "id": [id]}
    store.failures.upsert_rows(pa.table(failure))
    pairs = pa.table(
        {"id": ["p1", "p2", "p3"], "before_id": [id, "row-1", "row-2"], "after_id": ["row-0", id, "row-3"]}
    )
    store.table("pairs", create=schemas.BASE_SCHEMA).upsert_rows(pairs)
    return [SECRET.encode(), vectors[0].tobytes(), vectors[1].tobytes()]


def test_forget_removes_row_from_every_file(model, secret_bytes):
    store = model.store
    placelens.train(store, label="kind", name="run", where="number < 200")
    directories = {path.parts[0].split(".")[0] for path in find_files_containing(store, *secret_bytes)}
    assert directories == {"photos", "vectors", "columns", "failures", "pairs", "indexes", "runs"}
    confirmations = []
    report = placelens.forget(
        store, where=f"caption LIKE '%{SECRET}'", confirm=lambda rows: not confirmations.append(rows)
    )
    assert confirmations == [{"photos": 1, "pairs": 2}]
    assert (report.forgotten, report.related, report.runs) == (1, 2, ["run"])
    assert find_files_containing(store, *secret_bytes) == []
    assert placelens.scan(store, "pairs")["id"].to_pylist() == ["p3"]
    assert placelens.index(store).added == 0  # it was built again
    query = model.rows.pop(f"id-{SECRET}")["vector"]
    assert model.measure_recall(placelens.search(store, vector=query), query) >= 0.9


@pytest.mark.parametrize(
    "step",
    [
        "operations.forget._delete_rows",
        "query.erasure.purge_deleted_rows",
        "query.erasure._recompute_columns",
    ],
)
def test_forget_resumes_after_interrupt(model, secret_bytes, monkeypatch, step):
    module_name, _, step = step.rpartition(".")
    module = import_module(f"placelens.{module_name}")
    original_step = getattr(module, step)

    def run_then_interrupt(*arguments):
        original_step(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(module, step, run_then_interrupt)
        placelens.forget(model.store, where="number = -1")
    assert find_files_containing(model.store, *secret_bytes)
    placelens.forget(model.store, where="false")
    assert find_files_containing(model.store, *secret_bytes) == []
    assert model.table.count_rows() == 1500 and model.store.catalog.get_entry("indexes/photos/v")


def test_forget_deletes_only_matching_uncommitted_files(model, monkeypatch):
    monkeypatch.setattr(erase, "_WRITER_SECONDS", 0)
    model.add_rows(5)
    model.put_rows([SECRET], number=[-1])
    for id in (SECRET, "innocent"):
        lance.fragment.write_fragments(
            pa.table({"id": pa.array([id])}).cast(pa.schema([model.table.schema.field("id")])),
            model.table.uri,
        )
    Path(model.table.uri, "data/.tmp1").write_text(f"half of {SECRET}")
    placelens.forget(model.store, where="number = -1")
    assert find_files_containing(model.store, SECRET.encode()) == []
    assert len(find_files_containing(model.store, b"innocent")) == 1


def test_forget_raises_on_tagged_version(model):
    model.add_rows(5)
    model.table.open_dataset().tags.create("submitted", model.table.version)
    with pytest.raises(PlacelensError, match="submitted"):
        placelens.forget(model.store, where="true")
    assert model.table.count_rows() == 5


def test_cli_forget_prompts_and_blocks_reingestion(store, tiny_encoder, tmp_path):
    directory = write_photos(tmp_path / "photos", 4)
    placelens.embed(store, directory, encoder=tiny_encoder)
    photos = {path: path.read_bytes() for path in directory.iterdir()}
    command = ["forget", "--store", store.uri, "--where", "uri LIKE '%0002.jpg'"]
    for answer in ("", "n\n"):
        assert "Nothing was forgotten" in run_cli(*command, input=answer).stderr
    assert store.table("photos").count_rows() == 4
    assert run_cli(*command, input="y\n").stdout.strip() == "Rows forgotten: 1."
    assert placelens.embed(store, directory).embedded == 0
    assert store.table("photos").count_rows() == 3 and find_files_containing(store, b"0002.jpg") == []
    assert photos == {path: path.read_bytes() for path in directory.iterdir()}


OWNER = f"O'Neil {SECRET}"
OWNER_SQL = "'" + OWNER.replace("'", "''") + "'"
RUNS_THAT_NAME_OWNERS = {
    "fold": {"label": "kind", "split": "leave-out:owner"},
    "level": {"label": "kind", "covariates": ["owner"], "split": "holdout"},
    "class": {"label": "owner", "split": "holdout"},
    "predicate": {"label": "kind", "split": f"test:owner IN ({OWNER_SQL}, 'b')"},
}


@pytest.fixture
def owned_rows(store):
    vectors = np.random.default_rng(0).normal(size=(120, 4))
    put_embedded_rows(store, vectors, owner=[OWNER, "b", "c", "d"] * 30, kind=["x", "y", "y"] * 40)


@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize("options", RUNS_THAT_NAME_OWNERS.values(), ids=RUNS_THAT_NAME_OWNERS)
def test_forget_removes_an_owners_name_from_runs(store, owned_rows, options, overlaps):
    results = []

    def forget_owner(*_):
        if not results:
            results.append(placelens.forget(placelens.open(store.uri), where=f"owner = {OWNER_SQL}"))

    hook = {"progress": forget_owner} if overlaps else {}
    report = placelens.train(store, name="run", baselines=False, **options | hook | FAST_HYPERPARAMETERS)
    forget_owner()
    assert find_files_containing(store, SECRET.encode()) == []
    record = open_run(store, "run").read_record()
    assert (record["forgotten_rows"], record["metrics"]) == (30, report.metrics)
    placelens.predict(store, "run")
    assert placelens.scan(store, columns="run_prediction")[0].is_valid().to_pylist() == [True] * 90


def test_forget_keeps_what_a_run_predicts_for_new_rows(store, owned_rows, tmp_path):
    placelens.train(store, name="run", **RUNS_THAT_NAME_OWNERS["level"])
    reference = placelens.open(shutil.copytree(store.uri, tmp_path / "reference"))
    placelens.forget(store, where="true")
    record = open_run(store, "run").read_record()
    assert record["classes"] == ["x", "y"] and redact_value(OWNER) in record["covariates"][0]["levels"]

    def predict_new_rows(store):
        put_embedded_rows(store, np.ones((5, 4)), prefix="new", owner=[OWNER, "b", "c", "d", "unseen"])
        placelens.predict(store, "run")
        return placelens.scan(store, columns="run_score_x", where="id LIKE 'new%'")[0].to_pylist()

    expected_scores = predict_new_rows(reference)
    assert len(set(expected_scores)) > 1
    assert predict_new_rows(store) == pytest.approx(expected_scores, abs=1e-6)


def test_forget_deletes_downloads_that_a_killed_collect_left_without_rows(model):
    model.add_rows(5)
    model.put_rows(["flickr-1"], number=[99])
    files = CollectedFiles(model.store, "photos")
    files.mark_running("flickr-job")
    files.write_photo("flickr-1", b"listed")
    files.write_photo("flickr-2", SECRET.encode())
    with lock_collected_files(model.store, "photos"):  # the job is still running, and will add the row
        placelens.forget(model.store, where="number = 0")
    assert files.has_photo("flickr-2")
    placelens.forget(model.store, where="number = 1")
    assert files.has_photo("flickr-1") and not files.has_photo("flickr-2")
