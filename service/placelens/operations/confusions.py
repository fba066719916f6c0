"""The `confusions` operation: the closest pairs of rows with different labels."""

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.operations.declaration import Inputs, Options, declare_inputs
from placelens.reporting import contact_sheets
from placelens.reporting.search_results import write_pair_gallery
from placelens.retrieval.confusions import find_cross_class_pairs
from placelens.retrieval.point_set import PointSet
from placelens.retrieval.read_cache import SearchContext, run_with_search_context
from placelens.store import Store
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import as_list
from placelens.utils.progress import ProgressCallback, discard_progress

_MAX_CLASSES_PER_PAIR = 500
_MAX_PAIRS = 2_000_000


def _list_inputs(options: Options) -> Inputs:
    return Inputs(tracking="tables", selects_vector_set=not options.get("encoder"))


@declare_inputs(_list_inputs)
def confusions(
    store: Store,
    *,
    label: str,
    k: int = 10,
    metric: str = "l2",
    per_pair: bool = False,
    encoder: str | None = None,
    table: str = "photos",
    where: str | None = None,
    ids: Sequence[str] | None = None,
    exact: bool = False,
    out: str | os.PathLike[str] | None = None,
    progress: ProgressCallback = discard_progress,
) -> pa.Table:
    """Find the closest pairs of rows that have different labels.

    Rows with no label or no vector are ignored.

    Parameters
    ----------
    store : Store
        The store to read.
    label : str
        The column that holds the classes.
    k : int, default 10
        The number of pairs to return, at least 1.
    metric : {"l2", "cosine"}, default "l2"
        Euclidean distance between the stored vectors, or one minus their cosine similarity.
    per_pair : bool, default False
        Whether to return `k` pairs for each pair of classes. It allows at most 500 classes.
    encoder : str, optional
        The vector set to use. The default is the table's only set, or its only set of photo vectors.
    table : str, default "photos"
        The table to read.
    where : str, optional
        A SQL predicate that both rows of a pair must pass.
    ids : str or sequence of str, optional
        Only these rows are compared.
    exact : bool, default False
        Whether to compare all pairs even among more than 30,000 rows.
    out : str or path, optional
        A .html, .png, .jpg or .pdf file to write a gallery to.
    progress : callable, optional
        Called with the stage's name, the completed count, and the total or None.

    Returns
    -------
    pyarrow.Table
        `id`, `other_id`, `distance`, `label` and `other_label`, closest pair first. In each row, `label`
        sorts before `other_label`.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> pairs = placelens.confusions(store, label="dish", k=20, out="confusions.html")
    """
    metric = metric.lower()
    if metric not in ("l2", "cosine"):
        raise PlacelensError(f"--metric is l2 or cosine, not {metric!r}.")
    if k < 1:
        raise PlacelensError("-k must be at least 1.")
    if out is not None:
        contact_sheets.check_destination(out)
    predicates = [where] if where else []
    if isinstance(ids, str):
        ids = as_list(ids)

    def find_pairs(context: SearchContext) -> pa.Table:
        columns = context.get_columns([label], predicates)
        labels = _normalize_labels(columns.read_column(columns.resolve_names([label])[0]), label)
        row_indices = columns.filter_rows(predicates)
        if ids is not None:
            row_indices = row_indices[
                np.isin(row_indices, context.searcher.snapshot.find_row_indices(ids), kind="table")
            ]
        row_indices = row_indices[labels.is_valid().to_numpy()[row_indices]]
        labels = labels.take(row_indices)
        class_names = pc.unique(labels).sort()
        _check_result_size(len(class_names), len(row_indices), k=k, per_pair=per_pair, label=label)
        classes = pc.index_in(labels, class_names).to_numpy().astype(np.int32)
        points = PointSet.from_searcher(store, context.searcher, row_indices, cosine=metric == "cosine")
        lower, higher = find_cross_class_pairs(
            points, classes, k, per_pair=per_pair, exact=exact, progress=progress
        )
        first, second = np.where(classes[lower] < classes[higher], [lower, higher], [higher, lower])
        stored_ids = context.searcher.snapshot.ids
        result = pa.table(
            {
                "id": stored_ids.take(row_indices[first]),
                "other_id": stored_ids.take(row_indices[second]),
                "distance": points.compute_distances(first, second),
                "label": class_names.take(classes[first]),
                "other_label": class_names.take(classes[second]),
            }
        ).sort_by([("distance", "ascending"), ("id", "ascending"), ("other_id", "ascending")])
        if out is not None:
            write_pair_gallery(context, out, result, f"Closest pairs that differ in {label}", metric)
        return result

    return run_with_search_context(store, table, encoder, find_pairs)


def _normalize_labels(values: pa.ChunkedArray, label: str) -> pa.ChunkedArray:
    """Return the values of column `label`, with NaN and empty strings replaced by null."""
    value_type = values.type
    if pa.types.is_dictionary(value_type):
        return _normalize_labels(values.cast(value_type.value_type), label)
    if pa.types.is_nested(value_type):
        raise PlacelensError(f"Column {label!r} holds lists or records. --label needs a scalar column.")
    if pa.types.is_floating(value_type):
        return pc.if_else(pc.is_nan(values), None, values)
    if pa.types.is_string(value_type) or pa.types.is_large_string(value_type):
        return pc.if_else(pc.equal(values, ""), None, values)
    return values.cast(pa.string()) if pa.types.is_null(value_type) else values


def _check_result_size(class_count: int, row_count: int, *, k: int, per_pair: bool, label: str) -> None:
    """Raise if the request involves too many classes or would return too many pairs."""
    if per_pair and class_count > _MAX_CLASSES_PER_PAIR:
        raise PlacelensError(
            f"Column {label!r} has {class_count:,} classes, and --per-pair allows at most "
            f"{_MAX_CLASSES_PER_PAIR}. "
            "Narrow them with --where, or leave --per-pair out."
        )
    group_count = class_count * (class_count - 1) // 2 if per_pair else 1
    if min(k * group_count, row_count * (row_count - 1) // 2) > _MAX_PAIRS:
        raise PlacelensError(f"-k {k} would return more than {_MAX_PAIRS:,} pairs. Lower -k.")
