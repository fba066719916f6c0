"""Embeds the photos and texts of a request without storing them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from placelens.api.browse import get_store_overview
from placelens.pipeline import query_embedding
from placelens.retrieval.kernels import normalize_rows
from placelens.retrieval.read_cache import cache_by_catalog_version, run_with_search_context
from placelens.store import Store, VectorSet
from placelens.utils.errors import PlacelensError


def embed_inputs(
    store: Store, inputs: Sequence[bytes | str], *, encoder: str | None = None, table: str = "photos"
) -> tuple[str, NDArray[np.float32]]:
    """Returns the vector set's name and a unit vector for each input: a photo's bytes, or a text."""
    vector_set: VectorSet = cache_by_catalog_version(
        store, ("vectors", table, encoder), lambda: store.get_vector_set(table, encoder)
    )
    is_text = np.array([isinstance(value, str) for value in inputs])
    vectors = np.empty((len(inputs), vector_set.dimensions), np.float32)
    if texts := [value for value in inputs if isinstance(value, str)]:
        vectors[is_text] = query_embedding.embed_texts(vector_set, texts)
    if photos := [value for value in inputs if isinstance(value, bytes)]:
        if vector_set.text_column:
            raise PlacelensError(
                f"Vector set {vector_set.name!r} embeds text. Set `model` to a vector set of photos."
            )
        vectors[~is_text] = query_embedding.embed_photos(vector_set, photos)
    return vector_set.name, normalize_rows(vectors)


def warm_search_cache(store: Store) -> None:
    """Preloads the index and the encoders of the first vector set of `photos`."""
    photos = next((table for table in get_store_overview(store).tables if table.name == "photos"), None)
    if not (photos and photos.vector_sets):
        return
    overview = photos.vector_sets[0]
    run_with_search_context(store, "photos", overview.name, lambda context: context.searcher.full_selection)
    vector_set = store.get_vector_set("photos", overview.name)
    if overview.takes_photos:
        query_embedding.get_batcher(vector_set, "photo").get_encoder(is_high_load=False)
    if overview.takes_text:
        query_embedding.get_batcher(vector_set, "text").get_encoder(is_high_load=False)
