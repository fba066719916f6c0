"""Decides what becomes of a manifest's rows whose file does not exist."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.batches import RestartRequiredError
from placelens.formats.signatures import has_prefix
from placelens.ingestion.matching import get_file_names
from placelens.ingestion.rows import Mask
from placelens.ingestion.staged_table import StagedTable
from placelens.store.row_ids import RowIds
from placelens.utils.arrays import find_indices, to_mask
from placelens.utils.errors import PlacelensError
from placelens.utils.uris import BUCKET_SCHEMES, WEB_SCHEMES


class MissingFiles:
    """Missing files get rows, since their disk may be elsewhere, except in a file of labels.

    A manifest is a file of labels if every photo of it that exists is in the table already.
    """

    def __init__(self, source: str) -> None:
        self._source = source
        self._is_label_file = False
        self.start_pass()

    def start_pass(self) -> None:
        if self._is_label_file:  # the counts of the pass that showed this are final
            return
        self._missing_count = 0
        self._first_missing_uri = ""
        self._new_missing_count = 0
        self._new_missing_uris = pa.chunked_array([], pa.string())  # of the first batch that has any
        self._existing_count = 0
        self._new_existing_count = 0

    def select_rows(self, listing: pa.Table, row_ids: RowIds, is_repeat: Mask) -> Mask:
        """Returns which rows of `listing` to stage. `row_ids` has -1 for a new row."""
        uris = listing["uri"]
        has_uri = to_mask(uris.is_valid()) & ~is_repeat
        is_missing = has_uri & to_mask(listing["_stamp"].is_null()) & ~has_prefix(uris, WEB_SCHEMES)
        # An object may be readable although its bucket cannot be listed.
        is_new_missing = is_missing & (row_ids < 0) & ~has_prefix(uris, BUCKET_SCHEMES)
        if self._is_label_file:
            return ~is_new_missing
        if is_missing.any() and not self._missing_count:
            self._first_missing_uri = uris[int(is_missing.argmax())].as_py()
        if not self._new_missing_count:
            self._new_missing_uris = uris.filter(is_new_missing)
        self._missing_count += int(is_missing.sum())
        self._new_missing_count += int(is_new_missing.sum())
        self._existing_count += int((has_uri & ~is_missing).sum())
        self._new_existing_count += int((has_uri & ~is_new_missing & (row_ids < 0)).sum())
        return np.ones(len(listing), bool)

    def finish_pass(self) -> None:
        """Requires a restart if the pass has staged missing files of a file of labels."""
        is_label_file = self._existing_count and not self._new_existing_count
        if is_label_file and self._new_missing_count and not self._is_label_file:
            self._is_label_file = True
            raise RestartRequiredError

    def finish_source(
        self, table: StagedTable, is_listed: Callable[[RowIds], Mask], notes: list[str]
    ) -> None:
        """Reports the missing files. Call it once all sources are staged."""
        if self._is_label_file:
            notes.append(
                f"Left out {self._new_missing_count:,} rows of {self._source} that name neither "
                f"a stored photo nor a file, such as {self._new_missing_uris[0]}."
            )
            return
        if self._new_missing_count and not self._existing_count:
            self._reject_stored_names(table, is_listed)
        if self._missing_count:
            notes.append(
                f"{self._missing_count:,} of the {self._missing_count + self._existing_count:,} files in "
                f"{self._source} do not exist, such as {self._first_missing_uri}. "
                "Relative paths start at the manifest's directory."
            )

    def _reject_stored_names(self, table: StagedTable, is_listed: Callable[[RowIds], Mask]) -> None:
        """Raises if the table has photos with the missing files' names, which the manifest likely means."""
        names = get_file_names(self._new_missing_uris)
        for rows in table.iterate_rows(["uri"], is_listed):
            if (is_same_name := to_mask(pc.is_in(get_file_names(rows["uri"]), names))).any():
                stored_uris = rows["uri"].filter(is_same_name)[:1]
                (index,) = find_indices(get_file_names(stored_uris), names)
                raise PlacelensError(
                    f"None of the files in {self._source} exists. It names {self._new_missing_uris[index]}, "
                    f"and table {table.name!r} has {stored_uris[0]}.\n"
                    "Relative paths start at the manifest's directory: move it, or correct its paths."
                )
