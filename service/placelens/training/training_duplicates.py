"""Finds the rows that duplicate one of a run's own rows under another id, or in another table."""

import numpy as np
import pyarrow as pa

from placelens.retrieval.kernels import normalize_rows
from placelens.retrieval.read_cache import (
    SearchContext,
    cache_by_catalog_version,
    get_table_columns,
    run_with_search_context,
)
from placelens.store import Store
from placelens.store.pair_tables import PAIR_ID_COLUMNS
from placelens.training.run_cache import CachedRun, get_cached_run, read_stored_vectors
from placelens.utils.arrays import find_indices, get_unique_values

_MIN_COSINE = 0.9999  # one photo's vectors differ by rounding between batches and devices


def find_training_duplicates(store: Store, run: CachedRun, ids: list[str]) -> dict[str, str]:
    """Maps those of `ids`, rows of `run.table` with vectors, that duplicate a row of the run to that row.

    A duplicate has the same vector, or for a pair the same two photos.
    """
    run_rows = run.get_table("rows")
    if run_rows is None or not ids or run.parsed_record.task.table not in store.list_table_names():
        return {}
    # Every label updates the audit, which must not search for the whole sample again.
    originals: dict[str, str | None] = cache_by_catalog_version(
        store, ("duplicates", run.name, run.table), dict
    )
    if new_ids := [row_id for row_id in ids if row_id not in originals]:
        match_rows = _match_pairs if run.parsed_record.inputs.paired else _match_vectors
        originals.update(zip(new_ids, match_rows(store, run, new_ids, run_rows["id"]), strict=True))
    return {row_id: original for row_id in ids if (original := originals[row_id])}


def _match_pairs(store: Store, run: CachedRun, ids: list[str], run_ids: pa.ChunkedArray) -> list[str | None]:
    def read_photo_ids(table: str, row_ids: list[str]) -> list[tuple[str, ...]]:
        columns = get_table_columns(store, table, PAIR_ID_COLUMNS).take_by_id(row_ids, PAIR_ID_COLUMNS)
        return list(zip(*(column.to_pylist() for column in columns.values()), strict=True))

    if run.is_training_table:  # a pair's id is derived from its photos
        return [None] * len(ids)
    original_ids = run_ids.to_pylist()
    originals = dict(
        zip(read_photo_ids(run.parsed_record.task.table, original_ids), original_ids, strict=True)
    )
    return [originals.get(photo_ids) for photo_ids in read_photo_ids(run.table, ids)]


def _match_vectors(
    store: Store, run: CachedRun, ids: list[str], run_ids: pa.ChunkedArray
) -> list[str | None]:
    source = read_stored_vectors(store, run.get_inputs(store).primary_set, ids)
    queries = normalize_rows(source.take_vectors(np.arange(len(ids))).astype(np.float32))

    def search_run_rows(context: SearchContext) -> list[str | None]:
        searcher = context.searcher
        row_indices = find_indices(run_ids, searcher.snapshot.ids)
        selection = searcher.select_rows(get_unique_values(row_indices[row_indices >= 0]))
        return [
            searcher.snapshot.get_ids_at(indices)[0] if len(scores) and scores[0] >= _MIN_COSINE else None
            for indices, scores in searcher.search_vectors(queries, 1, selection)
        ]

    training_set = get_cached_run(store, run.name).get_inputs(store).primary_set
    return run_with_search_context(store, training_set.table, training_set.name, search_run_rows)
