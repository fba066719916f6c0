"""The web page's read-only queries on tables. Their results are small for a store of any size."""

import io
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.operations.search import build_predicates
from placelens.pipeline.query_embedding import has_text_encoder
from placelens.query.dependency_graph import find_dependents
from placelens.reporting.thumbnails import make_thumbnail
from placelens.retrieval.read_cache import NotFoundError, get_table_columns
from placelens.store import Store, VectorSet
from placelens.store.runs import list_run_names
from placelens.utils.arrays import IndexArray
from placelens.utils.errors import PlacelensError

# In a larger table, `get_row` recomputes a stale column only if the caller names it.
_MAX_ROWS_TO_RECOMPUTE = 50_000
_GOLDEN_FRACTION = 0.618
_TYPE_PREDICATES = {
    "text": (pa.types.is_string, pa.types.is_large_string, pa.types.is_dictionary),
    "number": (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal),
    "boolean": (pa.types.is_boolean,),
    "date": (pa.types.is_timestamp, pa.types.is_date),
}


@dataclass(frozen=True)
class SetOverview:
    """A vector set's size, and whether it accepts photos and text as queries."""

    name: str
    dimensions: int
    vectors: int
    takes_photos: bool
    takes_text: bool


@dataclass(frozen=True)
class TableOverview:
    """A table's row count, columns and vector sets."""

    name: str
    rows: int
    columns: dict[str, str]  # from name to type category: text, number, boolean, date or other
    vector_sets: list[SetOverview]  # in descending order of `takes_photos`, `takes_text` and `vectors`


@dataclass(frozen=True)
class Overview:
    """A store's tables and the names of its runs."""

    tables: list[TableOverview]
    runs: list[str]


@dataclass(frozen=True)
class RowPage:
    """Some of the `total` rows that match a query."""

    total: int
    rows: pa.Table


def get_store_overview(store: Store) -> Overview:
    return Overview(
        [_describe_table(store, name) for name in store.list_table_names()], list_run_names(store)
    )


def _describe_table(store: Store, name: str) -> TableOverview:
    source_tables = store.get_column_source_tables(name)
    schemas = {source: source.schema for source in set(source_tables.values())}
    columns = {
        column: _classify_type(schemas[source].field(column).type)
        for column, source in source_tables.items()
        if not column.startswith("_")
    }
    vector_sets = sorted(
        map(_describe_vector_set, store.list_vector_sets(name)),
        key=lambda overview: (overview.takes_photos, overview.takes_text, overview.vectors),
        reverse=True,
    )
    return TableOverview(name, store.table(name).count_rows(), columns, vector_sets)


def _describe_vector_set(vector_set: VectorSet) -> SetOverview:
    try:
        takes_text = has_text_encoder(vector_set)
    except PlacelensError:  # the checkpoint is unavailable, and a query will report why
        takes_text = False
    return SetOverview(
        name=vector_set.name,
        dimensions=vector_set.dimensions,
        vectors=vector_set.rows.count_rows(),
        takes_photos=vector_set.encoder is not None and not vector_set.text_column,
        takes_text=takes_text,
    )


def _classify_type(data_type: pa.DataType) -> str:
    for category, predicates in _TYPE_PREDICATES.items():
        if any(predicate(data_type) for predicate in predicates):
            return category
    return "other"


def sample_rows(
    store: Store,
    *,
    table: str = "photos",
    k: int = 60,
    page: int = 0,
    where: str | None = None,
    bbox: Sequence[float] | None = None,
    columns: Sequence[str] = (),
) -> RowPage:
    """Returns `id` and `columns` of up to `k` evenly spaced rows among those matching `where` and `bbox`.

    Each later `page` has other rows, and together the pages have each matching row once.
    """
    predicates = build_predicates(where, bbox, None, None)
    table_columns = get_table_columns(store, table, columns, predicates)
    matching_indices = table_columns.filter_rows(predicates)
    match_count = len(matching_indices)
    row_indices = matching_indices[select_page_indices(match_count, k, page)]
    names = list(dict.fromkeys(["id", *columns]))
    return RowPage(match_count, pa.table(table_columns.take_by_index(row_indices, names)))


def select_page_indices(row_count: int, page_size: int, page: int) -> IndexArray:
    """Splits `row_count` indices into `page_size` equal ranges, and returns one index from each range."""
    range_count = min(page_size, row_count)
    if not range_count:
        return np.arange(0)
    bounds = np.arange(range_count + 1) * row_count // range_count
    min_length = row_count // range_count
    # Adjacent rows are often near-duplicates, so successive pages are far apart within a range.
    steps = itertools.count(int(min_length * _GOLDEN_FRACTION))
    step = next(step for step in steps if math.gcd(step, min_length) == 1)
    indices = bounds[:-1] + (page * step % min_length if page < min_length else page)
    return indices[indices < bounds[1:]]


def count_values(
    store: Store, column: str, *, table: str = "photos", contains: str = "", k: int = 20
) -> pa.Table:
    """Returns the `value` and `count` of the `k` most frequent values whose text contains `contains`."""
    reader = get_table_columns(store, table, [column])
    (name,) = reader.resolve_names([column])
    values = reader.read_column(name)
    if _classify_type(values.type) == "other":
        raise PlacelensError(f"Cannot list the values of column {name!r}, whose type is {values.type}.")
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    counts = pa.table(pc.value_counts(values.drop_null()).flatten(), names=["value", "count"])
    if contains:
        texts = counts["value"].cast(pa.large_string())
        counts = counts.filter(pc.match_substring(texts, contains, ignore_case=True))
    sort_keys = [("count", "descending"), ("value", "ascending")]
    return counts.take(pc.select_k_unstable(counts, k, sort_keys)) if len(counts) else counts


def get_row(
    store: Store, id: str, *, table: str = "photos", names: Sequence[str] | None = None
) -> dict[str, object]:
    """Returns the columns `names` of one row, without geometry and other binary values.

    `names=None` selects every column except the stale ones of a large table, which are listed in `_stale`.
    """
    stale_columns = _list_deferred_columns(store, table) if names is None else []
    if stale_columns:
        names = [name for name in store.list_columns(table) if name not in stale_columns]
    columns = get_table_columns(store, table, names)
    rows = pa.table(columns.take_by_id([id], ["id", *(names or columns.visible_names)]))
    if rows["id"].null_count:
        raise NotFoundError(f"Table {table!r} has no row {id!r}.")
    row = {name: value for name, value in rows.to_pylist()[0].items() if not isinstance(value, bytes)}
    if stale_columns:
        row["_stale"] = stale_columns
    return row


def _list_deferred_columns(store: Store, table: str) -> list[str]:
    """Returns the directly or transitively stale columns of `table`, or none if recomputing is cheap."""
    if store.table(table).count_rows() <= _MAX_ROWS_TO_RECOMPUTE:
        return []
    stale = [
        computed
        for name in store.list_table_names()
        for computed in store.list_computed_columns(name)
        if store.is_stale(computed)
    ]
    stale += [dependent for computed in stale for dependent in find_dependents(store, computed)]
    names = {name for computed in stale if computed.table == table for name in computed.columns}
    return sorted(name for name in names if not name.startswith("_"))


def render_thumbnail_jpeg(store: Store, id: str, *, table: str = "photos", max_size: int = 320) -> bytes:
    """Returns a row's photo as a JPEG at most `max_size` pixels wide and high, without EXIF tags."""
    location = get_table_columns(store, table, []).get_photo_locations([id]).get(id)
    image = make_thumbnail(location, max_size)
    if image is None:
        raise NotFoundError(f"Table {table!r} has no row {id!r} with a readable photo.")
    image.info.clear()
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
