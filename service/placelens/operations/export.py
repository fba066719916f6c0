"""The `export` operation."""

import os
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np
import pyarrow as pa

from placelens.formats.geometry import has_coordinates, has_geometry_column
from placelens.formats.writers import ExportData, get_writer, write_export
from placelens.operations._table_reads import describe_read, open_appended_vector_set, read_rows
from placelens.operations.declaration import Inputs, declare_inputs
from placelens.query.result_tables import is_result_table, is_run_table
from placelens.retrieval.kernels import to_float32
from placelens.store import Store, VectorSet
from placelens.store.lancedb_export import LANCE_SUFFIX, check_export_location
from placelens.store.vectors import to_column
from placelens.utils.arrays import find_indices
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import prefetch_items
from placelens.utils.progress import ProgressCallback, discard_progress
from placelens.utils.uris import canonicalize_location, is_local

_MAP_SUFFIXES = (".gpkg", ".geojson")
_ROWS_PER_PART = 262_144


@dataclass(frozen=True)
class ExportResult:
    """The result of `export`.

    Attributes
    ----------
    path : str
        The absolute path or URI of the file.
    rows : int
        Number of rows written.
    notes : list of str
        Remarks about the result, such as rows that were left out.
    """

    path: str
    rows: int
    notes: list[str] = field(default_factory=list)


@declare_inputs(Inputs(tracking="tables", whole_table_options=("table",), reads_earlier_results=True))
def export(
    store: Store,
    table: str,
    out: str | os.PathLike[str],
    *,
    encoder: str | None = None,
    where: str | None = None,
    columns: Sequence[str] | None = None,
    progress: ProgressCallback = discard_progress,
) -> ExportResult:
    """Write a table as GeoParquet, CSV, GeoPackage, GeoJSON or an indexed LanceDB table.

    Parameters
    ----------
    store : Store, str or path
        The store, or its location.
    table : str
        A table's name, "failures", "runs/NAME" or "runs/NAME/attention". A run's rows get their locations.
    out : str or path
        The file to write. Its suffix, .parquet, .csv, .gpkg, .geojson or .lance, selects the format.
    encoder : str, optional
        A vector set. Only its rows are written, with a `vector` column.
    where : str, optional
        A SQL predicate that selects the rows.
    columns : str or sequence of str, optional
        The columns to write. By default all. A GeoPackage or GeoJSON file always has the geometry.
    progress : callable, optional
        Called as `progress(stage, done, total)`.

    Returns
    -------
    ExportResult
        The file's path and row count.

    Examples
    --------
    >>> result = placelens.export("my-store", "photos", "photos.gpkg", where="lat IS NOT NULL")
    >>> result = placelens.export("my-store", "photos", "shared/photos.lance", encoder="siglip2")
    """
    writer = get_writer(os.fspath(out))
    uri = canonicalize_location(out)
    suffix = PurePath(out).suffix.lower()
    if suffix == LANCE_SUFFIX and check_export_location(uri, store.uri) and not is_local(uri):
        raise PlacelensError(
            f"A table in a bucket cannot be replaced atomically. Delete {uri}, or rename it."
        )
    rows = read_rows(store, table, columns, where, keeps_location=suffix in _MAP_SUFFIXES)
    if suffix == ".csv" and is_run_table(table) and not columns and has_geometry_column(rows):
        rows = rows.drop_columns("geometry")  # a region's WKT exceeds the cell size of a spreadsheet
    provenance = {"table": table, "encoder": encoder}
    parts: Iterator[pa.Table]
    if encoder is None:
        parts = (rows.slice(start, _ROWS_PER_PART) for start in range(0, len(rows) or 1, _ROWS_PER_PART))
    else:
        vector_set = open_appended_vector_set(store, table, encoder, rows)
        provenance["fingerprint"] = vector_set.fingerprint
        parts = prefetch_items(_iterate_parts_with_vectors(rows, vector_set))
    written_count = 0

    def iterate_counted_parts() -> Iterator[pa.Table]:
        nonlocal written_count
        for part in parts:
            progress("Exporting", written_count, len(rows))
            written_count += len(part)
            yield part

    write_export(ExportData(table.replace("/", "_"), rows, iterate_counted_parts(), provenance), uri, writer)
    notes = describe_read(store, table, encoder, len(rows) - written_count)
    if suffix in _MAP_SUFFIXES and not (has_geometry_column(rows) or has_coordinates(rows)):
        notes.append(f"The rows of {table} have no shapes or coordinates, so the file has no geometry.")
    if (
        suffix == LANCE_SUFFIX
        and encoder is None
        and not is_result_table(table)
        and store.list_vector_sets(table)
    ):
        notes.append("The table was written without vectors. Add --encoder to include and index them.")
    return ExportResult(path=uri, rows=written_count, notes=notes)


def _iterate_parts_with_vectors(rows: pa.Table, vectors: VectorSet) -> Generator[pa.Table, None, None]:
    """Yield the `rows` that have a vector, with a `vector` column, in at least one part.

    The parts follow the vectors' stored order, so that only one batch of vectors is in memory.
    """
    expected_ids = vectors.rows.read(["id"])["id"]
    expected_indices = find_indices(expected_ids, rows["id"])
    start = 0
    is_empty = True
    is_combined = False
    for ids, matrix in vectors.iterate_batches():
        # One lookup for all batches keeps this linear. The ids differ only after a concurrent write.
        if pa.chunked_array([ids]).equals(expected_ids.slice(start, len(ids))):
            row_indices = expected_indices[start : start + len(ids)]
        else:
            row_indices = find_indices(ids, rows["id"])
        start += len(ids)
        if (row_indices < 0).any():
            matrix = matrix[row_indices >= 0]
            row_indices = row_indices[row_indices >= 0]
        if not len(matrix):
            continue
        is_empty = False
        first_index = int(row_indices.min())
        span = int(row_indices.max()) + 1 - first_index
        if span > _ROWS_PER_PART and not is_combined:  # `take` would concatenate the chunks for every batch
            rows = rows.combine_chunks()
            is_combined = True
        part = rows.slice(first_index, span).take(row_indices - first_index)
        yield part.append_column("vector", to_column(to_float32(matrix)))
    if is_empty:
        empty_matrix = np.empty((0, vectors.dimensions), np.float32)
        yield rows.slice(0, 0).append_column("vector", to_column(empty_matrix))
