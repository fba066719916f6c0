"""Tracks which stored rows a source has listed, and checks that later rows for them agree."""

import tempfile
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from placelens.formats.exif import GEOTAG_COLUMNS
from placelens.ingestion.matching import build_id_conflict_error
from placelens.ingestion.rows import Mask, build_duplicate_error, get_compared_columns
from placelens.ingestion.staged_table import StagedTable
from placelens.store.key_index import KeyIndex
from placelens.store.row_ids import RowFlags, RowIds
from placelens.utils.arrays import find_differences, to_mask

_TRACKED_BIT = 1 << len(GEOTAG_COLUMNS)  # each lower bit: whether the first occurrence had that geotag
_MAX_LOG_BYTES_IN_MEMORY = 4 << 20


class SourceRowTracker:
    """The state of one pass over a source. It takes a byte for each stored row. Call `close` when done."""

    def __init__(self, table: StagedTable) -> None:
        self.source_row_count = 0
        self._table = table
        self._flags = RowFlags()
        self._source_ids = KeyIndex(table, "source_id")
        # The row id of each source row. Only error messages read it.
        self._log = tempfile.SpooledTemporaryFile(_MAX_LOG_BYTES_IN_MEMORY)  # noqa: SIM115

    def close(self) -> None:
        self._log.close()

    def is_tracked(self, row_ids: RowIds) -> Mask:
        """Returns whether the source has listed each of `row_ids` in this pass."""
        return self._flags.has_bits(row_ids, _TRACKED_BIT)

    def iterate_row_ids(self) -> Iterator[RowIds]:
        return self._flags.iterate_row_ids(_TRACKED_BIT)

    def add_rows(self, listing: pa.Table, row_ids: RowIds, *, has_source_ids: bool) -> None:
        """Registers first occurrences. With `has_source_ids`, their ids were stored as `source_id`."""
        bits = np.full(len(listing), _TRACKED_BIT, np.uint8)
        for bit, name in enumerate(GEOTAG_COLUMNS):
            if name in listing.column_names:
                bits |= to_mask(listing[name].is_valid()).astype(np.uint8) << bit
        self._flags.set_bits(row_ids, bits)
        if has_source_ids:
            self._source_ids.add_keys(listing["id"], row_ids)

    def log_source_rows(self, row_ids: RowIds) -> None:
        """Records the row id, or -1, of each of the source's next rows."""
        self._log.write(row_ids.astype(np.int64).tobytes())
        self.source_row_count += len(row_ids)

    def find_by_source_id(self, ids: pa.ChunkedArray) -> RowIds:
        return self._source_ids.find_row_ids(ids)

    def check_duplicates(
        self,
        repeats: pa.Table,
        row_ids: RowIds,
        *,
        source_indices: RowIds,
        ignored_columns: Sequence[str],
        has_source_ids: bool,
    ) -> None:
        """Raises unless each of `repeats` equals the first occurrence, which is stored at its row id."""
        names = get_compared_columns(repeats, ignored_columns)
        stored_names = {name: name for name in names}
        if has_source_ids:
            stored_names["id"] = "source_id"
            stored_names.pop("source_id", None)
        stored = self._table.read_rows(row_ids, list({"id", "uri", *stored_names.values()}))
        is_live = to_mask(stored["id"].is_valid())
        for name, stored_name in stored_names.items():
            is_different = find_differences(repeats[name], stored[stored_name].cast(repeats[name].type))
            if name in GEOTAG_COLUMNS:  # the stored value may be from EXIF or from another manifest
                was_provided = self._flags.has_bits(row_ids, 1 << GEOTAG_COLUMNS.index(name))
                is_different = np.where(was_provided, is_different, to_mask(repeats[name].is_valid()))
            elif name == "uri":
                is_different &= to_mask(repeats["uri"].is_valid())
            if not (is_different := is_different & is_live).any():
                continue
            index = int(is_different.argmax())
            uri = repeats["uri"][index].as_py()
            stored_uri = stored["uri"][index].as_py()
            if name == "id" and uri != stored_uri:  # the id is the stored id of a row that has another here
                raise build_id_conflict_error(repeats["id"][index].as_py(), stored_uri, uri)
            key = "id" if "id" in repeats.column_names and name != "id" else "uri"
            indices = (self._find_source_index(int(row_ids[index])), int(source_indices[index]))
            raise build_duplicate_error(indices, key=key, value=repeats[key][index].as_py(), column=name)

    def _find_source_index(self, row_id: int) -> int:
        self._log.seek(0)
        return int((np.frombuffer(self._log.read(), np.int64) == row_id).argmax())
