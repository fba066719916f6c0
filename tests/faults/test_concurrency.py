"""`embed`, `index`, `forget` and `serve` on one store at once, each in a process of its own."""

import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import pytest

import placelens
from tests.api.sample_store import run_server
from tests.faults.fault_fixture import PHOTO_COUNT, WRITE_OPERATIONS, copy_store, read_visible_state
from tests.ray_cluster import REPOSITORY
from tests.servers import run_background_process

# An operation may fail with a conflict error. Any other error ends the process.
WRITER_SCRIPT = """
import pathlib, sys, time, placelens
from placelens.pipeline import committer
from tests.faults.fault_fixture import WRITE_OPERATIONS
committer.COMMIT_SECONDS = 0.05
operation = WRITE_OPERATIONS[sys.argv[1]]
fixture_directory = pathlib.Path(sys.argv[2])
store = placelens.open(sys.argv[3])
getattr(placelens, sys.argv[1])
print("ready", flush=True)
time.sleep(float(input()))
for _ in range(4):
    try:
        operation(store, fixture_directory)
    except placelens.PlacelensError as error:
        print(error, file=sys.stderr)
"""


@pytest.mark.parametrize(
    "delay", [0.5, *(pytest.param(delay, marks=pytest.mark.slow) for delay in (0, 0.2, 0.8, 1.2))]
)
def test_concurrent_operations_lose_no_row_and_restore_no_forgotten_row(delay, fixture_directory, tmp_path):
    store, status_counts = copy_store(fixture_directory, tmp_path / "store"), Counter()
    placelens.add(store, fixture_directory / "all.csv")
    with run_server(store) as api, ExitStack() as stack:
        pipes = {"cwd": REPOSITORY, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        writers = {
            operation: stack.enter_context(
                run_background_process(
                    [sys.executable, "-c", WRITER_SCRIPT, operation, fixture_directory, store.uri], **pipes
                )
            )
            for operation in ("embed", "index", "forget")
        }
        assert [process.stdout.readline() for process in writers.values()] == ["ready\n"] * 3
        for operation, writer in writers.items():
            print(delay * (operation == "forget"), file=writer.stdin, flush=True)
        while any(process.poll() is None for process in writers.values()):
            status_counts[api.post("/v1/search", json={"id": "p0001", "columns": ["kind"]}).status_code] += 1
        assert [process.returncode for process in writers.values()] == [0] * 3
        assert status_counts[200] and set(status_counts) <= {200, 503}

        expected_ids = [f"p{number:04}" for number in range(PHOTO_COUNT) if number % 7]
        state = read_visible_state(store)
        assert [row["id"] for row in state["photos"]] == expected_ids
        WRITE_OPERATIONS["embed"](store, fixture_directory)
        assert read_visible_state(store)["embedded"] == expected_ids
        matches = api.post("/v1/search", json={"id": "p0001", "k": 1000}).json()["results"]
        assert sorted(row["id"] for row in matches) == expected_ids
