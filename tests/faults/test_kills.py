"""Every operation that writes is killed at seeded random points between its first and last write."""

import multiprocessing
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from watchdog import events
from watchdog.observers import Observer

from tests.faults.fault_fixture import (
    ALL_WRITE_OPERATIONS,
    SLOW_WRITE_OPERATIONS,
    WRITE_OPERATIONS,
    copy_store,
    read_visible_state,
)
from tests.faults.kill_worker import run_operation

FILE_CHANGES = [events.FileCreatedEvent, events.FileMovedEvent, events.FileDeletedEvent]
SENTINEL_FILE = "sentinel"
ATOMIC_OPERATIONS = ("add", "replace", "import")
# With these, the slow test kills 1,000 times or more.
KILL_COUNTS = dict.fromkeys(WRITE_OPERATIONS, 66) | dict.fromkeys(SLOW_WRITE_OPERATIONS, 9) | {"embed": 22}


class KillTrigger(events.FileSystemEventHandler):
    """Counts the file changes in a store, and kills `process` at change number `kill_at`."""

    def __init__(self, process, kill_at):
        self.process = process
        self.kill_at = kill_at
        self.change_count = 0
        self.is_drained = threading.Event()

    def on_any_event(self, event):
        if Path(event.src_path).name == SENTINEL_FILE:
            self.is_drained.set()
            return
        self.change_count += 1
        if self.change_count == self.kill_at:
            self.process.kill()


def run_in_process(name, fixture_directory, store, kill_at=None):
    """Returns the operation's exit code, and the number of file changes that it made."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([run_operation.__module__])
    process = context.Process(target=run_operation, args=(name, fixture_directory, store.uri))
    trigger = KillTrigger(process, kill_at)
    observer = Observer()
    observer.schedule(trigger, store.uri, recursive=True, event_filter=FILE_CHANGES)
    observer.start()
    try:
        process.start()
        process.join()
        Path(store.uri, SENTINEL_FILE).touch()
        assert trigger.is_drained.wait(60)
    finally:
        observer.stop()
    return process.exitcode, trigger.change_count


def assert_no_row_is_lost_or_altered(initial_state, killed_state, expected_state):
    """Each value is its old or its new one, and a row that the operation keeps was never missing."""
    for table in ("photos", "tracts"):
        initial_rows, killed_rows, expected_rows = (
            {row["id"]: row for row in state[table]}
            for state in (initial_state, killed_state, expected_state)
        )
        assert initial_rows.keys() & expected_rows.keys() <= killed_rows.keys()
        for row_id, row in killed_rows.items():
            versions = [rows[row_id] for rows in (initial_rows, expected_rows) if row_id in rows]
            for column, value in row.items():
                original = column.removesuffix("_reviewed")  # shown until the label is recorded
                assert value in [version.get(column, version.get(original)) for version in versions], row_id
    assert set(initial_state["embedded"]) & set(expected_state["embedded"]) <= set(killed_state["embedded"])
    assert killed_state["runs/run"] in (initial_state["runs/run"], expected_state["runs/run"])


def assert_recovers_from_kills(name, fixture_directory, directory, kill_count):
    reference = copy_store(fixture_directory, directory / "reference")
    initial_state = read_visible_state(reference)
    exit_code, total_change_count = run_in_process(name, fixture_directory, reference)
    assert exit_code == 0
    expected_state = read_visible_state(reference)

    rng = np.random.default_rng(list(ALL_WRITE_OPERATIONS).index(name))
    landed_count = 0
    for attempt in range(20 * kill_count):
        store = copy_store(fixture_directory, directory / str(attempt))
        kill_at = int(rng.integers(1, total_change_count))
        exit_code, change_count = run_in_process(name, fixture_directory, store, kill_at)
        # The signal can arrive after the last change, and then the attempt does not count.
        if exit_code == -signal.SIGKILL and 0 < change_count < total_change_count:
            killed_state = read_visible_state(store)
            assert_no_row_is_lost_or_altered(initial_state, killed_state, expected_state)
            for table in ("photos", "tracts") if name in ATOMIC_OPERATIONS else ():
                assert killed_state[table] in (initial_state[table], expected_state[table])
            ALL_WRITE_OPERATIONS[name](store, fixture_directory)
            assert read_visible_state(store) == expected_state
            landed_count += 1
        else:
            assert exit_code in (0, -signal.SIGKILL)
        shutil.rmtree(store.uri)
        if landed_count == kill_count:
            return
    pytest.fail(f"Only {landed_count} of {kill_count} kills of {name} landed between two writes.")


@pytest.mark.parametrize("name", WRITE_OPERATIONS)
def test_operation_recovers_from_one_kill(name, fixture_directory, tmp_path):
    assert_recovers_from_kills(name, fixture_directory, tmp_path, kill_count=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL_WRITE_OPERATIONS)
def test_operation_recovers_from_many_kills(name, fixture_directory, tmp_path):
    assert sum(KILL_COUNTS.values()) >= 1_000
    assert_recovers_from_kills(name, fixture_directory, tmp_path, KILL_COUNTS[name])
