"""A store: its tables, vector sets, computed columns and failures."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import RLock
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from placelens.store import schemas, table_files
from placelens.store.catalog import Catalog
from placelens.store.computed import (
    INVALID_VERSION,
    WHOLE_TABLE_GROUP,
    ComputedColumns,
    clear_computed_columns,
    get_computed_table,
    load_computed_columns,
    write_computed_columns,
)
from placelens.store.entries import VectorSetEntry
from placelens.store.names import check_table_name, get_spellings, require_column
from placelens.store.sql import find_matching_rows, find_referenced_columns
from placelens.store.sql_syntax import find_required_ids
from placelens.store.table import Table
from placelens.store.vectors import VectorSet
from placelens.utils.arrays import find_indices, take_or_null
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.uris import canonicalize_location, is_local, resolve_filesystem

_HASHED_BATCH_ROWS = 65_536
_recompute_locks: dict[str, RLock] = {}  # by the URI of the computed columns


class Store:
    """A LanceDB database in a local directory or on S3. Nothing is created until the first write."""

    is_read_only = False

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location)  # before canonicalization
        self.uri = canonicalize_location(location)
        if not (is_local(self.uri) or self.uri.startswith("s3://")):
            raise PlacelensError(f"A store must be a local directory or an s3:// URI, not {self.uri}.")
        if os.path.isfile(self.uri):
            raise PlacelensError(f"{self.uri} is a file. --store must be a directory.")
        self._verified_tables: set[str] = set()
        self.catalog = Catalog(self.open_lance_table("placelens", schemas.CATALOG_SCHEMA))
        self.failures = self.open_lance_table("failures", schemas.FAILURES_SCHEMA)
        self.forgotten = self.open_lance_table("forgotten", schemas.FORGOTTEN_SCHEMA)
        if (version := self.catalog.get_entry("format") or 0) > schemas.FORMAT_VERSION:
            raise PlacelensError(
                f"The store at {self.uri} has format {version}, and this placelens reads up to "
                f"{schemas.FORMAT_VERSION}. Upgrade placelens."
            )

    def __repr__(self) -> str:
        return f"Store({self.uri!r})"

    def resolve_path(self, *parts: str) -> tuple[fs.FileSystem, str]:
        """Returns the file system and path of a location in the store, such as an index or a run."""
        return resolve_filesystem("/".join([self.uri, *parts]))

    def open_lance_table(
        self, name: str, schema: pa.Schema = schemas.BASE_SCHEMA, *, must_exist: bool = False
    ) -> Table:
        """Returns any of the store's Lance tables, such as an input of computed columns."""
        return Table(self.uri, name, schema, must_exist=must_exist)

    # Tables

    def list_table_names(self) -> list[str]:
        return list(self.catalog.list_entries("tables/"))

    def table(self, name: str, *, create: pa.Schema | None = None) -> Table:
        """Returns the user table `name`. If it does not exist, `create` is its initial schema."""
        if create is not None:
            self._reject_computed_table(name)
            self.catalog.put_if_absent(f"tables/{check_table_name(name)}", {})
            self.catalog.table.clean_up_store_if_due()  # also if the operation finds nothing to write
        elif name not in (names := self.list_table_names()):
            if not names:
                raise PlacelensError(
                    f"There is no store at {self.uri}. "
                    "Start one with `placelens embed PHOTOS`, or set --store."
                )
            raise PlacelensError(f"The store has no table {name!r}. It has: {format_list(names)}.")
        table = self.open_lance_table(name, schemas.BASE_SCHEMA if create is None else create)
        if name not in self._verified_tables:
            if not table.has_files() and self._has_dependent_rows(name) and not table.has_files():
                raise table_files.MissingTableError(table.uri)
            self._verified_tables.add(name)
        return table

    def is_computed_table(self, name: str) -> bool:
        """Returns whether the rows of the table `name` are computed from other tables."""
        return self.catalog.get_entry(f"columns/{name}/{WHOLE_TABLE_GROUP}") is not None

    def create_computed_table(self, name: str, definition: dict[str, Any], inputs: Iterable[str]) -> None:
        """Makes the absent or empty table `name` a stale computed table, to be filled on its first read.

        `inputs` are names of Lance tables. `save_computed_columns` saves its rows, as `WHOLE_TABLE_GROUP`.
        """
        no_rows = schemas.BASE_SCHEMA.empty_table()
        self.table(name, create=no_rows.schema)
        versions = dict.fromkeys(inputs, INVALID_VERSION)
        self.save_computed_columns(name, WHOLE_TABLE_GROUP, no_rows, definition=definition, inputs=versions)

    def _reject_computed_table(self, name: str) -> None:
        if self.is_computed_table(name):
            raise PlacelensError(
                f"Table {name!r} is recomputed from other tables, so it cannot store rows or vectors. "
                "Write to another table, and join that."
            )

    def _has_dependent_rows(self, table: str) -> bool:
        """Returns whether other data shows that `table` was written. Older releases wrote no markers."""
        groups = (group for name in self.list_table_names() for group in self.list_computed_columns(name))
        with suppress(table_files.MissingTableError):
            return any(vectors.rows.count_rows() for vectors in self.list_vector_sets(table)) or any(
                group.inputs.get(table, 0) > 0 for group in groups
            )
        return False

    def is_forgotten(self, table: str, values: pa.Array) -> pa.Array:
        """Returns for each id or URI in `values` whether `forget` removed it from `table`."""
        if not (len(values) and (key_count := self.forgotten.count_rows())):
            return pa.repeat(False, len(values))
        if len(values) <= key_count:
            hashes = hash_forgotten_keys(table, values)
            return pc.is_in(hashes, self.forgotten.read(keys=hashes)["key"].combine_chunks())
        keys = self.forgotten.read()["key"].combine_chunks()
        step = max(_HASHED_BATCH_ROWS, key_count)  # each batch builds a hash table of `keys`
        batches = (values[start : start + step] for start in range(0, len(values), step))
        return pa.concat_arrays([pc.is_in(hash_forgotten_keys(table, batch), keys) for batch in batches])

    # Vector sets

    def list_vector_sets(self, table: str) -> list[VectorSet]:
        entries = self.catalog.list_entries(f"vectors/{table}/")
        return [
            self._open_vector_set(table, name, VectorSetEntry.from_json(value))
            for name, value in entries.items()
        ]

    def _open_vector_set(self, table: str, name: str, entry: VectorSetEntry) -> VectorSet:
        return VectorSet(
            self.uri,
            table,
            name,
            dimensions=entry.dimensions,
            fingerprint=entry.fingerprint,
            encoder=entry.encoder,
        )

    def get_vector_set(self, table: str, name: str | None = None) -> VectorSet:
        """Returns the vector set `name`. None selects the table's only set, or its only set of photos."""
        self.table(table)
        vector_sets = self.list_vector_sets(table)
        if not vector_sets:
            raise PlacelensError(f"Table {table!r} has no vectors yet. Run `placelens embed`.")
        if name is None:
            matches = [vectors for vectors in vector_sets if not vectors.text_column] or vector_sets
        else:
            matches = [vectors for vectors in vector_sets if vectors.name == name]
        if len(matches) == 1:
            return matches[0]
        names = format_list(vectors.name for vectors in vector_sets)
        problem = "has several vector sets" if name is None else f"has no vector set {name!r}"
        raise PlacelensError(f"Table {table!r} {problem}. Choose --encoder from: {names}.")

    def create_vector_set(
        self, table: str, name: str, *, dimensions: int, fingerprint: str, encoder: dict[str, Any] | None
    ) -> VectorSet:
        """Creates or opens the vector set `name`. Raises if it has another `fingerprint` or `dimensions`."""
        self._reject_computed_table(table)
        entry = VectorSetEntry(dimensions, fingerprint, encoder)
        stored = VectorSetEntry.from_json(
            self.catalog.put_if_absent(f"vectors/{table}/{name}", entry.to_json())
        )
        if (stored.fingerprint, stored.dimensions) != (fingerprint, dimensions):
            raise PlacelensError(
                f"Vector set {name!r} was made with other weights or settings, or has other "
                "dimensions. Give these vectors a new name (embed --as NAME, add --vectors NAME)."
            )
        vectors = self._open_vector_set(table, name, stored)
        if vectors.rows.schema.field("vector").type.list_size != dimensions:  # left empty by a dropped set
            vectors.rows.replace_rows(schemas.build_vectors_schema(dimensions).empty_table())
        return vectors

    # Computed columns

    def list_computed_columns(self, table: str) -> list[ComputedColumns]:
        """Returns the computed column groups of `table`, oldest first."""
        entries = self.catalog.list_entries(f"columns/{table}/")
        groups = []
        for name in sorted(entries, key=entries.__getitem__):
            try:
                groups.append(self.get_computed_columns(table, name))
            except table_files.MissingTableError:
                if self.catalog.get_entry(f"columns/{table}/{name}") is not None:  # else it was just dropped
                    raise
        return groups

    def get_computed_columns(self, table: str, name: str) -> ComputedColumns:
        """Returns the existing computed column group `name` of `table`."""
        rows = self.open_lance_table(get_computed_table(self.uri, table, name).name, must_exist=True)
        return load_computed_columns(rows, table, name)

    @contextmanager
    def lock_computed_columns(self, table: str, name: str) -> Iterator[None]:
        """Keeps this process's other threads from recomputing the group `name` at the same time."""
        with _recompute_locks.setdefault(get_computed_table(self.uri, table, name).uri, RLock()):
            yield

    def save_computed_columns(
        self,
        table: str,
        name: str,
        rows: pa.Table | Callable[[], Iterator[pa.Table]],
        *,
        definition: dict[str, Any],
        inputs: dict[str, int],
        build_indexes: bool = True,
    ) -> None:
        """Creates or replaces the computed column group `name`. `rows` has `id` and the columns.

        If the rows do not fit in memory, pass a function that yields them, in at least one batch, on every
        call. Get `inputs` from `get_table_versions` before reading, so that a write in between makes the
        result stale. Without `build_indexes`, the write is faster, and a lookup by id scans the group.
        """
        iterate_batches = rows if callable(rows) else lambda: iter([rows])
        computed_table = get_computed_table(self.uri, table, name)
        existing_columns = {
            column.casefold()
            for column, source_table in self.get_column_source_tables(table).items()
            if source_table.name != computed_table.name
        }
        new_columns = [column for column in next(iterate_batches()).schema.names if column != "id"]
        if conflicts := [column for column in new_columns if get_spellings(column) & existing_columns]:
            raise PlacelensError(
                f"Table {table!r} already has {format_list(conflicts)}. Choose another name."
            )
        if self.get_latest_versions(inputs) != inputs:
            # The rows may come from either version, so an update of the changed rows cannot start from them.
            inputs = dict.fromkeys(inputs, INVALID_VERSION)
        self._write_computed_columns(computed_table, iterate_batches, definition, inputs, build_indexes)
        self.catalog.put_if_absent(f"columns/{table}/{name}", time.time_ns())

    def _write_computed_columns(
        self,
        computed_table: Table,
        iterate_batches: Callable[[], Iterator[pa.Table]],
        definition: dict[str, Any],
        inputs: dict[str, int],
        build_indexes: bool,
    ) -> None:
        write_computed_columns(
            computed_table, iterate_batches, definition, inputs, build_indexes=build_indexes
        )

    def drop_computed_columns(self, table: str, name: str) -> None:
        """Removes the computed column group `name`, which must have no dependents."""
        if name == WHOLE_TABLE_GROUP:  # emptied first: after a kill, the rows would never be recomputed
            clear_computed_columns(self.get_computed_columns(table, name))
        self.catalog.delete_entry(f"columns/{table}/{name}")
        table_files.delete_table_files(self.uri, get_computed_table(self.uri, table, name).name)
        if name == WHOLE_TABLE_GROUP:
            self.catalog.delete_entry(f"tables/{table}")

    def is_stale(self, computed: ComputedColumns) -> bool:
        """Returns whether any input table has changed since `computed` was saved."""
        return self.get_latest_versions(computed.inputs) != computed.inputs

    def get_latest_versions(self, lance_tables: Iterable[str]) -> dict[str, int]:
        return {name: self.open_lance_table(name).version for name in lance_tables}

    def get_column_source_tables(self, table: str) -> dict[str, Table]:
        """Maps each stored or computed column of `table` to the Lance table that holds it."""
        base_table = self.table(table)
        source_tables = dict.fromkeys(base_table.schema.names, base_table)
        for computed in self.list_computed_columns(table):
            source_tables |= dict.fromkeys(computed.columns, computed.rows)
        return source_tables

    def list_columns(self, table: str) -> list[str]:
        """Returns the names of the stored and computed columns of `table`, except internal ones."""
        return [name for name in self.get_column_source_tables(table) if not name.startswith("_")]

    def has_text_column(self, table: str, columns: Iterable[str]) -> bool:
        """Returns whether any of the stored or computed `columns` of `table` exists and holds text."""
        source_tables = self.get_column_source_tables(table)
        names = source_tables.keys() & columns
        return any(source_tables[name].schema.field(name).type == pa.string() for name in names)

    def get_table_versions(
        self, table: str, columns: Iterable[str] = (), where: str | None = None
    ) -> dict[str, int]:
        """Returns the current version of `table` and of each Lance table that `columns` or `where` reads."""
        source_tables = self.get_column_source_tables(table)
        names = [require_column(name, source_tables, f"Table {table!r}") for name in ("id", *columns)]
        names += find_referenced_columns(where or "", source_tables)
        return {table.name: table.version for table in dict.fromkeys(source_tables[name] for name in names)}

    # Reading

    def scan_table(
        self,
        table: str,
        columns: Sequence[str] | None = None,
        where: str | None = None,
        *,
        ids: pa.Array | None = None,
    ) -> pa.Table:
        """Returns rows in stored order, with computed columns as last saved. `query.scan` refreshes them.

        Names in `columns` are matched case-insensitively and returned as spelled there.
        """
        source_tables = self.get_column_source_tables(table)
        visible = [name for name in source_tables if not name.startswith("_")]
        requested = list(dict.fromkeys(visible if columns is None else columns))
        stored = [require_column(name, source_tables, f"Table {table!r}") for name in requested]
        filter_columns = find_referenced_columns(where or "", visible)
        required = dict.fromkeys(["id", *stored, *filter_columns])

        if where and ids is None:
            ids = find_required_ids(where)
        rows = _read_aligned_columns({name: source_tables[name] for name in required}, ids)
        if where:
            read_column = None if ids is None else lambda name: source_tables[name].read([name])[name]
            filter_rows = rows.select(filter_columns or ["id"])
            rows = rows.take(find_matching_rows(filter_rows, where, visible, read_column))
        return rows.select(stored).rename_columns(requested).replace_schema_metadata()


def _read_aligned_columns(source_tables: dict[str, Table], ids: pa.Array | None) -> pa.Table:
    """Reads each column from its table, for the rows of the table of `id`, which is the first column."""
    names_by_table: dict[Table, list[str]] = {}
    for name, source_table in source_tables.items():
        names_by_table.setdefault(source_table, []).append(name)
    (base_table, base_names), *computed_tables = names_by_table.items()
    rows = base_table.read(base_names, keys=ids)
    fields = list(rows.schema)
    columns = rows.columns
    for computed_table, names in computed_tables:
        values = align_rows(computed_table.read(["id", *names], keys=ids), rows["id"]).drop_columns("id")
        fields += [pa.field(field.name, field.type) for field in values.schema]
        columns += values.columns
    return pa.table(columns, schema=pa.schema(fields))


def align_rows(rows: pa.Table, keys: pa.Array | pa.ChunkedArray, on: str = "id") -> pa.Table:
    """Returns `rows` with column `on` in the order of `keys`. A key without a row gives a row of nulls."""
    stored = rows[on]
    if stored.equals(keys if isinstance(keys, pa.ChunkedArray) else pa.chunked_array([keys])):
        return rows  # the usual case, and it saves hashing millions of strings
    return take_or_null(rows, find_indices(keys, stored))


def hash_forgotten_key(table: str, value: str) -> str:
    """Returns a hash by which the store recognises a forgotten row without storing its id or path."""
    return hashlib.sha256(f"{table}/{value}".encode()).hexdigest()


def hash_forgotten_keys(table: str, values: pa.Array) -> pa.Array:
    return pa.array([hash_forgotten_key(table, value) for value in values.to_pylist()], pa.string())
