"""Tells a corrected table from an unrelated one when both number their rows, and so have the same ids."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.memory_tables import MEMORY_SOURCE
from placelens.formats.text_columns import as_text, match_pattern
from placelens.ingestion.source_membership import SourceMembership
from placelens.ingestion.staged_table import StagedTable
from placelens.ingestion.value_keys import is_scalar_column, list_value_columns
from placelens.store.names import find_column
from placelens.utils.arrays import Column, find_indices, to_mask
from placelens.utils.errors import PlacelensError

_SAMPLE_ROWS = 2000
_MAX_NUMBERS_PER_ROW = 10  # a filtered export has gaps in its numbering
# Cohen's kappa, pooled over the columns. It is 0 for unrelated rows, and 0.5 if one of two columns is new.
_MIN_AGREEMENT = 0.3


def check_numbered_ids(
    table: StagedTable,
    rows: pa.Table,
    source: str,
    membership: SourceMembership,
    replaced_names: Sequence[str],
) -> None:
    """Raises if `rows` would overwrite another source's rows, with which they share only their numbers."""
    is_empty = not (table.first_new_row_id or table.batches)
    if is_empty or not list_value_columns(rows.column_names) or not _are_row_numbers(rows["id"]):
        return
    row_ids = table.find_row_ids("id", rows["id"])
    indices = np.flatnonzero(row_ids >= 0)
    indices = indices[:: len(indices) // _SAMPLE_ROWS + 1]
    if source != MEMORY_SOURCE:  # all in-memory tables share one key
        indices = indices[~membership.has_listed_rows(row_ids[indices])]
    if "uri" in table.schema.names and table.schema.has_photos:  # there, an id names a photo
        indices = indices[to_mask(table.read_rows(row_ids[indices], ["uri"])["uri"].is_null())]
    sample = table.schema.preview_rows(rows.take(indices), source)
    names = [
        name
        for name in list_value_columns(sample.column_names)
        if name in table.schema.names
        and is_scalar_column(sample[name])
        and not find_column(name, replaced_names)
    ]
    if len(indices) < 2 or len(names) < (2 if source == MEMORY_SOURCE else 1):
        return
    stored = table.read_rows(row_ids[indices], names)
    names = [name for name in names if is_scalar_column(stored[name])]
    agreements = np.array([_measure_agreement(stored[name], sample[name]) for name in names]).reshape(-1, 2)
    observed, possible = agreements.sum(axis=0)
    if observed >= _MIN_AGREEMENT * possible - 1e-9:
        return
    name = names[int(np.diff(agreements).argmax())]
    index = int(to_mask(pc.not_equal(as_text(stored[name]), as_text(sample[name]))).argmax())
    raise PlacelensError(
        f"{source} numbers its rows, and table {table.name!r} has other rows with the same ids. For id "
        f"{sample['id'][index]}, {name} is {stored[name][index].as_py()!r} in the table and "
        f"{sample[name][index].as_py()!r} in the source.\n"
        "To keep both, choose another --id or --table, or rename the id column. To overwrite the stored "
        f"values, add --replace, or --replace-columns for each of {', '.join(names)}."
    )


def _are_row_numbers(ids: Column) -> bool:
    if not to_mask(match_pattern(ids, "0|[1-9][0-9]{0,11}")).all() or not len(ids):
        return False
    bounds = pc.min_max(ids.cast(pa.int64())).as_py()
    has_first_number = bounds["min"] <= 1 or len(ids) >= _MAX_NUMBERS_PER_ROW
    return has_first_number and bounds["max"] <= _MAX_NUMBERS_PER_ROW * len(ids)


def _measure_agreement(stored: Column, values: Column) -> tuple[float, float]:
    """Returns the number of equal cells beyond chance, and its maximum. Nulls are skipped."""
    is_compared = pc.and_(stored.is_valid(), values.is_valid())
    texts = pa.chunked_array(
        [as_text(part.filter(is_compared)).combine_chunks() for part in (stored, values)]
    )
    stored_codes, codes = find_indices(texts, texts).reshape(2, -1)
    equal_count = int(np.count_nonzero(stored_codes == codes))
    pair_count = np.bincount(stored_codes, minlength=len(texts)) @ np.bincount(codes, minlength=len(texts))
    # Chance agreement is estimated from the pairs of different rows.
    expected_count = float(pair_count - equal_count) / max(len(codes) - 1, 1)
    return equal_count - expected_count, len(codes) - expected_count
