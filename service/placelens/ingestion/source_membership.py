"""Tracks which files list each row, in `_source`: the hashes of their locations, joined by commas."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.files import read_file_signatures
from placelens.formats.memory_tables import MEMORY_SOURCE
from placelens.ingestion.rows import Mask, put_column
from placelens.ingestion.staged_table import StagedTable
from placelens.ingestion.value_keys import is_generated_id
from placelens.ingestion.writer import SOURCE_COLUMN, find_changes
from placelens.store.row_ids import RowFlags, RowIds, get_row_ids, iterate_selected_rows, read_optional_rows
from placelens.utils.arrays import Column, hash_to_ids, to_mask
from placelens.utils.errors import PlacelensError
from placelens.utils.uris import canonicalize_location

_LISTED = 1
_UNTRACKED_SOURCE = "untracked"  # in place of the key of a source that records none, such as `collect`


class SourceMembership:
    """The rows that one file lists now, and those that it listed before.

    Rows without ids of their own are identified by their content, so a corrected row looks new.
    `has_content_ids` makes the file's former rows leave the table; otherwise they are only reported.
    """

    def __init__(
        self, table: StagedTable, source: str, *, sheet: str | None, has_content_ids: bool = False
    ) -> None:
        self._table = table
        self._source = source
        self._location = canonicalize_location(source)
        self._has_content_ids = has_content_ids
        self._key = hash_to_ids([self._location + (sheet or "").strip().casefold()])[0].as_py()
        self._listed = RowFlags()
        self._retained_count = 0
        self._has_released_key = bool(sheet) and has_content_ids and self._adopt_released_key()

    def _adopt_released_key(self) -> bool:
        """Uses the file's key without the sheet, if rows have it from the first release. Returns whether."""
        key = hash_to_ids([self._location])[0].as_py()
        if self._table.store.catalog.get_entry(f"sources/{self._table.name}/{key}") is not None:
            return False  # that release recorded no locations
        for rows in self._table.iterate_stored_rows([SOURCE_COLUMN]):
            if to_mask(pc.match_substring(rows[SOURCE_COLUMN], key)).any():
                self._key = key
                return True
        return False

    def start_pass(self) -> None:
        self._listed = RowFlags()
        self._retained_count = 0

    def has_listed_rows(self, row_ids: RowIds) -> Mask:
        """Returns for each of `row_ids` whether this file has listed it before."""
        if SOURCE_COLUMN not in self._table.schema.names:
            return np.zeros(len(row_ids), bool)
        return self._is_member(self._table.read_rows(row_ids, [SOURCE_COLUMN])[SOURCE_COLUMN])

    def is_only_source(self, row_ids: RowIds) -> Mask:
        """Returns for each of the stored `row_ids` whether this file has listed it, and no other source."""
        if SOURCE_COLUMN not in self._table.schema.names:
            return np.zeros(len(row_ids), bool)
        return to_mask(pc.equal(self._table.read_rows(row_ids, [SOURCE_COLUMN])[SOURCE_COLUMN], self._key))

    def mark_rows(
        self,
        rows: pa.Table,
        row_ids: RowIds,
        *,
        is_only_source: bool = False,
        has_source_values: Mask | None = None,
    ) -> pa.Table:
        """Returns `rows` with this file among their sources. `row_ids` has -1 for a new row.

        `has_source_values` tells which stored rows have had a source, even if none is recorded.
        """
        self._listed.set_bits(row_ids[self._table.is_stored(row_ids)], _LISTED)
        self._table.schema.types.setdefault(SOURCE_COLUMN, pa.string())
        if is_only_source or not (row_ids >= 0).any():
            return put_column(rows, SOURCE_COLUMN, pa.repeat(self._key, len(rows)))
        sources = read_optional_rows(self._table, row_ids, [SOURCE_COLUMN])[SOURCE_COLUMN]
        if has_source_values is not None:
            sources = pc.coalesce(sources, pc.if_else(has_source_values, _UNTRACKED_SOURCE, None))
        is_member = self._is_member(sources)
        self._retained_count += int(is_member.sum())
        extended = pc.coalesce(pc.binary_join_element_wise(sources, self._key, ","), self._key)
        return put_column(rows, SOURCE_COLUMN, pc.if_else(is_member, sources, extended))

    def _is_listed(self, row_ids: RowIds) -> Mask:
        return self._listed.has_bits(row_ids, _LISTED)

    def _is_member(self, sources: Column) -> Mask:
        return to_mask(pc.match_substring(sources, self._key))

    def finish_source(self, notes: list[str]) -> None:
        """Removes or reports the rows that the file no longer lists. Call it once all files are staged."""
        # A manifest that shares no row with its former content is a new batch of photos under an old name.
        if self._table.schema.has_photos and not (self._has_content_ids or self._retained_count):
            return
        if not len(row_ids := self._find_unlisted_rows()):
            return
        # A file whose rows had generated ids, and that has its own now, would store each row twice.
        has_gained_ids = not self._retained_count and self._has_generated_ids(row_ids)
        if not (self._has_content_ids or has_gained_ids):
            self._report_rows(row_ids, notes)
        elif self._retained_count:
            self._leave_rows(row_ids, notes)
        else:
            raise PlacelensError(
                f"{self._source} previously added {len(row_ids):,} rows to table {self._table.name!r}, "
                f"and now contains none of {'them' if self._has_content_ids else 'their ids'}.\n"
                "Add --replace to swap the table's rows for these, or rename the file to keep both."
            )

    def _find_unlisted_rows(self) -> RowIds:
        """Returns the stored rows that this source listed before, and does not list now."""
        parts = [
            get_row_ids(rows)[self._is_member(rows[SOURCE_COLUMN])]
            for rows in self._table.iterate_stored_rows([SOURCE_COLUMN], self._is_listed)
        ]
        return np.concatenate([np.empty(0, np.int64), *parts])

    def _has_generated_ids(self, row_ids: RowIds) -> bool:
        return bool(is_generated_id(self._table.read_rows(row_ids[:1], ["id"])["id"]).all())

    def _report_rows(self, row_ids: RowIds, notes: list[str]) -> None:
        example = self._table.read_rows(row_ids[:1], ["id"])["id"][0]
        hint = "`forget` removes them" if self._table.schema.has_photos else "--replace removes them"
        notes.append(
            f"{self._source} no longer has {len(row_ids):,} rows that it added, such as id {example}. "
            f"They are still stored; {hint}."
        )

    def _leave_rows(self, row_ids: RowIds, notes: list[str]) -> None:
        """Takes this file out of the rows' sources, and removes the rows that have no other source."""
        former_keys = {self._key, *self._find_former_keys()}
        removed_count = 0
        for stored in iterate_selected_rows(self._table, row_ids, ["id", SOURCE_COLUMN]):
            remaining_sources = [
                ",".join(key for key in sources.split(",") if key not in former_keys)
                for sources in stored[SOURCE_COLUMN].to_pylist()
            ]
            is_shared = np.array(list(map(bool, remaining_sources)), bool)
            rows = pa.table({"id": stored["id"], SOURCE_COLUMN: pa.array(remaining_sources, pa.string())})
            self._table.stage_changes(
                find_changes(self._table, rows.filter(is_shared), stored.filter(is_shared))
            )
            self._table.removed_row_ids.append(get_row_ids(stored)[~is_shared])
            removed_count += int((~is_shared).sum())
        if removed_count:
            notes.append(f"Removed {removed_count:,} rows that {self._source} no longer has.")
        if shared_count := len(row_ids) - removed_count:
            notes.append(
                f"Kept {shared_count:,} rows that {self._source} no longer has: another file has them."
            )

    def _find_former_keys(self) -> set[str]:
        """Returns this file's keys from before it was renamed: of missing files with no row of their own."""
        locations = self._table.store.catalog.list_entries(f"sources/{self._table.name}/")
        signatures = read_file_signatures(list(locations.values()))
        keys = {key for key, signature in zip(locations, signatures, strict=True) if signature is None}
        for rows in self._table.iterate_stored_rows([SOURCE_COLUMN]) if keys else ():
            other_sources = rows[SOURCE_COLUMN].filter(~self._is_member(rows[SOURCE_COLUMN]))
            keys -= set(pc.list_flatten(pc.split_pattern(other_sources.unique(), ",")).to_pylist())
        return keys

    def commit_location(self) -> None:
        """Records where a file without ids is, so that a later `add` can tell that it was renamed."""
        if self._has_content_ids and not self._has_released_key and read_file_signatures([self._location])[0]:
            self._table.store.catalog.put_if_absent(f"sources/{self._table.name}/{self._key}", self._location)


class MemoryMembership(SourceMembership):
    """All in-memory tables share one key, which keeps their rows when a file no longer lists them.

    One such table cannot be told from another, so none removes the rows of an earlier one.
    """

    def __init__(self, table: StagedTable, *, has_content_ids: bool) -> None:
        super().__init__(table, MEMORY_SOURCE, sheet=None, has_content_ids=has_content_ids)
        self._key = hash_to_ids([MEMORY_SOURCE])[0].as_py()

    def is_only_source(self, row_ids: RowIds) -> Mask:
        return np.zeros(len(row_ids), bool)

    def finish_source(self, notes: list[str]) -> None:
        if self._has_content_ids and (kept_count := len(self._find_unlisted_rows())):
            notes.append(
                f"Kept {kept_count:,} rows from earlier in-memory tables. Without ids, an edited row is "
                "added as a new one: choose --id, or add --replace to store only these rows."
            )

    def commit_location(self) -> None:
        pass
