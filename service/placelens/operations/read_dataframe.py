"""The `read_dataframe` function."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from placelens.formats.dataframes import convert_to_dataframe
from placelens.operations._table_reads import describe_read, open_appended_vector_set, read_rows
from placelens.store import Store, VectorSet
from placelens.store.snapshot import VectorSnapshot
from placelens.utils.arrays import find_indices
from placelens.utils.errors import PlacelensWarning


def read_dataframe(
    store: Store,
    table: str = "photos",
    columns: Sequence[str] | None = None,
    where: str | None = None,
    *,
    encoder: str | None = None,
    geometry: bool = True,
) -> pd.DataFrame:
    """Read a table, a run's held-out predictions or a vector set into pandas.

    Parameters
    ----------
    store : Store, str or path
        The store, or its location.
    table : str, default "photos"
        A table's name, "failures", "runs/NAME", or "runs/NAME/" followed by "attention", "rows" or "curves".
    columns : str or sequence of str, optional
        The columns to read, besides a table's `id` and the geometry. By default all.
    where : str, optional
        A SQL predicate that selects the rows.
    encoder : str, optional
        A vector set. Only its rows are returned, with a `vector` column of float32 arrays.
    geometry : bool, default True
        False omits the shapes and returns a plain DataFrame, which takes less time and memory.

    Returns
    -------
    geopandas.GeoDataFrame or pandas.DataFrame
        A GeoDataFrame in WGS 84 if the rows have shapes or coordinates. An integer or boolean column with
        missing values has pandas's nullable type.

    Examples
    --------
    >>> photos = placelens.read_dataframe("my-store", where="year(taken_at) = 2019", encoder="siglip2")
    >>> matrix = numpy.stack(photos["vector"])
    >>> axes = placelens.read_dataframe("my-store", "runs/access").plot("confidence")
    """
    rows = read_rows(store, table, columns, where, keeps_location=geometry)
    selected_count = len(rows)
    matrix = None
    if encoder is not None:
        rows, matrix = _read_vectors(rows, open_appended_vector_set(store, table, encoder, rows))
    frame = convert_to_dataframe(rows, with_geometry=geometry)
    if matrix is not None:
        frame["vector"] = pd.Series(list(matrix), dtype=object)
    for note in describe_read(store, table, encoder, selected_count - len(rows)):
        warnings.warn(note, PlacelensWarning, stacklevel=3)  # the caller of the public wrapper
    return frame


def _read_vectors(rows: pa.Table, vector_set: VectorSet) -> tuple[pa.Table, NDArray[np.float32]]:
    """Return the `rows` that have a vector, and their vectors in the same order."""
    snapshot = VectorSnapshot(vector_set)
    vector_indices = find_indices(rows["id"], snapshot.read_ids())
    has_vector = vector_indices >= 0
    matrix = np.empty((int(has_vector.sum()), vector_set.dimensions), np.float32)
    start = 0
    for block in snapshot.iterate_blocks(vector_indices[has_vector]):
        matrix[start : start + len(block)] = block
        start += len(block)
    return rows.filter(has_vector), matrix
