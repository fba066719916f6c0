"""Changes a table's columns, cells and rows in one commit, so that a kill leaves all changes or none."""

import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import lance
import numpy as np
import pyarrow as pa
from lance.commit import CommitConflictError
from lance.fragment import DeletionFile, FragmentMetadata, write_fragments
from lance.schema import LanceSchema
from numpy.typing import NDArray
from pyarrow import fs

from placelens.store.draft_schema import build_schema, list_field_ids
from placelens.store.erase import may_have_deleted_files
from placelens.store.fragments import check_version_exists, group_by_fragment
from placelens.store.row_ids import BATCH_ROWS, RowIds, get_row_ids
from placelens.store.table import FRAGMENT_ROWS, ROW_ID, Table, get_storage_options
from placelens.utils.uris import resolve_filesystem

Dataset = lance.LanceDataset  # one version of a table, which other packages only pass on
# Gets `_rowid` and some columns. Returns the new values of the columns that change, and which cells do.
CellUpdate = Callable[[pa.Table], tuple[pa.Table, dict[str, NDArray[np.bool_]]]]

_FRAGMENTS_PER_BATCH = BATCH_ROWS // FRAGMENT_ROWS


class TableDraft:
    """Data files that `commit_version` makes visible together. Call `close` when done.

    The table gets the columns `types`. Those in `cleared_names` lose their values, and any other stored
    column whose type differs is cast. The commit conflicts with every write since `dataset`. After a
    conflict, `rebase_onto` keeps the files that are still valid.
    """

    def __init__(
        self,
        table: Table,
        dataset: lance.LanceDataset,
        types: Mapping[str, pa.DataType],
        cleared_names: Collection[str] = (),
    ) -> None:
        self._table = table
        self._dataset = dataset
        self._types = dict(types)
        stored_types = {field.name: field.type for field in dataset.schema}
        self._readable_names = stored_types.keys() & types.keys() - set(cleared_names)
        self._retained_types = {
            name: data_type
            for name, data_type in types.items()
            if name in self._readable_names and stored_types[name] == data_type
        }
        # A column that is cast or cleared is a new field, which Lance requires every fragment to store.
        self._rewritten_names = [
            name for name in types if name in stored_types and name not in self._retained_types
        ]
        self._changes_schema = not self._retained_types.keys() == stored_types.keys() == types.keys()
        self._schema = build_schema(dataset, types, self._retained_types)
        self._filesystem, self._directory = resolve_filesystem(table.uri)
        self._new_fragments: list[FragmentMetadata] = []
        # By fragment id: its state in `dataset`, and its metadata after `update_rows`.
        self._updated_fragments: dict[int, tuple[str, FragmentMetadata]] = {}
        self._written_paths = set[str]()
        self._temporary_paths: list[str] = []
        self._target = self._open_target()

    def _open_target(self) -> lance.LanceDataset:
        """Returns `dataset` with the new schema: a detached version, which no reader opens."""
        target = self._dataset
        schemas = [self._schema] if self._changes_schema else []
        if self._rewritten_names:
            schemas.insert(0, build_schema(target, self._retained_types, self._retained_types))
        for schema in schemas:
            transaction = _build_transaction(
                target, [part.metadata for part in target.get_fragments()], schema
            )
            target = self._commit_transaction(target, transaction, is_detached=True)
            self._temporary_paths += [
                f"_versions/d{target.version}.manifest",
                f"_transactions/{transaction.read_version}-{transaction.uuid}.txn",
            ]
        return target

    def rebase_onto(self, dataset: lance.LanceDataset) -> bool:
        """Moves to a later version, where `update_rows` must be repeated. Returns False if it cannot."""
        is_same_schema = dataset.lance_schema == self._dataset.lance_schema
        if not (is_same_schema and dataset.max_field_id == self._dataset.max_field_id):
            return False
        if may_have_deleted_files(dataset, self._dataset.version):
            return False
        self._dataset = dataset
        self._target = self._open_target()
        states = {fragment.fragment_id: _dump_state(fragment) for fragment in dataset.get_fragments()}
        self._updated_fragments = {
            fragment_id: update
            for fragment_id, update in self._updated_fragments.items()
            if states.get(fragment_id) == update[0]
        }
        return True

    def append_rows(self, rows: pa.Table) -> None:
        """Writes new rows, which are null in the columns that they lack."""
        if not len(rows):
            return
        fragments = write_fragments(
            self._fill_columns(rows, self._types).cast(self._target.schema),
            self._target,
            max_rows_per_file=FRAGMENT_ROWS,
            storage_options=get_storage_options(self._table.uri),
        )
        self._new_fragments += fragments
        self._written_paths |= _list_data_paths(fragments)

    def _fill_columns(self, rows: pa.Table, names: Iterable[str]) -> pa.Table:
        """Returns the columns `names` with their new types, and nulls for those that `rows` lacks."""
        present_names = set(rows.column_names)
        return pa.table(
            {
                name: rows[name].cast(self._types[name])
                if name in present_names
                else pa.nulls(len(rows), self._types[name])
                for name in names
            }
        )

    def update_rows(self, row_ids: RowIds, columns: Sequence[str], update: CellUpdate) -> None:
        """Passes `columns` of the fragments that hold `row_ids` to `update`, and writes what it changes."""
        if self._rewritten_names:
            fragment_ids = set(self._dataset.fragment_ids())
        else:
            fragment_ids = set(group_by_fragment(self._dataset, row_ids))
        pending_ids = sorted(fragment_ids - self._updated_fragments.keys())
        names = list(dict.fromkeys([*columns, *self._rewritten_names]))
        for start in range(0, len(pending_ids), _FRAGMENTS_PER_BATCH):
            self._update_fragments(pending_ids[start : start + _FRAGMENTS_PER_BATCH], names, update)

    def _update_fragments(self, fragment_ids: list[int], names: list[str], update: CellUpdate) -> None:
        fragments = list(map(self._dataset.get_fragment, fragment_ids))
        stored_names = [name for name in names if name in self._readable_names]
        stored = self._dataset.scanner(columns=stored_names, with_row_id=True, fragments=fragments).to_table()
        current = self._fill_columns(stored, names).append_column(ROW_ID, stored[ROW_ID])
        rows, changed_cells = update(current)
        end = 0
        for fragment in fragments:
            start = end
            end += fragment.count_rows()
            masks = {name: mask[start:end] for name, mask in changed_cells.items() if mask[start:end].any()}
            masks |= dict.fromkeys(self._rewritten_names, np.ones(end - start, bool))
            metadata = fragment.metadata
            if masks:
                values = {name: (rows if name in rows.column_names else current)[name] for name in masks}
                changes = pa.table({ROW_ID: current[ROW_ID]} | values)[start:end]
                changes = changes.filter(np.logical_or.reduce(list(masks.values())))
                metadata, _ = self._target.get_fragment(fragment.fragment_id).update_columns(changes)
                self._written_paths |= _list_data_paths([metadata]) - _list_data_paths([fragment.metadata])
            self._updated_fragments[fragment.fragment_id] = _dump_state(fragment), metadata

    def commit_version(self, removed_row_ids: RowIds) -> RowIds:
        """Commits the changes, without the rows `removed_row_ids`. Returns the appended rows' ids."""
        if self._rewritten_names:
            self.update_rows(np.empty(0, np.int64), [], lambda current: (current, {}))
        if not (self._changes_schema or self._written_paths or len(removed_row_ids)):
            return np.empty(0, np.int64)
        fragments = {fragment.fragment_id: fragment.metadata for fragment in self._dataset.get_fragments()}
        fragments |= {fragment_id: metadata for fragment_id, (_, metadata) in self._updated_fragments.items()}
        for fragment_id, (offsets, _) in group_by_fragment(self._dataset, removed_row_ids).items():
            deletion_file = self._write_deletion_file(self._dataset.get_fragment(fragment_id), offsets)
            fragments[fragment_id] = replace(fragments[fragment_id], deletion_file=deletion_file)
        transaction = _build_transaction(
            self._dataset, [*fragments.values(), *self._new_fragments], self._schema
        )
        check_version_exists(self._table, self._dataset)
        written_paths = self._written_paths
        self._written_paths = set()  # a commit that raises may have succeeded, so `close` must keep its files
        try:
            committed = self._commit_transaction(self._dataset, transaction, is_detached=False)
        except CommitConflictError:
            self._written_paths = written_paths
            raise
        self._written_paths = written_paths - _list_data_paths(transaction.operation.fragments)
        if not self._new_fragments:
            return np.empty(0, np.int64)
        appended = committed.get_fragments()[-len(self._new_fragments) :]
        return get_row_ids(committed.scanner(columns=[], with_row_id=True, fragments=appended).to_table())

    def _write_deletion_file(
        self, fragment: lance.LanceFragment, offsets: NDArray[np.uint64]
    ) -> DeletionFile | None:
        if metadata := fragment.delete_rows(offsets.tolist()):
            return metadata.deletion_file
        # Lance writes no file if no row is left, and a `Merge` must list every fragment.
        all_offsets = pa.table({"row_id": np.arange(fragment.physical_rows, dtype=np.uint32)})
        all_offsets = all_offsets.cast(pa.schema([pa.field("row_id", pa.uint32(), nullable=False)]))
        deletion_file = DeletionFile(self._dataset.version, secrets.randbits(63), "array", len(all_offsets))
        path = f"{self._directory}/{deletion_file.path(fragment.fragment_id)}"
        if isinstance(self._filesystem, fs.LocalFileSystem):
            self._filesystem.create_dir(path.rpartition("/")[0])
        with (
            self._filesystem.open_output_stream(path) as file,
            pa.ipc.new_file(file, all_offsets.schema) as writer,
        ):
            writer.write_table(all_offsets)
        return deletion_file

    def _commit_transaction(
        self, dataset: lance.LanceDataset, transaction: lance.Transaction, *, is_detached: bool
    ) -> lance.LanceDataset:
        options = get_storage_options(self._table.uri)
        return lance.LanceDataset.commit(dataset, transaction, storage_options=options, detached=is_detached)

    def close(self) -> None:
        """Deletes the files that were not committed."""
        for path in (*self._temporary_paths, *self._written_paths):
            with suppress(OSError):
                self._filesystem.delete_file(f"{self._directory}/{path}")


def _build_transaction(
    dataset: lance.LanceDataset, fragments: list[FragmentMetadata], schema: LanceSchema
) -> lance.Transaction:
    """Leaves out the data files that hold only dropped columns."""
    field_ids = set(list_field_ids(schema.fields()))
    fragments = [
        replace(fragment, files=[file for file in fragment.files if field_ids.intersection(file.fields)])
        for fragment in fragments
    ]
    return lance.Transaction(dataset.version, lance.LanceOperation.Merge(fragments, schema))


def _dump_state(fragment: lance.LanceFragment) -> str:
    metadata = fragment.metadata
    return repr((metadata.files, metadata.overlays, metadata.deletion_file))


def _list_data_paths(fragments: Iterable[FragmentMetadata]) -> set[str]:
    return {f"data/{file.path}" for fragment in fragments for file in fragment.files}
