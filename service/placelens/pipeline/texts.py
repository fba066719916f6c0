"""The texts of a column as a job's rows. A text's revision is its hash."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.encoders.text import create_text_masker
from placelens.pipeline.encoder_config import EncoderConfig
from placelens.store import Store, VectorSet
from placelens.store.database import align_rows
from placelens.store.table import ROW_ID
from placelens.utils.arrays import find_differences, hash_to_ids, to_mask

_BATCH_ROWS = 65_536  # bounds the Python strings that exist at one time
_MAX_READ_BYTES = 2_000
_BYTES_PER_LINE = 60


@dataclass(frozen=True)
class PendingTextSearch:
    """The result of `find_pending_texts`, with the interface of a PendingPhotoSearch."""

    rows: pa.Table
    total_count: int
    distinct_count: int

    def __iter__(self) -> Iterator[NDArray[np.int64]]:
        yield self.rows[ROW_ID].to_numpy()

    def estimate_line_count(self) -> float:
        """Returns the mean length of the texts, as far as a model reads them, in lines."""
        lengths = pc.min_element_wise(pc.binary_length(self.rows["text"]), _MAX_READ_BYTES)
        return max(1, pc.mean(lengths).as_py() / _BYTES_PER_LINE)


def find_pending_texts(
    store: Store, table: str, config: EncoderConfig, vectors: VectorSet | None, ids: pa.Array | None = None
) -> tuple[pa.Table, int]:
    """Returns the rows that have no vector of their current text, and how many others have no text.

    The rows have `id`, `revision`, the masked `text`, and their own index as `_rowid`. `ids` None means all.
    """
    assert config.text
    rows = store.scan_table(table, ["id", config.text], ids=ids)
    rows = pa.table({"id": rows["id"], "text": rows[config.text].cast(pa.string())})
    texts = (text or "" for batch in rows.to_batches(_BATCH_ROWS) for text in batch["text"].to_pylist())
    rows = rows.append_column("revision", hash_to_ids(texts))
    if vectors:
        stored = align_rows(vectors.rows.read(["id", "revision"], keys=ids), rows["id"])
        has_vector = to_mask(stored["id"].is_valid())
        is_outdated = has_vector & find_differences(rows["revision"], stored["revision"])
        if is_outdated.any():  # the new text may fail or be empty, and the old vector must not stand for it
            vectors.rows.delete_rows(rows["id"].filter(is_outdated).combine_chunks())
        rows = rows.filter(is_outdated | ~has_vector)
    if config.mask:
        mask_text = create_text_masker(config.mask)
        masked = [
            pa.array([text and mask_text(text) for text in batch["text"].to_pylist()], pa.string())
            for batch in rows.to_batches(_BATCH_ROWS)
        ]
        rows = rows.set_column(1, "text", pa.chunked_array(masked, pa.string()))
    has_text = to_mask(pc.not_equal(pc.utf8_trim_whitespace(rows["text"]), ""))
    rows = rows.filter(has_text).combine_chunks()
    return rows.append_column(ROW_ID, pa.array(np.arange(len(rows)))), int(np.sum(~has_text))
