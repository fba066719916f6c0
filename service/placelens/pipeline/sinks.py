"""Where a job's results go: a vector set, columns of the photos, or a table of detected objects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.encoders.base import Record
from placelens.store import Table, VectorSet
from placelens.store.detections import DetectionTables, build_detection_rows, get_photo_ids
from placelens.store.photo_columns import PhotoColumns
from placelens.store.vectors import build_vector_rows, to_column

# Maps rows (`id`, `revision`, `checksum`), the model's outputs for them and their pixel hashes to the rows of
# each output table. It runs on the workers, so it must pickle.
RowBuilder = Callable[[pa.Table, NDArray[Any], NDArray[np.uint8]], list[pa.Table]]
# Maps a model's record to the values of the columns, by column name. It must also pickle.
RecordConverter = Callable[[Record], Record]


@dataclass(frozen=True)
class OutputTable:
    table: Table
    # Its version from before the search for pending rows. With 0, any of its rows may be written again.
    since_version: int = 0
    get_source_ids: Callable[[pa.Array], pa.Array] = lambda keys: keys
    check_definition: Callable[[], None] = lambda: None  # raises if the job may no longer write to the table


@dataclass(frozen=True)
class Sink:
    source_table: str
    name: str  # under which failures are listed
    outputs: Sequence[OutputTable]  # in commit order; a row in the last one marks its source row as done
    build_rows: RowBuilder


def create_vector_sink(vectors: VectorSet, since_version: int) -> Sink:
    return Sink(vectors.table, vectors.name, [OutputTable(vectors.rows, since_version)], _build_vector_rows)


def create_column_sink(columns: PhotoColumns, since_version: int, convert_record: RecordConverter) -> Sink:
    output = OutputTable(columns.rows, since_version, check_definition=columns.check_definition)
    build_rows = partial(_build_column_rows, columns.rows.schema, convert_record)
    return Sink(columns.table, columns.name, [output], build_rows)


def create_detection_sink(detections: DetectionTables, since_version: int) -> Sink:
    """A kill between the two commits leaves objects that the next run replaces."""
    outputs = [
        OutputTable(detections.objects_table, 0, get_photo_ids),
        OutputTable(detections.rows, since_version),
    ]
    build_rows = partial(_build_detection_rows, detections.summary_schema, detections.min_score)
    return Sink(detections.table, detections.name, outputs, build_rows)


def _build_vector_rows(rows: pa.Table, vectors: NDArray[Any], hashes: NDArray[np.uint8]) -> list[pa.Table]:
    return [build_vector_rows(rows["id"], vectors, rows["revision"], rows["checksum"], to_column(hashes))]


def _build_detection_rows(
    summary_schema: pa.Schema,
    min_score: float,
    rows: pa.Table,
    records: NDArray[Any],
    _hashes: NDArray[np.uint8],
) -> list[pa.Table]:
    return list(build_detection_rows(rows, list(records), summary_schema=summary_schema, min_score=min_score))


def _build_column_rows(
    schema: pa.Schema,
    convert_record: RecordConverter,
    rows: pa.Table,
    records: NDArray[Any],
    _hashes: NDArray[np.uint8],
) -> list[pa.Table]:
    value_schema = pa.schema(list(schema)[1:-1])
    values = pa.Table.from_pylist(list(map(convert_record, records)), value_schema)
    return [pa.table([rows["id"], *values.columns, rows["revision"]], schema.names)]
