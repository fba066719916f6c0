"""The columns that a table will have after an `add`. New values are parsed by their types."""

import copy
from collections.abc import Iterable
from contextlib import closing
from functools import cache, partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.column_types import TargetReadOptions
from placelens.formats.options import ReadOptions
from placelens.formats.stored_types import describe_type, is_code_column, parse_as_stored_type
from placelens.store import Store, Table
from placelens.store.column_statistics import has_values, read_integer_extremes
from placelens.store.names import find_column
from placelens.store.schemas import PHOTOS_SCHEMA
from placelens.store.table_draft import Dataset, TableDraft
from placelens.utils.arrays import Column
from placelens.utils.errors import PlacelensError, format_list


class StagedSchema:
    """Collects new, widened, replaced and dropped columns. It writes nothing until a commit.

    `replaced_names` are stored columns that take the source's type, or are dropped if no source has them.
    """

    def __init__(
        self, store: Store, table: Table, options: ReadOptions, replaced_names: Iterable[str] = ()
    ) -> None:
        self._store = store
        self._table = table
        self._options = options
        self.stored_types = {field.name: field.type for field in table.schema}
        self.types = dict(self.stored_types)
        self.cleared_names = set[str]()  # of the stored columns whose values are discarded
        self._replaced_names = {
            column for name in replaced_names if (column := find_column(name, self._list_user_columns()))
        }
        self._populated_names = set[str]()  # of the columns that have a staged value
        self._staged_extremes: dict[str, tuple[int, ...]] = {}
        self._source_types = dict(self.types)  # as they were before the current source
        self._has_stored_values = cache(partial(has_values, table))
        self._computed_names = [
            name for computed in store.list_computed_columns(table.name) for name in computed.columns
        ]

    @property
    def names(self) -> list[str]:
        return list(self.types)

    @property
    def has_photos(self) -> bool:
        return "_revision" in self.types

    def copy_state(self) -> Self:
        """Returns a copy that later changes do not affect."""
        duplicate = copy.copy(self)
        duplicate.types = dict(self.types)
        duplicate.cleared_names = set(self.cleared_names)
        duplicate._replaced_names = set(self._replaced_names)
        duplicate._populated_names = set(self._populated_names)
        duplicate._staged_extremes = dict(self._staged_extremes)
        return duplicate

    def start_source(self, text_names: Iterable[str] = ()) -> None:
        """`text_names` are columns of integers that this source is known to widen to text."""
        self.types |= dict.fromkeys(text_names, pa.string())
        self._source_types = dict(self.types)

    def add_photo_columns(self) -> None:
        self.types = {field.name: field.type for field in PHOTOS_SCHEMA} | self.types

    def build_read_options(self) -> ReadOptions:
        """Returns options with which a reader keeps the columns that are text now as text."""
        return TargetReadOptions(**vars(self._options), is_stored_as_text=self.copy_state().is_text_column)

    def is_text_column(self, name: str) -> bool:
        column = find_column(name, self.types)
        return column is not None and self.types[column] == pa.string() and self._has_final_type(column)

    def _list_user_columns(self) -> list[str]:
        return [name for name in self.types if not self._is_built_in(name)]

    def _is_built_in(self, name: str) -> bool:
        return name == "id" or name.startswith("_") or (self.has_photos and name in PHOTOS_SCHEMA.names)

    def _has_final_type(self, name: str) -> bool:
        """False for a column that is replaced, and for one without values, whose type was only a default."""
        if name in self._populated_names or self._is_built_in(name):
            return True
        return self._keeps_stored_values(name) and self._has_stored_values(name)

    def _keeps_stored_values(self, name: str) -> bool:
        return name in self.stored_types and name not in self.cleared_names | self._replaced_names

    def coerce_rows(self, rows: pa.Table, source: str) -> pa.Table:
        """Returns `rows` with the table's column names and types. `source` is for error messages."""
        user_names = [name for name in rows.column_names if not name.startswith("_")]
        if conflicts := [name for name in user_names if find_column(name, self._computed_names)]:
            raise PlacelensError(
                f"Table {self._table.name!r} computes {format_list(conflicts)} itself. Rename it in the file."
            )
        stored_names = {name.casefold(): name for name in self.types}
        columns = {}
        for source_name, values in zip(rows.column_names, rows.columns, strict=True):
            name = source_name if source_name in self.types else stored_names.get(source_name.casefold())
            columns[name or source_name] = self._coerce_column(name or source_name, values, source)
        return pa.table(columns)

    def preview_rows(self, rows: pa.Table, source: str) -> pa.Table:
        """Returns what `coerce_rows` would for a new source, and changes no type."""
        schema = self.copy_state()
        schema.start_source()
        return schema.coerce_rows(rows, source)

    def _coerce_column(self, name: str, values: Column, source: str) -> Column:
        is_empty = values.null_count == len(values)
        if name in self.types and values.type != self.types[name]:
            if name in self._replaced_names or not (is_empty or self._has_final_type(name)):
                self.cleared_names |= {name} & self.stored_types.keys()
            elif not (self._source_types.get(name) == pa.int64() and is_code_column(values)):
                values = self._parse_column(name, values, source)
        self.types[name] = values.type
        self._replaced_names.discard(name)
        if values.null_count < len(values):
            self._populated_names.add(name)
            if values.type == pa.int64():
                extremes = [*self._staged_extremes.get(name, ()), *pc.min_max(values).as_py().values()]
                self._staged_extremes[name] = (min(extremes), max(extremes))
        return values

    def _parse_column(self, name: str, values: Column, source: str) -> Column:
        try:
            return parse_as_stored_type(
                name, values, self.types[name], self._options, partial(self._read_extremes, name)
            )
        except PlacelensError as error:
            raise PlacelensError(
                f"Table {self._table.name!r} stores {name!r} as {describe_type(self.types[name])}. "
                f"In {source}, {error}\nTo change the column's type, `add` all of its files together, "
                f"this one first, with --replace-columns {name}"
            ) from error

    def _read_extremes(self, name: str) -> list[int]:
        stored = read_integer_extremes(self._table, name) if self._keeps_stored_values(name) else []
        return [*stored, *self._staged_extremes.get(name, ())]

    def keep_replaced_columns(self) -> None:
        """Leaves the replaced columns that no source has had so far as they are stored."""
        self._replaced_names.clear()

    def list_widened_text_columns(self) -> list[str]:
        """Returns the columns of integers that the current source has widened to text."""
        return [
            name
            for name, data_type in self._source_types.items()
            if data_type == pa.int64() and self.types[name] == pa.string() and name not in self.cleared_names
        ]

    def drop_replaced_columns(self) -> list[str]:
        """Stages the removal of the replaced columns that no source had, and returns notes on all changes."""
        notes = []
        if dropped_names := [name for name in self.types if name in self._replaced_names]:
            notes.append(f"Removed the columns {format_list(dropped_names)}, which the source does not have.")
        for name in dropped_names:
            del self.types[name]
        self.cleared_names.update(dropped_names)
        for name, stored_type in self.stored_types.items():
            data_type = self.types.get(name, stored_type)
            is_numeric_widening = data_type == pa.float64() and name not in self.cleared_names
            if data_type != stored_type and not is_numeric_widening and self._has_stored_values(name):
                notes.append(
                    f"Column {name!r} held {describe_type(stored_type)}, "
                    f"and holds {describe_type(data_type)} now."
                )
        return notes

    def create_draft(self, dataset: Dataset, provisional_names: Iterable[str] = ()) -> TableDraft:
        """Returns a draft with these columns. `provisional_names` were created early, with any type."""
        current_types = {field.name: field.type for field in dataset.schema}
        changed_names = [name for name in current_types if self.types.get(name) != current_types[name]]
        dropped_names = self.cleared_names | set(provisional_names).intersection(changed_names)
        for name in set(changed_names).intersection(self.types) - dropped_names:
            if current_types[name] != self.stored_types.get(name) or current_types[name] != pa.int64():
                raise PlacelensError(
                    f"Another command changed the type of column {name!r} of table {self._table.name!r}. "
                    "Run this one again."
                )
        types = {name: data_type for name, data_type in current_types.items() if name not in dropped_names}
        return TableDraft(self._table, dataset, types | self.types, dropped_names)

    def delete_outdated_vectors(self) -> None:
        """Deletes the vectors of the text columns whose values are discarded. Call it before the commit."""
        for vector_set in self._store.list_vector_sets(self._table.name):
            if vector_set.text_column and find_column(vector_set.text_column, self.cleared_names):
                vector_set.rows.delete_rows(vector_set.rows.read(["id"])["id"].combine_chunks())

    def commit_columns(self) -> None:
        """Changes the table's columns, and none of its rows."""

        def try_commit() -> None:
            with closing(self.create_draft(self._table.create_dataset())) as draft:
                draft.commit_version(np.empty(0, np.int64))

        self.delete_outdated_vectors()
        self._table.retry_write(try_commit)
