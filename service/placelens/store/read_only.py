"""A store that returns current values without writing to its files."""

import os
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from placelens.store.computed import get_computed_table, write_computed_columns
from placelens.store.database import Store
from placelens.store.schemas import BASE_SCHEMA
from placelens.store.table import Result, Table
from placelens.store.table_snapshot import TableSnapshot
from placelens.utils.errors import PlacelensError


class _PrivateTable(Table):
    """Stands in for a table of computed columns for as long as `original` is that table's latest version.

    Its temporary directory is deleted when no reader refers to it any more.
    """

    def __init__(self, original: TableSnapshot) -> None:
        super().__init__(tempfile.mkdtemp(prefix="placelens-"), original.table.name, BASE_SCHEMA)
        weakref.finalize(self, shutil.rmtree, self.root, ignore_errors=True)
        self.is_replaced = False  # by a later copy
        self._original = original
        self._version_offset = (1 + secrets.randbits(30)) << 32

    @property
    def version(self) -> int:
        """A number that no other table of this name has, because dependent columns record it."""
        return self._version_offset + super().version

    def is_superseded(self) -> bool:
        return self.is_replaced or not self._original.is_current()


class _SharedTable(Table):
    """A table in the store's own directory."""

    is_read_only = True

    def __init__(
        self, root: str, name: str, schema: pa.Schema, *, must_exist: bool, copies: dict[str, _PrivateTable]
    ) -> None:
        super().__init__(root, name, schema, must_exist=must_exist)
        self._copies = copies

    def is_superseded(self) -> bool:
        return self.name in self._copies

    def clean_up_store_if_due(self) -> None:
        pass

    def retry_write(self, write: Callable[[], Result]) -> Result:
        raise _make_error(self.root)


class ReadOnlyStore(Store):
    """Recomputes stale computed columns into private temporary tables, and rejects other writes."""

    is_read_only = True

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._copies: dict[str, _PrivateTable] = {}
        self._pending_originals: dict[str, TableSnapshot] = {}  # of the tables being recomputed
        super().__init__(location)

    def open_lance_table(
        self, name: str, schema: pa.Schema = BASE_SCHEMA, *, must_exist: bool = False
    ) -> Table:
        if (copy := self._copies.get(name)) is not None:
            if not copy.is_superseded():
                return copy
            # A `forget` supersedes every copy, so the others are not left waiting for their next use.
            for other in list(self._copies.values()):
                if other.is_superseded():
                    self._copies.pop(other.name, None)
        return _SharedTable(self.uri, name, schema, must_exist=must_exist, copies=self._copies)

    @contextmanager
    def lock_computed_columns(self, table: str, name: str) -> Iterator[None]:
        with super().lock_computed_columns(table, name):
            shared_table = get_computed_table(self.uri, table, name)
            # Taken before the definition is read, so that a new definition supersedes the copy.
            self._pending_originals[shared_table.name] = TableSnapshot(shared_table)
            try:
                yield
            finally:
                self._pending_originals.pop(shared_table.name, None)

    def _write_computed_columns(
        self,
        computed_table: Table,
        iterate_batches: Callable[[], Iterator[pa.Table]],
        definition: dict[str, Any],
        inputs: dict[str, int],
        build_indexes: bool,
    ) -> None:
        if (original := self._pending_originals.get(computed_table.name)) is None:
            raise _make_error(self.uri)
        copy = _PrivateTable(original)
        write_computed_columns(copy, iterate_batches, definition, inputs, build_indexes=build_indexes)
        previous = self._copies.get(copy.name)
        self._copies[copy.name] = copy
        if previous is not None:
            previous.is_replaced = True


def _make_error(uri: str) -> PlacelensError:
    return PlacelensError(f"Cannot write to {uri}, which is open with --read-only.")
