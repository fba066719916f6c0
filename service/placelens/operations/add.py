"""The `add` operation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from placelens.formats.memory_tables import ArrowStream, MemoryTable
from placelens.formats.options import ReadOptions
from placelens.formats.vectors import MemoryVectors, VectorFile
from placelens.ingestion.sources import Ingestion, Source, list_source_names
from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.store import Store
from placelens.utils.errors import PlacelensError
from placelens.utils.progress import ProgressCallback, discard_progress

_DEFAULT_VECTOR_SET = "imported"


@dataclass(frozen=True)
class AddResult:
    """The result of `add`.

    Attributes
    ----------
    added : int
        Number of new rows.
    updated : int
        Number of existing rows whose file was edited or moved, or whose columns or imported vector changed.
    moved : int
        Number of the updated rows whose file moved.
    skipped : int
        Number of rows that were unchanged, repeated or forgotten.
    notes : list of str
        Remarks about how the source was read.
    """

    added: int
    updated: int
    moved: int
    skipped: int
    notes: list[str]


@declare_inputs(Inputs(tracking="self"))
@guard_writes
def add(
    store: Store,
    source: Source | ArrowStream,
    *,
    table: str = "photos",
    id: str | None = None,
    vectors: str | NDArray[Any] | None = None,
    name: str | None = None,
    photo_column: str | None = None,
    moved_from: str | None = None,
    replace: bool = False,
    replace_columns: str | Sequence[str] = (),
    progress: ProgressCallback = discard_progress,
    on_listed: Callable[[pa.Array, dict[str, pa.DataType]], None] | None = None,
    **reading: str | None,
) -> AddResult:
    """Register photos, or the rows of any table or map. Adding the same source again changes nothing.

    Every source is checked before anything is written, so a call that refuses one leaves the store as it was.

    Parameters
    ----------
    store : Store, str or path
        The store, or its location.
    source : str, path, a sequence of them, DataFrame, GeoDataFrame or Arrow table
        Directories, glob patterns, tar shards, bucket prefixes or table files. Photos in an Instagram export
        or an instaloader directory get the columns of their posts. An in-memory table is read like a Parquet
        file: a named index becomes a column, and geometry in any coordinate system becomes WGS 84.
    table : str, default "photos"
        The table that receives the rows.
    id : str, optional
        The source's column of ids. By default the column named `id`; without one, ids are generated.
    vectors : str or array, optional
        The name of the vector set to fill from the `vector` column of a Parquet file or an in-memory table.
        With an in-memory table, it may instead be an array of shape (rows, dimensions), in the same order.
    name : str, optional
        The name of the vector set if `vectors` is an array. By default "imported".
    photo_column : str, optional
        The manifest's column of paths or URLs. By default it is inferred.
    moved_from : str, optional
        The previous location of this directory, or of this manifest's directory. Its photos keep their
        vectors.
    replace : bool, default False
        Make a data table equal to the file: its rows, its columns and their types.
    replace_columns : str or sequence of str, optional
        Stored columns that take the source's type instead of parsing its values by their own. A column whose
        type changes keeps only the source's values, and one that the source lacks is removed.
    progress : callable, optional
        Called as `progress(stage, done, total)`. `total` is None while it is unknown.
    on_listed : callable, optional
        Called as `on_listed(ids, column_types)` with the id of each source row and the Arrow type of each
        source column, before anything is written. An exception that it raises cancels the call.
    **reading : str, optional
        How to read an ambiguous table file: `decimal` ("." or ","), `dates` ("dmy" or "mdy"), `crs` (such as
        "EPSG:2263"), `sheet` (a sheet, layer or file in a zip), `encoding` (such as "cp1252") and `header`
        (the comma-separated column names of a CSV file that has none).

    Returns
    -------
    AddResult
        The row counts.

    Examples
    --------
    >>> result = placelens.add("my-store", "photos/")
    >>> result = placelens.add("my-store", "permits.csv", table="permits", dates="mdy")
    >>> result = placelens.add("my-store", geodataframe, table="tracts", id="GEOID")
    >>> result = placelens.add("my-store", dataframe, vectors=matrix, name="clip")
    """
    matrix = None if isinstance(vectors, str) else vectors
    if name is not None and matrix is None:
        raise PlacelensError(
            "`name` names the vector set of an array in --vectors. To name a table, use --table."
        )
    set_name = vectors if isinstance(vectors, str) else None
    if matrix is not None:
        set_name = name or _DEFAULT_VECTOR_SET
    ingestion = Ingestion(
        store,
        table,
        id_column=id,
        photo_column=photo_column,
        options=ReadOptions(**reading),
        moved_from=moved_from,
        progress=progress,
        replace=replace,
        replace_columns=[replace_columns] if isinstance(replace_columns, str) else replace_columns,
    )
    if isinstance(source, ArrowStream):
        memory_table = MemoryTable.from_stream(source, ingestion.options, ingestion.notes)
        if set_name:
            ingestion.add_with_vectors(MemoryVectors(memory_table, matrix), set_name, on_listed)
        else:
            ingestion.add_memory_table(memory_table, on_listed)
    else:
        source_names = list_source_names(source)
        if matrix is not None:
            raise PlacelensError("An array in --vectors needs a DataFrame or an Arrow table as the source.")
        if (set_name or moved_from or replace) and len(source_names) != 1:
            raise PlacelensError("--vectors, --moved-from and --replace take one source at a time.")
        if set_name:
            ingestion.add_with_vectors(VectorFile(source_names[0]), set_name, on_listed)
        else:
            ingestion.add_files(source_names, on_listed)
    ingestion.populate_geotags()
    return AddResult(
        added=ingestion.added,
        updated=ingestion.updated,
        moved=ingestion.moved,
        skipped=ingestion.source_row_count - ingestion.added - ingestion.updated,
        notes=ingestion.notes,
    )
