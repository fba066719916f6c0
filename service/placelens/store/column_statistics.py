"""Facts about the values of one stored column, computed in bounded memory."""

import pyarrow.compute as pc

from placelens.store.table import Table, retry_on_missing_version, stream_batches

_BATCH_ROWS = 8_192


@retry_on_missing_version
def has_values(table: Table, column: str) -> bool:
    """Whether any row has a value in `column`. It stops reading at the first one."""
    if (dataset := table.open_dataset()) is None:
        return False
    if not dataset.head(1, columns=[column])[column].null_count and dataset.count_rows():
        return True
    return any(batch[0].null_count < len(batch) for batch in stream_batches(dataset, [column], _BATCH_ROWS))


@retry_on_missing_version
def read_integer_extremes(table: Table, column: str) -> list[int]:
    """Returns values of the integer `column` that include its minimum and maximum."""
    bounds = (pc.min_max(rows[column]).as_py() for rows in table.iterate_batches([column]))
    return [value for bound in bounds for value in bound.values() if value is not None]
