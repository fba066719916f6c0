"""What happens to a job while other things go on: listing, `forget`, edits and replays."""

import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import placelens
from placelens.pipeline import committer, pending, row_queue, runner
from placelens.pipeline.committer import Committer
from placelens.pipeline.executors import UnfinishedTasks
from placelens.pipeline.worker import Task
from placelens.store import erase
from tests.photos import (
    get_embed_counts,
    make_exif,
    read_rows_by_name,
    read_vectors_by_id,
    write_photo,
    write_photos,
)
from tests.servers import wait_until


def run_before_first_commit(monkeypatch, action):
    """`action` runs when the workers have written their fragments, and none is committed."""
    write_results = Committer._write_results

    def run_action_and_write(self, results):
        monkeypatch.setattr(Committer, "_write_results", write_results)
        action()
        write_results(self, results)

    monkeypatch.setattr(committer, "COMMIT_SECONDS", 1000)
    monkeypatch.setattr(Committer, "_write_results", run_action_and_write)


def test_vectors_are_committed_before_the_search_ends(store, tmp_path, tiny_encoder, monkeypatch):
    search = pending.PendingPhotoSearch.__iter__
    stored_counts = []

    def search_slowly(self):
        for row_ids in search(self):
            yield row_ids[:10]
            wait_until(lambda: any(vectors.rows.count_rows() for vectors in store.list_vector_sets("photos")))
            stored_counts.append(len(read_vectors_by_id(store)))
            yield row_ids[10:]

    monkeypatch.setattr(committer, "COMMIT_SECONDS", 0.1)
    monkeypatch.setattr(pending.PendingPhotoSearch, "__iter__", search_slowly)
    assert get_embed_counts(
        placelens.embed(store, write_photos(tmp_path / "in", 30), encoder=tiny_encoder)
    ) == (
        30,
        0,
        0,
    )
    assert stored_counts == [10]


def test_error_of_the_search_is_raised_and_stops_every_thread(store, tmp_path, tiny_encoder, monkeypatch):
    search = pending.PendingPhotoSearch.__iter__

    def search_and_fail(self):
        yield from search(self)
        wait_until(lambda: any(vectors.rows.count_rows() for vectors in store.list_vector_sets("photos")))
        raise placelens.PlacelensError("Row 31 is malformed.")

    earlier_threads = set(threading.enumerate())
    monkeypatch.setattr(committer, "COMMIT_SECONDS", 0.1)
    monkeypatch.setattr(pending.PendingPhotoSearch, "__iter__", search_and_fail)
    with pytest.raises(placelens.PlacelensError, match="Row 31"):
        placelens.embed(store, write_photos(tmp_path / "in", 30), encoder=tiny_encoder)
    wait_until(
        lambda: not any(t.name.startswith("placelens") for t in set(threading.enumerate()) - earlier_threads)
    )
    assert len(read_vectors_by_id(store)) == 30


def test_forget_wins_over_an_uncommitted_fragment(store, tmp_path, tiny_encoder, monkeypatch):
    write_photos(tmp_path, 20)
    ids = [f"photo-{index:04}-id" for index in range(20)]
    (tmp_path / "photos.csv").write_text("\n".join(["id,file", *(f"{id},{id[6:10]}.jpg" for id in ids)]))
    monkeypatch.setattr(erase, "_WRITER_SECONDS", 0)
    run_before_first_commit(monkeypatch, lambda: placelens.forget(store, where=f"id = '{ids[3]}'"))
    assert get_embed_counts(placelens.embed(store, tmp_path / "photos.csv", encoder=tiny_encoder)) == (
        19,
        1,
        0,
    )
    assert sorted(read_vectors_by_id(store)) == ids[:3] + ids[4:]
    contents = [path.read_bytes() for path in Path(store.uri).rglob("*") if path.is_file()]
    assert any(ids[4].encode() in content for content in contents)
    assert not any(ids[3].encode() in content for content in contents)


def test_overlapping_job_leaves_each_id_once(store, tmp_path, tiny_encoder, monkeypatch):
    directory = write_photos(tmp_path / "in", 20)
    run_before_first_commit(monkeypatch, lambda: placelens.embed(store, directory, encoder=tiny_encoder))
    assert get_embed_counts(placelens.embed(store, directory, encoder=tiny_encoder)) == (20, 0, 0)
    assert len(read_vectors_by_id(store)) == store.table("photos").count_rows() == 20


def test_photo_edited_during_the_job_gets_its_new_position_and_vector(
    store, tmp_path, tiny_encoder, monkeypatch
):
    for name in ("a.jpg", "b.jpg"):
        write_photo(tmp_path / "in" / name, 0, exif=make_exif())

    def remove_geotag():
        write_photo(tmp_path / "in/a.jpg", 1)
        placelens.add(store, tmp_path / "in/a.jpg")

    run_before_first_commit(monkeypatch, remove_geotag)
    placelens.embed(store, tmp_path / "in", encoder=tiny_encoder)
    assert {name: row["lat"] for name, row in read_rows_by_name(store).items()} == {
        "a.jpg": None,
        "b.jpg": -1.5,
    }
    assert get_embed_counts(placelens.embed(store)) == (1, 1, 0)


def test_source_limits_which_files_are_checked(store, tmp_path, tiny_encoder):
    placelens.embed(store, write_photos(tmp_path / "old", 3), encoder=tiny_encoder)
    write_photo(tmp_path / "old/0000.jpg", 99)
    assert get_embed_counts(placelens.embed(store, write_photos(tmp_path / "new", 2))) == (2, 0, 0)
    assert get_embed_counts(placelens.embed(store)) == (1, 4, 0)


def test_older_pending_photo_that_was_edited_gets_its_new_position(store, tmp_path, tiny_encoder):
    placelens.add(store, write_photo(tmp_path / "old/a.jpg", 0, exif=make_exif()))
    write_photo(tmp_path / "old/a.jpg", 1, exif=make_exif(lat_ref="N"))
    assert get_embed_counts(
        placelens.embed(store, write_photos(tmp_path / "new", 1), encoder=tiny_encoder)
    ) == (
        2,
        0,
        0,
    )
    assert read_rows_by_name(store)["a.jpg"]["lat"] == 1.5
    assert get_embed_counts(placelens.embed(store)) == (0, 2, 0)


def test_output_table_exists_before_workers_start(store, tmp_path, tiny_encoder, monkeypatch):
    create_executor = runner.InProcessExecutor
    versions = []

    def record_versions(job, *arguments):
        versions.extend(table.version for table in job.tables)
        return create_executor(job, *arguments)

    monkeypatch.setattr(runner, "InProcessExecutor", record_versions)
    placelens.embed(store, write_photos(tmp_path / "in", 1), encoder=tiny_encoder)
    assert versions == [1]


def test_replayed_task_completes_once():
    unfinished = UnfinishedTasks()
    future = unfinished.add_task(Task(0, pa.table({})))
    unfinished.complete_task(0, "first result")
    unfinished.complete_task(0, "replayed result")
    assert (future.result(), unfinished.list_tasks()) == ("first result", [])


def test_throttled_search_continues_when_rows_are_taken_or_the_throttle_is_lifted(monkeypatch):
    monkeypatch.setattr(row_queue, "_LARGE_JOB_ROWS", 4)
    rows = row_queue.RowQueue(np.arange(20).reshape(10, 2), read_rows=None)
    rows.set_throttled(True)
    with rows:
        rows.wait_for_rows(5, timeout=0.3)
        assert rows.take_row_ids(100).tolist() == [0, 1, 2, 3]
        rows.wait_for_rows(4)
        rows.set_throttled(False)
        rows.wait_for_rows(float("inf"))
        assert rows.take_row_ids(100).tolist() == list(range(4, 20))
