"""`forget` runs to its end between a writer's reads and one of its writes."""

import itertools
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import placelens
from placelens.store import erase
from placelens.store.table import Table
from tests.faults.fault_fixture import (
    ALL_WRITE_OPERATIONS,
    WRITE_OPERATIONS,
    copy_store,
    read_visible_state,
)
from tests.retrieval.test_forget import find_files_containing

# Each writer reads these rows: both are embedded and paired, and `label` labels the first.
FORGOTTEN_IDS = ["p0001", "p0014"]
WHERE = "number IN (1, 14)"


def run_with_overlapping_forget(name, store, fixture_directory, write_index, monkeypatch):
    """Runs `forget` before the operation's commit number `write_index`. Returns whether there was one."""
    commit_counter = itertools.count()
    results = []
    retry_write = Table.retry_write

    def forget_then_write(table, write):
        if next(commit_counter) == write_index:
            results.append(placelens.forget(placelens.open(store.uri), where=WHERE))
        return retry_write(table, write)

    with monkeypatch.context() as patch, suppress(placelens.PlacelensError):  # a conflict may fail the writer
        patch.setattr(Table, "retry_write", forget_then_write)
        ALL_WRITE_OPERATIONS[name](store, fixture_directory)
    return bool(results)


def assert_forget_is_final(name, fixture_directory, directory, write_indices, monkeypatch):
    monkeypatch.setattr(erase, "_WRITER_SECONDS", 0)
    for write_index in write_indices:
        store = copy_store(fixture_directory, directory / str(write_index))
        initial_ids = {row["id"] for row in placelens.scan(store, columns=["id"]).to_pylist()}
        if not run_with_overlapping_forget(name, store, fixture_directory, write_index, monkeypatch):
            assert write_index > 0
            return
        assert find_files_containing(store, *map(str.encode, FORGOTTEN_IDS)) == []
        assert initial_ids - {row["id"] for row in read_visible_state(store)["photos"]} == set(FORGOTTEN_IDS)
        shutil.rmtree(store.uri)


@pytest.mark.parametrize("name", ["derive", "pair", "train", "label"])
def test_forget_before_the_first_commit_of_a_writer_is_final(name, fixture_directory, tmp_path, monkeypatch):
    assert_forget_is_final(name, fixture_directory, tmp_path, [0], monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(ALL_WRITE_OPERATIONS.keys() - {"forget"}))
def test_forget_before_any_commit_of_a_writer_is_final(name, fixture_directory, tmp_path, monkeypatch):
    assert_forget_is_final(name, fixture_directory, tmp_path, range(12), monkeypatch)


@pytest.mark.parametrize("name", ["derive", "pair", "train", "label"])
def test_second_forget_erases_what_a_killed_writer_wrote_back(name, fixture_directory, tmp_path):
    """The writer's files are those of a store in which nothing was forgotten, as it had read the rows."""
    store = copy_store(fixture_directory, tmp_path / "store")
    WRITE_OPERATIONS[name](store, fixture_directory)
    forgotten = copy_store(fixture_directory, tmp_path / "forgotten")
    placelens.forget(forgotten, where=WHERE)
    for path in Path(forgotten.uri).glob("*.lance"):
        if path.name.split(".")[0] in ("photos", "vectors", "forgotten"):
            shutil.rmtree(Path(store.uri, path.name), ignore_errors=True)
            shutil.copytree(path, Path(store.uri, path.name))
    store = placelens.open(store.uri)
    assert find_files_containing(store, b"p0001")

    assert placelens.forget(store, where=WHERE).forgotten == 0
    assert find_files_containing(store, *map(str.encode, FORGOTTEN_IDS)) == []
