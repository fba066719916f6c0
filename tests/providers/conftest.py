from pathlib import Path

import pyarrow as pa
import pytest

import placelens
from placelens.ingestion.sources import Ingestion
from placelens.utils import http
from tests.providers.mock_services import MockProviderServer

METRE = 1 / 111_000  # in degrees, near the equator


@pytest.fixture(scope="module")
def _shared_server():
    with MockProviderServer() as server:
        yield server


@pytest.fixture(autouse=True)
def mock_server(_shared_server, monkeypatch):
    """Points every provider at the loopback server, and shortens the retry backoff."""
    _shared_server.reset_state()
    for name, value in _shared_server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(http, "INITIAL_BACKOFF_SECONDS", 0.0005)
    return _shared_server


def add_points(store, **columns):
    ids = [f"p{number}" for number in range(len(next(iter(columns.values()))))]
    Ingestion(store, "points").add_table(pa.table({"id": ids} | columns), "points")


def read_photo_rows(store):
    """Returns the rows of the table `photos`, by id."""
    return {row["id"]: row for row in placelens.scan(store).to_pylist()}


def list_collected_files(store):
    return sorted(Path(store.uri).glob("collected/*/*/*"))
