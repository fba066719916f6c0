import pytest

from placelens.retrieval import index_builder, searcher
from tests.retrieval.reference_model import ReferenceModel


@pytest.fixture(autouse=True, scope="module")
def low_index_thresholds():
    """Lowers the size thresholds, so that a few thousand rows use the index."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index_builder, "MIN_ROWS_FOR_INDEX", 1000)
        patch.setattr(searcher, "MAX_ROWS_FOR_EXACT_SUBSET", 50)
        yield


@pytest.fixture
def model(store):
    return ReferenceModel(store)
