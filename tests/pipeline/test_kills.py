"""Nothing is lost, whenever a process dies."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

import placelens
from tests.photos import encode_image, get_embed_counts, make_picture, read_vectors_by_id, write_photos
from tests.servers import run_background_process, wait_until

# The command line, with commits ten times a second so that a short job has many.
FREQUENT_COMMITS_SCRIPT = (
    "import placelens.cli, placelens.pipeline.committer as committer\n"
    "committer.COMMIT_SECONDS = 0.1\n"
    "placelens.cli.main()"
)


def build_embed_command(store, source, encoder, *options):
    return [
        sys.executable,
        "-c",
        FREQUENT_COMMITS_SCRIPT,
        "embed",
        source,
        "--encoder",
        encoder,
        "--store",
        store.uri,
        *options,
    ]


def count_vectors(store):
    return sum(vectors.rows.count_rows() for vectors in store.list_vector_sets("photos"))


def assert_same_vectors(store, other):
    actual, expected = read_vectors_by_id(store), read_vectors_by_id(other)
    assert set(actual) == set(expected)
    np.testing.assert_allclose([actual[id] for id in expected], list(expected.values()), atol=1e-3)
    assert store.table("photos").count_rows() == len(expected)


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory, tiny_encoder):
    directory = write_photos(tmp_path_factory.mktemp("photos"), 1500)
    store = placelens.open(tmp_path_factory.mktemp("store"))
    placelens.embed(store, directory, encoder=tiny_encoder)
    return directory, store


@pytest.fixture
def blocked_manifest(photo_server, tmp_path):
    """A manifest of 900 web photos, the last third of which hang until they are released."""
    photo_server.files |= {f"/{seed}.jpg": encode_image(make_picture(seed)) for seed in range(900)}
    photo_server.blocked_paths |= set(list(photo_server.files)[600:])
    (tmp_path / "urls.csv").write_text(
        "\n".join(["id,url", *(f"{path},{photo_server.url}{path}" for path in photo_server.files)])
    )
    return tmp_path / "urls.csv"


def test_kills_at_random_moments(store, reference_run, tiny_encoder):
    directory, reference = reference_run
    random, committed = np.random.default_rng(0), 0
    for attempt in range(6):
        with run_background_process(
            build_embed_command(store, directory, tiny_encoder), stdout=subprocess.DEVNULL
        ) as process:
            # The first kills land while the store is being created, and the rest among the commits.
            wait_until(
                lambda attempt=attempt, committed=committed: (
                    process.poll() is not None
                    or (os.path.exists(store.uri) if attempt < 2 else count_vectors(store) > committed)
                )
            )
            time.sleep(random.uniform(0, 0.15))
        assert count_vectors(store) >= committed
        committed = count_vectors(store)
    assert committed > 0
    assert get_embed_counts(placelens.embed(store, directory, encoder=tiny_encoder)) == (
        1500 - committed,
        committed,
        0,
    )
    assert_same_vectors(store, reference)


def test_a_killed_job_repeats_only_uncommitted_work(store, blocked_manifest, photo_server, tiny_encoder):
    with run_background_process(build_embed_command(store, blocked_manifest, tiny_encoder)):
        wait_until(lambda: count_vectors(store))  # commits come by the clock, though the job is stuck
    done = set(read_vectors_by_id(store))
    photo_server.unblock_event.set()
    assert get_embed_counts(placelens.embed(store, blocked_manifest, encoder=tiny_encoder)) == (
        900 - len(done),
        len(done),
        0,
    )
    assert {photo_server.get_counts[path] for path in done} == {1}


def test_two_commands_at_once(store, reference_run, tiny_encoder):
    directory, reference = reference_run
    with (
        run_background_process(build_embed_command(store, directory, tiny_encoder)) as one,
        run_background_process(build_embed_command(store, directory, tiny_encoder)) as two,
    ):
        assert (one.wait(300), two.wait(300)) == (0, 0)
    assert_same_vectors(store, reference)


# A killed driver without Ray is tested above, and each start of Ray takes about 20 s.
@pytest.mark.parametrize("kills_driver", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_killed_ray_worker_is_replaced_and_a_killed_driver_resumed(
    store, blocked_manifest, photo_server, tiny_encoder, kills_driver
):
    def find_actor_processes(driver):
        processes = []
        for child in psutil.Process(driver.pid).children(recursive=True):
            with suppress(psutil.Error):
                processes += [child] if "MapWorker" in " ".join(child.cmdline()) else []
        return processes

    command = build_embed_command(store, blocked_manifest, tiny_encoder, "--ray")
    if kills_driver:
        with run_background_process(command) as driver:
            wait_until(lambda: count_vectors(store))
            driver.kill()
    with run_background_process(command) as driver:
        request_count = sum(photo_server.get_counts.values())
        wait_until(lambda: sum(photo_server.get_counts.values()) > request_count)
        committed = wait_until(lambda: count_vectors(store))
        for actor in wait_until(lambda: find_actor_processes(driver)):
            actor.kill()
        photo_server.unblock_event.set()
        assert driver.wait(300) == 0
    assert 0 < committed <= 600
    assert set(read_vectors_by_id(store)) == set(photo_server.files)
