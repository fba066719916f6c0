"""The `search` operation: nearest neighbours by cosine similarity, or the rows that pass a filter."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from placelens.query.filters import build_bbox_predicate, build_radius_predicate
from placelens.retrieval.index_builder import MIN_ROWS_FOR_INDEX
from placelens.retrieval.kernels import Float32Array, normalize_rows, to_float32
from placelens.retrieval.read_cache import (
    ColumnReader,
    SearchContext,
    get_table_columns,
    run_with_search_context,
)
from placelens.retrieval.searcher import RowSelection, Searcher
from placelens.store import Store
from placelens.store.numeric_text import describe_numeric_text
from placelens.store.table import retry_on_missing_version
from placelens.utils.arrays import IndexArray
from placelens.utils.errors import PlacelensError, PlacelensWarning, format_list
from placelens.utils.iteration import as_list

PhotoInput = str | os.PathLike[str] | bytes


def search(
    store: Store,
    *,
    photo: PhotoInput | Sequence[PhotoInput] | None = None,
    text: str | Sequence[str] | None = None,
    id: str | Sequence[str] | None = None,
    vector: ArrayLike | None = None,
    k: int = 10,
    encoder: str | None = None,
    table: str = "photos",
    where: str | None = None,
    bbox: Sequence[float] | None = None,
    near: Sequence[float] | None = None,
    radius: float | None = None,
    columns: Sequence[str] | None = None,
    order_by: str | None = None,
    descending: bool = False,
    exact: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> pa.Table:
    """Find the rows nearest to a query by cosine similarity, or rows that pass a filter.

    The query is one of `photo`, `text`, `id` and `vector`. A sequence of queries, or a matrix of vectors,
    is a batch. Without a query, the result is a reproducible random sample of the rows that pass the
    filters, or the first of them by `order_by`.

    Parameters
    ----------
    store : Store
        The store to search.
    photo : str, path, bytes or a sequence of these, optional
        A photo's path, URL or encoded contents.
    text : str or sequence of str, optional
        A text query. The vector set's encoder must support text.
    id : str or sequence of str, optional
        The id of a row whose stored vector is the query.
    vector : array-like, optional
        A finite, non-zero vector of the set's dimension, or a matrix with one query in each row.
    k : int, default 10
        The number of rows to return for each query, at least 1.
    encoder : str, optional
        The vector set to search. The default is the table's only set, or its only set of photo vectors.
    table : str, default "photos"
        The table to search.
    where : str, optional
        A SQL predicate that the returned rows must pass.
    bbox : sequence of float, optional
        Only rows within (west, south, east, north), in degrees.
    near : sequence of float, optional
        Only rows within `radius` of (lat, lon), in degrees.
    radius : float, optional
        The distance from `near`, in metres.
    columns : str or sequence of str, optional
        The table's columns to return. The default is all of them, and ``[]`` is fastest.
    order_by : str, optional
        Without a query, the column to sort by. Nulls and NaN come last.
    descending : bool, default False
        Whether `order_by` puts the largest values first.
    exact : bool, default False
        Whether to compare with every row instead of using the index.
    out : str or path, optional
        A .html, .png, .jpg or .pdf file to write a contact sheet to.

    Returns
    -------
    pyarrow.Table
        `id`, `score` (the cosine) and the requested columns, with each query's best row first. A batch
        adds `query`, the index of each row's query. A table column named like one of these gets the
        prefix ``row_``. Without a query, there is no `score`.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> hits = placelens.search(store, text="a corner shop", k=5)
    >>> nearby = placelens.search(store, photo="front.jpg", near=(47.6, -122.3), radius=500)
    >>> latest = placelens.search(store, where="lat > 47", order_by="taken_at", descending=True, out="a.html")
    """
    query_options = {"photo": photo, "text": text, "id": id, "vector": vector}
    kinds = [kind for kind, value in query_options.items() if value is not None]
    predicates = build_predicates(where, bbox, near, radius)
    if len(kinds) > 1 or not (kinds or predicates or order_by):
        raise PlacelensError(
            "Search by exactly one of --photo, --text and --id (in Python also vector=), or by --where or "
            "--order-by alone."
        )
    if kinds and order_by:
        raise PlacelensError(f"A query orders its rows by score. Leave out --order-by {order_by!r}.")
    if descending and not order_by:
        raise PlacelensError("--descending needs --order-by.")
    if k < 1:
        raise PlacelensError("-k must be at least 1.")
    if out is not None:
        from placelens.reporting import contact_sheets

        contact_sheets.check_destination(out)
    if isinstance(columns, str):
        columns = as_list(columns)
    if not kinds:
        return _search_without_query(
            store,
            table,
            predicates,
            where=where,
            k=k,
            columns=columns,
            order_by=order_by,
            descending=descending,
            out=out,
        )
    kind = kinds[0]
    queries, is_batch = _normalize_queries(kind, query_options[kind])

    def run_search(context: SearchContext) -> pa.Table:
        searcher = context.searcher
        unit_queries = _compute_query_vectors(context, kind, queries)
        needs_columns = predicates or columns is None or len(columns)
        reader = context.get_columns(columns, predicates) if needs_columns else None
        if reader and (bbox is not None or near is not None):
            reader.resolve_names(["lat", "lon"])
        selection = _select_rows(searcher, reader, predicates, exact=exact)
        hits = (
            searcher.search_vectors(unit_queries, k, selection)
            if len(unit_queries)
            else [(np.empty(0, np.int64), np.empty(0, np.float32))]
        )
        hit_rows, hit_scores = hits[0] if len(hits) == 1 else map(np.concatenate, zip(*hits, strict=True))
        result_columns = {
            "id": searcher.snapshot.take_ids(hit_rows),
            "score": _to_score_column(hit_scores),
        }
        if is_batch or out is not None:
            result_columns["query"] = np.repeat(
                np.arange(len(hits)), [len(row_indices) for row_indices, _ in hits]
            )
        if out is not None:
            from placelens.reporting.search_results import write_contact_sheet

            write_contact_sheet(context, out, kind, queries, pa.table(result_columns))
        if not is_batch:
            result_columns.pop("query", None)
        if reader:
            names = [name for name in (reader.visible_names if columns is None else columns) if name != "id"]
            for name, values in reader.take_by_index(hit_rows, names).items():
                result_columns[f"row_{name}" if name in result_columns else name] = values
        return pa.Table.from_arrays(list(result_columns.values()), list(result_columns))

    return run_with_search_context(store, table, encoder, run_search)


def _to_score_column(cosines: Float32Array) -> pa.Array:
    """Return `cosines` as doubles within -1 and 1. This takes half the time of `np.clip` and `pa.array`."""
    scores = np.maximum(np.minimum(cosines, 1), -1, dtype=np.float64)
    return pa.Array.from_buffers(pa.float64(), len(scores), [None, pa.py_buffer(scores)])


@retry_on_missing_version
def _search_without_query(
    store: Store,
    table: str,
    predicates: tuple[str, ...],
    *,
    where: str | None,
    k: int,
    columns: Sequence[str] | None,
    order_by: str | None,
    descending: bool,
    out: str | os.PathLike[str] | None,
) -> pa.Table:
    """Return `k` of the rows that pass `predicates`: the first by `order_by`, or else a random sample.

    `where` is the predicate that the user wrote, for the contact sheet's title.
    """
    required_columns = None if columns is None else [*columns, *as_list(order_by)]
    reader = get_table_columns(store, table, required_columns, predicates)
    matches = reader.filter_rows(predicates)
    if order_by:
        values = reader.read_column(reader.resolve_names([order_by])[0]).take(matches)
        row_indices = matches[_find_first_by_value(values, order_by, k, descending=descending)]
    else:
        row_indices = np.random.default_rng(0).choice(matches, min(k, len(matches)), replace=False)
    if out is not None:
        from placelens.reporting.search_results import write_row_gallery

        title = f"{'Highest' if descending else 'Lowest'} {order_by}" if order_by else "Random rows"
        write_row_gallery(
            reader,
            out,
            reader.snapshot.get_ids_at(row_indices),
            title=f"{title} where {where}" if where else title,
            match_count=len(matches),
            caption_column=order_by,
        )
    names = dict.fromkeys(["id", *(reader.visible_names if columns is None else columns)])
    return pa.table(reader.take_by_index(row_indices, list(names)))


def _find_first_by_value(values: pa.ChunkedArray, column: str, k: int, *, descending: bool) -> IndexArray:
    """Return the indices of the first `k` of the sorted `values`. Ties stay in stored order."""
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        raise PlacelensError(f"Cannot use {column!r} for --order-by, because it holds {values.type}.")
    numeric_text = describe_numeric_text(values) if values.type == pa.string() and column != "id" else None
    if numeric_text and not numeric_text.digit_count:  # digits of equal length sort in numeric order
        raise PlacelensError(
            f"Column {column!r} holds numbers such as {numeric_text.number!r} as text, so --order-by would "
            "sort it alphabetically. Derive a numeric column with TRY_CAST, and order by that."
        )
    order = pc.array_sort_indices(values, order="descending" if descending else "ascending")
    return order[:k].to_numpy().astype(np.int64)


def _select_rows(
    searcher: Searcher, reader: ColumnReader | None, predicates: tuple[str, ...], *, exact: bool
) -> RowSelection:
    """Return the rows that pass `predicates`, and warn if an index would make the search much faster."""
    if exact:
        return RowSelection(None, reader.filter_rows(predicates) if reader else np.arange(searcher.row_count))
    selection = reader.get_selection(predicates) if reader and predicates else searcher.full_selection
    unindexed_count = len(searcher.unindexed_rows)
    if min(len(selection.exact_rows), unindexed_count) >= 4 * MIN_ROWS_FOR_INDEX:
        message = f"{unindexed_count:,} rows have no index. Run `placelens index` to speed up search."
        warnings.warn(message, PlacelensWarning, stacklevel=6)  # the caller of `placelens.search`
    return selection


def search_batch(
    store: Store, kind: str, queries: Sequence[Any], **options: Any
) -> list[list[dict[str, Any]] | PlacelensError]:
    """Search for independent callers' `queries` together, and return each one's rows or error.

    `kind` names the parameter of `search` that takes the queries.
    """
    batch: dict[str, Any] = {kind: queries}
    try:
        rows = search(store, **batch, **options).to_pylist()
    except PlacelensError as error:
        if len(queries) == 1:
            return [error]
        return [search_batch(store, kind, [query], **options)[0] for query in queries]
    rows_by_query: list[Any] = [[] for _ in queries]
    for row in rows:
        rows_by_query[row.pop("query")].append(row)
    return rows_by_query


def _normalize_queries(kind: str, value: Any) -> tuple[Any, bool]:
    """Return the queries as a list or a matrix, and whether they were given as a batch."""
    if isinstance(value, pa.Array | pa.ChunkedArray):
        value = value.to_pylist()
    if kind == "vector":
        try:
            matrix = np.asarray(value, np.float64)
        except (TypeError, ValueError) as error:
            raise PlacelensError(
                "vector must be a list of numbers, or a matrix with one query in each row."
            ) from error
        return (matrix[None], False) if matrix.ndim == 1 else (matrix, True)
    is_batch = not isinstance(value, str | bytes | os.PathLike | int | np.integer)
    convert = os.fspath if kind == "photo" else str
    return [convert(query) for query in (value if is_batch else [value])], is_batch


def build_predicates(
    where: str | None, bbox: Sequence[float] | None, near: Sequence[float] | None, radius: float | None
) -> tuple[str, ...]:
    """Return the SQL predicates for the filter options of `search`."""
    predicates = [where] if where else []
    if bbox is not None:
        predicates.append(build_bbox_predicate(bbox))
    if near is not None or radius is not None:
        predicates.append(build_radius_predicate(near, radius))
    return tuple(predicates)


def _compute_query_vectors(context: SearchContext, kind: str, queries: Any) -> Float32Array:
    """Return a unit vector for each query, by lookup, embedding or normalisation."""
    vector_set = context.vector_set
    if kind == "id":
        row_indices = context.searcher.snapshot.find_row_indices(queries)
        missing = [repr(id) for id, row_index in zip(queries, row_indices, strict=True) if row_index < 0]
        if missing:
            raise PlacelensError(
                f"Table {vector_set.table!r} has no row {format_list(missing, 3)} with a vector in "
                f"{vector_set.name!r}. Check the id, or run `placelens embed`."
            )
        return normalize_rows(to_float32(context.searcher.take_vectors(row_indices.astype(np.int64))))
    if kind != "vector":
        from placelens.pipeline.query_embedding import embed_photos, embed_texts

        if kind == "text" and not all(query_text.strip() for query_text in queries):
            raise PlacelensError("--text is empty. Give some words to search for.")
        embed = embed_photos if kind == "photo" else embed_texts
        queries = embed(vector_set, queries) if queries else np.empty((0, vector_set.dimensions))
    if queries.ndim != 2 or queries.shape[1] != vector_set.dimensions:
        raise PlacelensError(
            f"A query of {vector_set.name!r} must be {vector_set.dimensions} numbers, but the "
            f"queries have shape {queries.shape}."
        )
    norms = np.sqrt(np.vecdot(queries, queries))
    if not all(0 < norm < np.inf for norm in norms.tolist()):
        raise PlacelensError("A query vector must be finite and not all zeros.")
    return (queries / norms[:, None]).astype(np.float32, order="C")
