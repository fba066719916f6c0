"""A full disk and a read-only one, each a real mount in a namespace of the test's own."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import placelens
from placelens.utils.errors import translate_disk_errors
from tests.faults.fault_fixture import WRITE_OPERATIONS, copy_store, read_visible_state
from tests.ray_cluster import REPOSITORY


def run_mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


def fill_disk(disk, free_bytes):
    with suppress(OSError), open(disk / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 16))
    os.truncate(disk / "filler", max(0, (disk / "filler").stat().st_size - free_bytes))


def check_full_disk(fixture_directory, disk):
    """Leaves more free space each time, so that different writes of an operation fail."""
    for name, write in WRITE_OPERATIONS.items():
        write(reference := copy_store(fixture_directory, disk / f"{name}-undisturbed"), fixture_directory)
        store, error_count = copy_store(fixture_directory, disk / name), 0
        for free_bytes in (0, 8_192, 32_768):
            fill_disk(disk, free_bytes)
            try:
                with translate_disk_errors():
                    write(store, fixture_directory)
            except placelens.PlacelensError as error:
                assert "No space left" in str(error) and len(str(error).splitlines()) <= 2, (name, error)
                error_count += 1
            (disk / "filler").unlink()
            read_visible_state(store)
        write(store, fixture_directory)
        assert error_count and read_visible_state(store) == read_visible_state(reference), name


def check_read_only_disk(fixture_directory, disk):
    store = copy_store(fixture_directory, disk / "store")
    before = read_visible_state(store)
    run_mount("-o", "remount,ro", disk)
    for write in WRITE_OPERATIONS.values():
        with pytest.raises(placelens.PlacelensError, match="Read-only file system"), translate_disk_errors():
            write(store, fixture_directory)
    assert read_visible_state(placelens.open(store.uri)) == before
    assert placelens.embed(store).skipped == len(before["embedded"])


@pytest.mark.parametrize(
    "fault", [pytest.param("check_full_disk", marks=pytest.mark.slow), "check_read_only_disk"]
)
def test_disk_fault_raises_a_clear_error_and_loses_nothing(fault, fixture_directory, tmp_path):
    if subprocess.run(["sh", "-c", "unshare -m true"]).returncode:
        pytest.skip("needs the right to make a mount namespace")
    command = [
        "unshare",
        "-m",
        sys.executable,
        "-m",
        "tests.faults.test_disks",
        fault,
        fixture_directory,
        tmp_path,
    ]
    process = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


if __name__ == "__main__":
    run_mount("-t", "tmpfs", "-o", "size=64m", "none", sys.argv[3])
    globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
