"""Divides a fine-tuning batch into micro-batches that fit in memory."""

from dataclasses import dataclass

import numpy as np

from placelens.utils.arrays import IndexArray


@dataclass(frozen=True)
class MicroBatch:
    """The units of a batch that pass through the head together. Only a large bag has several chunks."""

    batch_indices: IndexArray  # of its units within the batch
    unit_sizes: IndexArray  # the number of rows that are used from each unit
    chunks: list[IndexArray]  # the row indices that pass through the encoders together


def split_into_chunks(rows: IndexArray, max_rows: int) -> list[IndexArray]:
    """Splits `rows` into the fewest chunks of at most `max_rows`, of nearly equal size."""
    return np.array_split(rows, -(-len(rows) // max_rows)) if len(rows) else []


def pack_micro_batches(
    unit_rows: list[IndexArray], first_index: int, *, target_rows: int, rows_per_chunk: int
) -> list[MicroBatch]:
    """Packs consecutive units into micro-batches of at most `target_rows`, or of one larger unit.

    `unit_rows` has the rows of each unit, from index `first_index` of the batch on.
    """
    groups: list[list[IndexArray]] = []
    for rows in unit_rows:
        if not groups or sum(map(len, groups[-1])) + len(rows) > target_rows:
            groups.append([])
        groups[-1].append(rows)
    micro_batches = []
    start = first_index
    for group in groups:
        micro_batches.append(
            MicroBatch(
                batch_indices=np.arange(start, start + len(group)),
                unit_sizes=np.array([len(rows) for rows in group]),
                chunks=split_into_chunks(np.concatenate(group), rows_per_chunk),
            )
        )
        start += len(group)
    return micro_batches
