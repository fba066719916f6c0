"""Processes that die: a loader on one photo, a loader at any time, and the model's process."""

import os
import signal
from contextlib import closing, suppress

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placelens
from placelens import PlacelensError
from placelens.pipeline import runner
from placelens.pipeline.executors import SubprocessExecutor
from placelens.pipeline.loader import PhotoLoader
from placelens.pipeline.loader_process import LoadRequest
from tests.photos import (
    encode_image,
    get_embed_counts,
    make_picture,
    read_vectors_by_id,
    run_cli_json,
    write_photos,
)
from tests.pipeline.faulty_code import CRASHING_DECODER, CRASHING_FRAGMENT_WRITER, make_constant_pixels


def install_site_hook(source, tmp_path, monkeypatch):
    """Every Python process that starts from now on runs `source` first."""
    (directory := tmp_path / "hook").mkdir()
    (directory / "sitecustomize.py").write_text(source)
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setenv("PYTHONPATH", str(directory))


def load_values(loader, contents, directory, batch_size):
    """Returns each file's error, or the first value and length of its pixels."""
    for index, content in enumerate(contents):
        (directory / str(index)).write_bytes(content)
    photos = [(index, str(directory / str(index)), None, None, False) for index in range(len(contents))]
    results = []
    for loaded, batch in loader.load_batches(LoadRequest(photos, make_constant_pixels, batch_size, False)):
        results += loaded.errors.items()
        for (index, _, _), pixels in zip(loaded.decoded, batch.pixels, strict=True):
            results.append((index, (int(pixels[0, 0, 0]), len(pixels))))
    assert sorted(index for index, _ in results) == list(range(len(contents)))
    return [value for _, value in sorted(results)]


@settings(max_examples=5)
@given(st.integers(1, 40), st.sets(st.integers(0, 39), max_size=2), st.integers(1, 16))
def test_loader_isolates_exactly_the_photos_that_crash_it(tmp_path_factory, count, crashing, batch_size):
    contents = [b"crash" if index in crashing else b"%d 2" % index for index in range(count)]
    with closing(PhotoLoader()) as loader:
        values = load_values(loader, contents, tmp_path_factory.mktemp("files"), batch_size)
    reason = "crashes the decoder (SIGSEGV)"
    assert values == [reason if index in crashing else (index, 2) for index in range(count)]


def test_loader_splits_a_batch_that_exceeds_its_buffer(tmp_path):
    contents = [b"1 40000000", b"2 40000000", b"3 5", b"4 70000000"]
    with closing(PhotoLoader()) as loader:
        *values, error = load_values(loader, contents, tmp_path, batch_size=16)
    assert values == [(1, 40_000_000), (2, 40_000_000), (3, 5)]
    assert error.startswith("too large")


def test_loader_that_is_killed_once_blames_no_photo(tmp_path):
    earlier_children = set(psutil.Process().children())
    with closing(PhotoLoader()) as loader:
        assert load_values(loader, [b"1 1"], tmp_path, 4) == [(1, 1)]
        (child,) = set(psutil.Process().children()) - earlier_children
        child.send_signal(signal.SIGKILL)
        assert load_values(loader, [b"2 1", b"3 1"], tmp_path, 4) == [(2, 1), (3, 1)]
    assert set(psutil.Process().children()) <= earlier_children


def test_loader_works_without_memfd(tmp_path, monkeypatch):
    with suppress(AttributeError):
        monkeypatch.delattr(os, "memfd_create")
    with closing(PhotoLoader()) as loader:
        assert load_values(loader, [b"7 3"], tmp_path, 4) == [(7, 3)]


@pytest.mark.parametrize("driver", ["--no-ray", pytest.param("--ray", marks=pytest.mark.slow)])
def test_photo_that_crashes_the_decoder_is_a_failure(store, tmp_path, tiny_encoder, monkeypatch, driver):
    directory = write_photos(tmp_path / "in", 70)
    (directory / "0033.jpg").write_bytes(encode_image(make_picture(0), comment=b"crash"))
    install_site_hook(CRASHING_DECODER, tmp_path, monkeypatch)
    result = run_cli_json("embed", directory, "--encoder", tiny_encoder, "--store", store.uri, driver)
    assert (result["embedded"], result["failed"]) == (69, 1)
    assert result["first_failure"] == f"{directory / '0033.jpg'}: crashes the decoder (SIGSEGV)"
    assert get_embed_counts(placelens.embed(store)) == (0, 69, 1)


@pytest.mark.parametrize("crash_count", [0, 2, 99])
def test_model_process_is_restarted(store, tmp_path, tiny_encoder, monkeypatch, crash_count):
    directory = write_photos(tmp_path / "in", 300)
    placelens.embed(store, directory, encoder=tiny_encoder, name="expected")
    (tmp_path / "crashes").write_bytes(bytes(crash_count))
    monkeypatch.setenv("CRASH_COUNTER", str(tmp_path / "crashes"))
    install_site_hook(CRASHING_FRAGMENT_WRITER, tmp_path, monkeypatch)
    monkeypatch.setattr(runner, "InProcessExecutor", SubprocessExecutor)
    if crash_count == 99:
        with pytest.raises(PlacelensError, match="keeps ending with SIGABRT"):
            placelens.embed(store, encoder=tiny_encoder)
        return
    assert get_embed_counts(placelens.embed(store, encoder=tiny_encoder)) == (300, 0, 0)
    assert not (tmp_path / "crashes").read_bytes()
    actual, expected = read_vectors_by_id(store, "tiny"), read_vectors_by_id(store, "expected")
    np.testing.assert_allclose([actual[id] for id in expected], list(expected.values()), atol=1e-3)
