"""The `duplicates` operation: groups exact and near copies in a computed column."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.reporting import contact_sheets
from placelens.reporting.search_results import write_duplicate_gallery
from placelens.retrieval.crops import PhotoFiles
from placelens.retrieval.duplicates import (
    DEFAULT_DUPLICATE_THRESHOLD,
    DUPLICATE_THRESHOLDS,
    find_duplicate_groups,
)
from placelens.retrieval.point_set import PointSet
from placelens.retrieval.read_cache import SearchContext, run_with_search_context
from placelens.store import ComputedColumns, Store
from placelens.store.database import align_rows
from placelens.store.vectors import to_matrix
from placelens.training.spatial_blocks import compute_positions, has_coordinate_columns
from placelens.utils.arrays import IndexArray
from placelens.utils.errors import PlacelensError
from placelens.utils.progress import ProgressCallback, discard_progress

_COMPUTED_COLUMNS_NAME = "duplicates"


@dataclass(frozen=True)
class DuplicatesResult:
    """The outcome of `duplicates`.

    Attributes
    ----------
    groups : int
        The number of groups of two or more rows.
    duplicates : int
        The number of rows in those groups, not counting the first of each.
    threshold : float
        The cosine similarity threshold that was used.
    rows : pyarrow.Table
        `id`, `duplicate_group` and `duplicate_count` of the rows in those groups, largest group first.
    notes : list of str
        Messages about an unmeasured threshold or rows without vectors.
    """

    groups: int
    duplicates: int
    threshold: float
    rows: pa.Table
    notes: list[str] = field(default_factory=list)


@declare_inputs(Inputs(tracking="self"))
@guard_writes
def duplicates(
    store: Store,
    *,
    encoder: str | None = None,
    table: str = "photos",
    threshold: float | None = None,
    exact: bool = False,
    out: str | os.PathLike[str] | None = None,
    progress: ProgressCallback = discard_progress,
) -> DuplicatesResult:
    """Group exact and near copies, and save the columns `duplicate_group` and `duplicate_count`.

    Parameters
    ----------
    store : Store
        The store to update.
    encoder : str, optional
        The vector set to use. The default is the table's only set, or its only set of photo vectors.
    table : str, default "photos"
        The table whose rows are grouped.
    threshold : float, optional
        The minimum cosine similarity of two copies, above 0 and at most 1. By default, the threshold
        measured for the encoder is used, and photos with nearly equal pixel hashes are also copies, as
        are mirror images and crops. Photos more than 100 m apart must agree more closely.
    exact : bool, default False
        Whether to compare all pairs even among more than 30,000 rows, and to check every candidate crop.
    out : str or path, optional
        A .html, .png, .jpg or .pdf file to write a gallery of the largest groups to.
    progress : callable, optional
        Called with the stage's name, the completed count, and the total or None.

    Returns
    -------
    DuplicatesResult
        The number of groups and their rows.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> result = placelens.duplicates(store, out="duplicates.html")
    >>> copies = placelens.scan(store, where="duplicate_count > 1")
    """
    if threshold is not None and not 0 < threshold <= 1:
        raise PlacelensError("--threshold is a cosine above 0 and at most 1, such as 0.97.")
    if out is not None:
        contact_sheets.check_destination(out)
    vector_set = store.get_vector_set(table, encoder)
    notes = []
    model_name = "" if vector_set.text_column else (vector_set.encoder or {}).get("name", "")
    use_pixel_hashes = threshold is None and bool(model_name)
    threshold = threshold or DUPLICATE_THRESHOLDS.get(model_name)
    if threshold is None:
        threshold = DEFAULT_DUPLICATE_THRESHOLD
        if not use_pixel_hashes:
            notes.append(
                f"No threshold was measured for {vector_set.name!r}, so {threshold} is used. See --threshold."
            )
    definition = {
        "verb": "duplicates",
        "encoder": vector_set.name,
        "threshold": threshold,
        "exact": exact,
        "pixels": use_pixel_hashes,
        "positions": use_pixel_hashes,
        "crops": use_pixel_hashes,
    }
    rows = _save_groups(store, table, definition, progress)
    if unembedded_count := rows["_serial"].null_count:
        notes.append(f"{unembedded_count:,} rows have no vector, and count as unique. Run `placelens embed`.")
    copies = rows.drop_columns(["_serial", "_position"]).filter(pc.field("duplicate_count") > 1)
    copies = copies.sort_by(
        [("duplicate_count", "descending"), ("duplicate_group", "ascending"), ("id", "ascending")]
    )
    group_count = pc.count_distinct(copies["duplicate_group"]).as_py()
    if out is not None:
        run_with_search_context(
            store, table, vector_set.name, lambda context: write_duplicate_gallery(context, out, copies)
        )
    return DuplicatesResult(
        groups=group_count,
        duplicates=len(copies) - group_count,
        threshold=threshold,
        rows=copies,
        notes=notes,
    )


def recompute(store: Store, computed: ComputedColumns) -> None:
    """Update stale duplicate columns from their stored definition."""
    _save_groups(store, computed.table, computed.definition, discard_progress)


def _save_groups(
    store: Store, table: str, definition: dict[str, Any], progress: ProgressCallback
) -> pa.Table:
    """Compute and store every row's group, reusing earlier groups of the same `definition`."""
    vector_rows = store.get_vector_set(table, definition["encoder"]).rows
    # Stored coordinates only: joined ones could be computed from these columns.
    stored_columns = store.table(table).schema.names if definition.get("positions") else []
    inputs = store.get_table_versions(table) | {vector_rows.name: vector_rows.version}
    locations = store.scan_table(table, ["id", *(name for name in ("lat", "lon") if name in stored_columns)])
    matching_columns = [
        computed
        for computed in store.list_computed_columns(table)
        if computed.name == _COMPUTED_COLUMNS_NAME and computed.definition == definition
    ]
    previous = matching_columns[0].rows.read() if matching_columns else None

    def find_groups(context: SearchContext) -> pa.Table:
        searcher = context.searcher
        serials = searcher.snapshot.read_column("serial")
        # Identical files share a group whatever their vectors, so one row represents them all.
        checksums = pc.coalesce(searcher.snapshot.read_column("checksum"), serials).to_numpy()
        _, representatives, representative_indices = np.unique(
            checksums, return_index=True, return_inverse=True
        )
        row_indices = np.sort(representatives)
        positions = None
        if has_coordinate_columns(locations):
            positions = compute_positions(align_rows(locations, searcher.snapshot.ids))
        position_checksums = (
            np.zeros(len(serials)) if positions is None else np.nan_to_num(positions.sum(axis=1))
        )
        previous_groups = _get_reusable_groups(previous, serials, position_checksums)[row_indices]
        pixel_hashes = None
        if definition["pixels"]:
            pixel_hashes = to_matrix(searcher.snapshot.read_column("pixel_hash"))[row_indices]
        files = None
        if definition.get("crops"):
            files = PhotoFiles(store.table(table), searcher.snapshot.ids.take(row_indices), can_download=True)
        point_groups = find_duplicate_groups(
            PointSet.from_searcher(store, searcher, row_indices, cosine=True),
            definition["threshold"],
            previous_groups,
            pixel_hashes,
            exact=definition["exact"],
            progress=progress,
            positions=None if positions is None else positions[row_indices],
            files=files,
        )
        groups = np.empty(len(serials), np.int64)
        groups[row_indices] = point_groups
        groups = groups[representatives][representative_indices]
        return pa.table(
            {"id": searcher.snapshot.ids, "group": groups, "serial": serials, "position": position_checksums}
        )

    vector_groups = run_with_search_context(store, table, definition["encoder"], find_groups)
    ids = locations["id"]
    vector_groups = align_rows(vector_groups, ids)
    singleton_groups = pa.array(-1 - np.arange(len(ids)))
    groups = pc.dictionary_encode(
        pc.coalesce(vector_groups["group"].combine_chunks(), singleton_groups)
    ).indices.to_numpy()
    rows = pa.table(
        {
            "id": ids,
            "duplicate_group": groups.astype(np.int64),
            "duplicate_count": np.bincount(groups)[groups],
            "_serial": vector_groups["serial"],
            "_position": vector_groups["position"],
        }
    )
    store.save_computed_columns(table, _COMPUTED_COLUMNS_NAME, rows, definition=definition, inputs=inputs)
    return rows


def _get_reusable_groups(
    previous: pa.Table | None, serials: pa.Array, position_checksums: NDArray[np.float64]
) -> IndexArray:
    """Return each vector's previous group, or -1 if it is new, it moved, or its group may split."""
    if previous is None:
        return np.full(len(serials), -1)
    aligned = align_rows(previous, serials, on="_serial")
    groups = aligned["duplicate_group"].fill_null(-1).to_numpy()
    if "_position" in aligned.column_names:
        groups = np.where(aligned["_position"].to_numpy() == position_checksums, groups, -1)
    sizes = np.bincount(groups + 1)[groups + 1]
    return np.where(sizes == aligned["duplicate_count"].fill_null(0).to_numpy(), groups, -1)
