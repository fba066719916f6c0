import pytest

from tests.api.sample_store import build_sample_store, copy_store, run_server


@pytest.fixture(scope="session")
def sample_store(tmp_path_factory, tiny_encoder):
    """A store that all tests share. Use `copy_store` before writing to it."""
    return build_sample_store(tmp_path_factory.mktemp("sample_store"), tiny_encoder)


@pytest.fixture(scope="module")
def api(sample_store, tmp_path_factory):
    """A client of a server that runs on the module's own copy of `sample_store`."""
    with run_server(copy_store(sample_store, tmp_path_factory.mktemp("served"))) as client:
        yield client
