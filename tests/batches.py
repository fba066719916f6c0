"""Makes small sources take the code paths of large ones."""

import pytest

from placelens.formats import batches, column_types, delimited, manifests
from placelens.store import key_index, row_ids

HEAD_ROWS = 2


def set_batch_rows(patch: pytest.MonkeyPatch, batch_rows: int) -> None:
    """`HEAD_ROWS` affects inference, so a reference run must call this too, with a large `batch_rows`."""
    patch.setattr(batches, "BATCH_ROWS", batch_rows)
    patch.setattr(row_ids, "BATCH_ROWS", batch_rows)
    patch.setattr(column_types, "HEAD_ROWS", HEAD_ROWS)
    patch.setattr(delimited, "_CHUNK_BYTES", 16 * batch_rows)
    patch.setattr(manifests, "_MIN_LAST_BLOCK_ROWS", 3)
    patch.setattr(manifests, "_PARQUET_CHUNK_ROWS", batch_rows)
    patch.setattr(key_index, "_MIN_SPILLED_ROWS", 2 * batch_rows)
    patch.setattr(key_index, "_MAX_SCANNED_KEYS", batch_rows // 2)
