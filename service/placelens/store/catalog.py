"""The store's metadata: a key-value table of JSON values. `entries` has their types."""

import json
from typing import Any, NamedTuple

import pyarrow as pa

from placelens.store.schemas import FORMAT_VERSION
from placelens.store.table import Table
from placelens.store.table_snapshot import TableSnapshot


class _CachedEntries(NamedTuple):
    snapshot: TableSnapshot
    items: list[tuple[str, str]]  # (key, JSON text), sorted


class Catalog:
    """Reads and writes catalog entries. The entries are cached until the table changes."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._cache: _CachedEntries | None = None

    def list_entries(self, prefix: str = "") -> dict[str, Any]:
        """Returns the entries whose key starts with `prefix`, sorted and keyed by the rest of the key."""
        cache = self._cache  # one operation reads the catalog hundreds of times
        if cache is None or not cache.snapshot.is_current():
            snapshot = TableSnapshot(self.table)
            rows = self.table.read()
            items = sorted(zip(rows["key"].to_pylist(), rows["value"].to_pylist(), strict=True))
            cache = self._cache = _CachedEntries(snapshot, items)
        return {
            key.removeprefix(prefix): json.loads(text) for key, text in cache.items if key.startswith(prefix)
        }

    def get_entry(self, key: str) -> Any:
        """Returns the value of `key`, or None if it is not set."""
        return self.list_entries().get(key)

    def put_entry(self, key: str, value: Any) -> None:
        """Sets `key` to `value`, replacing any existing value."""
        self.put_if_absent("format", FORMAT_VERSION)
        self._write_entry(key, value, keep_existing=False)

    def put_if_absent(self, key: str, value: Any) -> Any:
        """Sets `key` unless it is set, and returns the stored value. Of concurrent writers, one wins."""
        if (existing := self.get_entry(key)) is not None:
            return existing
        if key != "format":
            self.put_if_absent("format", FORMAT_VERSION)
        self._write_entry(key, value, keep_existing=True)
        return self.get_entry(key)

    def delete_entry(self, key: str) -> None:
        self.table.delete_rows(pa.array([key]))

    def _write_entry(self, key: str, value: Any, *, keep_existing: bool) -> None:
        self.table.upsert_rows(
            pa.table({"key": [key], "value": [json.dumps(value)]}), keep_existing=keep_existing
        )
        self.table.compact_fragments()
