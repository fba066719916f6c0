"""The `status` operation."""

from collections import Counter
from dataclasses import dataclass

from placelens.store import Store
from placelens.store.runs import list_run_names


@dataclass(frozen=True)
class VectorSetStatus:
    """The state of one vector set.

    Attributes
    ----------
    name : str
        The vector set's name.
    encoder : str or None
        The encoder's name, or None if the vectors were imported.
    dimensions : int
        Length of each vector.
    vectors : int
        Number of stored vectors.
    failed : int
        Number of rows that could not be embedded.
    indexed : bool
        Whether the set has a search index.
    fingerprint : str
        Identifies the weights and settings that produced the vectors.
    """

    name: str
    encoder: str | None
    dimensions: int
    vectors: int
    failed: int
    indexed: bool
    fingerprint: str


@dataclass(frozen=True)
class TableStatus:
    """The state of one table.

    Attributes
    ----------
    name : str
        The table's name.
    rows : int
        Number of rows.
    columns : list of str
        The column names.
    vector_sets : list of VectorSetStatus
        The table's vector sets.
    """

    name: str
    rows: int
    columns: list[str]
    vector_sets: list[VectorSetStatus]


@dataclass(frozen=True)
class StatusResult:
    """The result of `status`.

    Attributes
    ----------
    store : str
        The store's absolute path or URI.
    format_version : int or None
        The store format, or None if the store does not exist yet.
    tables : list of TableStatus
        The store's tables.
    runs : list of str
        The names of the saved runs.
    """

    store: str
    format_version: int | None
    tables: list[TableStatus]
    runs: list[str]


def status(store: Store) -> StatusResult:
    """Summarise a store's tables, vector sets and runs. It reads only counts, and writes nothing.

    Parameters
    ----------
    store : Store, str or path
        The store, or its location.

    Returns
    -------
    StatusResult
        The names and counts.

    Examples
    --------
    >>> row_counts = {table.name: table.rows for table in placelens.status("my-store").tables}
    """
    failures = store.failures.read(["table", "encoder"])
    failure_counts = Counter(zip(failures["table"].to_pylist(), failures["encoder"].to_pylist(), strict=True))
    indexes = store.catalog.list_entries("indexes/")

    def describe_vector_sets(table: str) -> list[VectorSetStatus]:
        return [
            VectorSetStatus(
                name=vector_set.name,
                encoder=(vector_set.encoder or {}).get("name"),
                dimensions=vector_set.dimensions,
                vectors=vector_set.rows.count_rows(),
                failed=failure_counts[table, vector_set.name],
                indexed=f"{table}/{vector_set.name}" in indexes,
                fingerprint=vector_set.fingerprint,
            )
            for vector_set in store.list_vector_sets(table)
        ]

    tables = [
        TableStatus(
            name=name,
            rows=store.table(name).count_rows(),
            columns=store.list_columns(name),
            vector_sets=describe_vector_sets(name),
        )
        for name in store.list_table_names()
    ]
    return StatusResult(
        store=store.uri,
        format_version=store.catalog.get_entry("format"),
        tables=tables,
        runs=list_run_names(store),
    )
