"""Computes the state of each dependency: a short string that changes whenever the dependency does."""

import hashlib
import os
import uuid
from collections.abc import Iterable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import assert_never

import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.files import find_files
from placelens.formats.photos import FileLister
from placelens.ingestion.shards import MEMBER_FLAG, StoredShards
from placelens.query.computed_columns import find_computed_columns
from placelens.query.scan import refresh_computed_columns
from placelens.store import ComputedColumns, Store, VectorSet
from placelens.store.photo_columns import find_photo_columns, list_photo_columns
from placelens.store.row_ids import iterate_rows
from placelens.store.runs import get_run_version_table, list_run_names
from placelens.studies.cache import Dependency, DependencyStates, compute_digest
from placelens.studies.cache import DependencyKind as Kind
from placelens.utils.uris import WEB_SCHEMES

_MAX_HASHED_FILE_BYTES = 256 << 20
_NO_EDITS_STATE = "none"


class _MemoizedStore(Store):
    """A store that memoizes its listings, which checking a plan requests thousands of times."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.uri)
        # Instance attributes take precedence over the methods of the same name.
        vars(self.catalog).update(list_entries=cache(self.catalog.list_entries))
        vars(self).update(
            list_table_names=cache(self.list_table_names),
            list_computed_columns=cache(self.list_computed_columns),
            get_column_source_tables=cache(self.get_column_source_tables),
            list_vector_sets=cache(self.list_vector_sets),
        )


class DependencyTracker:
    """Computes the states of dependencies, and memoizes them until `invalidate_cache`.

    With `read_only`, a stale computed column is reported as changed instead of being refreshed.
    """

    def __init__(self, store: Store, *, read_only: bool) -> None:
        self._uncached_store = store
        self._read_only = read_only
        self._column_hashes: dict[tuple[str, int, str], str] = {}  # by table, table version and column
        self.invalidate_cache()

    def invalidate_cache(self) -> None:
        """Discards the memoized listings and states. Call it after every write to the store."""
        self.store: Store = _MemoizedStore(self._uncached_store)
        self._states: DependencyStates = {}
        self._staleness: dict[str, bool] = {}

    def get_states(self, dependencies: Iterable[Dependency]) -> DependencyStates:
        tables = self.store.list_table_names()
        states = {}
        for dependency in dependencies:
            if dependency not in self._states:
                table_exists = not dependency.table or dependency.table in tables
                state = self._compute_state(dependency) if table_exists else None
                self._states[dependency] = state
            states[dependency] = self._states[dependency]
        return states

    def find_upstream(self, dependency: Dependency) -> set[Dependency]:
        """Returns the step outputs whose rewriting could change `dependency`."""
        kind, name, table = dependency
        upstream = {dependency, Dependency(Kind.TABLE, table)}
        if table not in self.store.list_table_names():
            return upstream
        if kind == Kind.ENCODER:
            return {Dependency(Kind.VECTOR_SET, name, table)}
        if kind == Kind.ALL_VECTOR_SETS:
            for vector_set in self.store.list_vector_sets(table):
                upstream.add(Dependency(Kind.VECTOR_SET, vector_set.name, table))
        for computed in self.store.list_computed_columns(table):
            if kind == Kind.COLUMN and name in computed.columns:
                upstream.add(Dependency(Kind.COMPUTED_COLUMNS, computed.name, table))
                upstream.add(Dependency(Kind.PHOTO_COLUMNS, computed.name, table))
            if kind == Kind.COMPUTED_COLUMNS and name == computed.name:
                sources = self._index_by_lance_name()
                upstream.update(sources[source] for source in computed.inputs if source in sources)
        return upstream

    def _index_by_lance_name(self) -> dict[str, Dependency]:
        """Returns the dependency that each Lance table holds, by the names in `ComputedColumns.inputs`."""
        dependencies = {
            get_run_version_table(self.store, name).name: Dependency(Kind.RUN, name)
            for name in list_run_names(self.store)
        }
        for table in self.store.list_table_names():
            dependencies[table] = Dependency(Kind.TABLE, table)
            for computed in self.store.list_computed_columns(table):
                dependencies[computed.rows.name] = Dependency(Kind.COMPUTED_COLUMNS, computed.name, table)
            for columns in list_photo_columns(self.store, table):
                dependencies[columns.rows.name] = Dependency(Kind.PHOTO_COLUMNS, columns.name, table)
            for vector_set in self.store.list_vector_sets(table):
                dependencies[vector_set.rows.name] = Dependency(Kind.VECTOR_SET, vector_set.name, table)
        return dependencies

    def _compute_state(self, dependency: Dependency) -> str | None:
        kind, name, table = dependency
        match kind:
            case Kind.RELEASE:
                return version(name)
            case Kind.INPUT_FILE:
                return self._hash_input_file(name)
            case Kind.OUTPUT_FILE:
                return self._hash_file_listing(name)
            case Kind.TABLE:
                return str(self.store.table(name).version) if name in self.store.list_table_names() else None
            case Kind.PHOTO_FILES:
                return _make_unique_state() if self._has_edited_photos(table) else _NO_EDITS_STATE
            case Kind.COLUMN:
                return self._hash_column(name, table)
            case Kind.COMPUTED_COLUMNS:
                return self._hash_computed_columns(name, table)
            case Kind.VECTOR_SET:
                vector_set = self._find_vector_set(name, table)
                return _get_vector_set_state(vector_set) if vector_set else None
            case Kind.ALL_VECTOR_SETS:
                return compute_digest(list(map(_get_vector_set_state, self.store.list_vector_sets(table))))
            case Kind.ENCODER:
                vector_set = self._find_vector_set(name, table)
                return vector_set.fingerprint if vector_set else None
            case Kind.RUN:  # each training writes a new directory
                return (self.store.catalog.get_entry(f"runs/{name}") or {}).get("folder")
            case Kind.PHOTO_COLUMNS:
                columns = find_photo_columns(self.store, table, name)
                return f"{columns.settings['fingerprint']}-{columns.rows.version}" if columns else None
            case Kind.SEGMENTER:
                return (self.store.catalog.get_entry(f"segmenters/{name}") or {}).get("digest")
            case _:
                assert_never(kind)

    def _hash_input_file(self, path: str) -> str | None:
        """Hashes a file by its content, and a directory, a pattern or a large file by sizes and times."""
        if path.startswith(WEB_SCHEMES):
            return path
        if path.lower().endswith(".shp") and os.path.exists(path):  # its columns are in sidecar files
            files = sorted(file for file in Path(path).parent.iterdir() if file.stem == Path(path).stem)
            return compute_digest([hash_file(str(file)) or file.stat().st_mtime_ns for file in files])
        return hash_file(path) or self._hash_file_listing(path)

    def _hash_file_listing(self, path: str) -> str | None:
        """Hashes the names, sizes and modification times of the files at `path`. None if there is none."""
        digest = hashlib.sha256()
        has_files = False
        for _, file_signatures in find_files(path, excluded_directory=self.store.uri):
            has_files = True
            digest.update(ascii(file_signatures).encode())
        return digest.hexdigest() if has_files else None

    def _has_edited_photos(self, table: str) -> bool:
        """Returns whether any photo's file signature differs from the stored one."""
        photos = self.store.table(table)
        if not photos.has_photos:
            return False
        members = StoredShards(self.store, table).mark_unchanged_members()
        lister = FileLister()
        for rows in iterate_rows(photos, ["uri", "_stamp"], partial(members.has_bits, bits=MEMBER_FLAG)):
            signatures = lister.list_uris(rows["uri"])["_stamp"]
            if pc.any(pc.not_equal(signatures, rows["_stamp"].fill_null(""))).as_py():
                return True
        return False

    def _hash_column(self, name: str, table: str) -> str | None:
        """Hashes a column's values, so that a join which gives the same values retrains no head."""
        source_table = self.store.get_column_source_tables(table).get(name)
        if source_table is None:
            return None
        all_computed = self.store.list_computed_columns(table)
        if any(name in computed.columns and self._is_stale(computed) for computed in all_computed):
            if self._read_only:
                return _make_unique_state()
            refresh_computed_columns(self._uncached_store, table, [name])
            self.invalidate_cache()
        key = (source_table.name, source_table.version, name)
        if key not in self._column_hashes:
            rows = source_table.read(list(dict.fromkeys(["id", name])))
            self._column_hashes[key] = _hash_rows(rows)
        return self._column_hashes[key]

    def _hash_computed_columns(self, name: str, table: str) -> str | None:
        """Hashes the definition and the input versions that computed columns record themselves."""
        computed = find_computed_columns(self.store, table, name)
        if computed is None:
            return None
        if self._is_stale(computed):
            return _make_unique_state()
        return compute_digest([computed.definition, sorted(computed.inputs.items())])

    def _is_stale(self, computed: ComputedColumns) -> bool:
        """Returns whether `computed`, or any computed columns upstream of it, are out of date."""
        key = computed.rows.name
        if key not in self._staleness:
            self._staleness[key] = True  # ends the recursion on a cycle
            sources = [
                source
                for table in self.store.list_table_names()
                for source in self.store.list_computed_columns(table)
                if source.rows.name in computed.inputs
            ]
            self._staleness[key] = self.store.is_stale(computed) or any(map(self._is_stale, sources))
        return self._staleness[key]

    def _find_vector_set(self, name: str, table: str) -> VectorSet | None:
        vector_sets = self.store.list_vector_sets(table)
        return next((vector_set for vector_set in vector_sets if vector_set.name == name), None)


def hash_file(path: str) -> str | None:
    """Returns the SHA-256 of a local file, or None if `path` is not one or is too large to hash."""
    if not os.path.isfile(path) or os.path.getsize(path) > _MAX_HASHED_FILE_BYTES:
        return None
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _hash_rows(rows: pa.Table) -> str:
    """Returns a hash that does not depend on row order or chunking."""
    rows = rows.sort_by("id").combine_chunks()
    rows = pa.table(rows.columns, rows.column_names)  # drops the metadata, whose order varies
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return hashlib.sha256(sink.getvalue()).hexdigest()


def _get_vector_set_state(vector_set: VectorSet) -> str:
    return f"{vector_set.fingerprint}-{vector_set.rows.version}"


def _make_unique_state() -> str:
    """Returns a state that equals no recorded one, so that the dependency counts as changed."""
    return uuid.uuid4().hex
