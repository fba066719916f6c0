import pytest

from tests.faults.fault_fixture import build_fault_fixture


@pytest.fixture(scope="session")
def fixture_directory(tmp_path_factory, tiny_encoder):
    return build_fault_fixture(tmp_path_factory.mktemp("fixture_directory"), tiny_encoder)
