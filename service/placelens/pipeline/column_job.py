"""Fills a group of per-photo columns from a model's records."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from placelens.pipeline.inference import InferenceResult
from placelens.pipeline.pending import CompletedRows
from placelens.pipeline.photo_job import PhotoJob, PhotoJobResult, PreparedJob
from placelens.pipeline.row_queue import RowQueue
from placelens.pipeline.runner import ExecutionPlan
from placelens.pipeline.sinks import RecordConverter, create_column_sink
from placelens.pipeline.worker import Model, ResultWriter
from placelens.query.computed_columns import remove_computed_columns
from placelens.store import Store
from placelens.store.names import get_spellings
from placelens.store.photo_columns import PhotoColumns, find_photo_columns
from placelens.utils.errors import PlacelensError, format_list

_NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


@dataclass(frozen=True)
class ColumnModel:
    """A model that gives records, and the columns that they become."""

    model: Model
    schema: pa.Schema
    convert_record: RecordConverter = dict
    # The rows that were taken from the queue to try the model, and its outputs for them.
    trial_results: Sequence[tuple[pa.Table, InferenceResult]] = ()


# Its last argument is the schema of the stored columns if the job resumes, and otherwise None.
ModelFactory = Callable[[ExecutionPlan, RowQueue, pa.Schema | None], ColumnModel]


def check_name(name: str, option: str) -> None:
    """Raises unless `name`, the value of `option`, can start a column name that needs no SQL quotes."""
    if not _NAME_PATTERN.fullmatch(name):
        raise PlacelensError(
            f"{option} must be a letter followed by at most 63 letters, digits or _, not {name!r}."
        )


def fill_columns(
    job: PhotoJob,
    columns: PhotoColumns,
    create_model: ModelFactory,
    *,
    overwrite: bool,
    stage: str,
    renaming_option: str,
) -> PhotoJobResult:
    """Computes the missing values of `columns`. Values of another fingerprint are discarded.

    They are discarded only after `create_model` has returned. `renaming_option` is the option that resolves
    a conflict with an existing column.
    """
    previous = find_photo_columns(job.store, job.table, columns.name)
    resumes = not overwrite and columns.is_stored()
    completed = CompletedRows(columns.rows, columns.revision_column, columns.rows.delete_rows)
    resumed_version = columns.rows.version if resumes else 0
    notes = []

    def prepare_job(plan: ExecutionPlan, rows: RowQueue) -> PreparedJob:
        model = create_model(plan, rows, columns.value_schema if resumes else None)
        # Another job may have created the same group meanwhile.
        if not resumes and (overwrite or not columns.is_stored()):
            _check_conflicts(columns, model.schema.names, renaming_option)
            if previous and not overwrite and (row_count := previous.rows.count_rows()):
                notes.append(
                    f"The version has changed, so the values of {row_count:,} photos were discarded."
                )
            columns.reset_columns(model.schema)
        sink = create_column_sink(columns, resumed_version, model.convert_record)
        writer = ResultWriter([columns.rows], sink.build_rows)
        return PreparedJob(model.model, sink, [writer.write_result(*trial) for trial in model.trial_results])

    result = job.process_pending_photos(stage, completed if resumes else None, prepare_job)
    return replace(result, columns=columns.value_schema.names, notes=notes + result.notes)


def _check_conflicts(columns: PhotoColumns, names: list[str], renaming_option: str) -> None:
    source_tables = columns.store.get_column_source_tables(columns.table)
    existing = {name.casefold() for name, table in source_tables.items() if table.name != columns.rows.name}
    if conflicts := [name for name in names if get_spellings(name) & existing]:
        raise PlacelensError(
            f"Table {columns.table!r} already has {format_list(conflicts)}. "
            f"Give the new columns other names with {renaming_option}."
        )


def drop_columns(store: Store, table: str, name: str) -> list[str]:
    """Removes the group of per-photo columns `name` and its failures. Returns the columns' names."""
    names = remove_computed_columns(store, table, name, f"columns of {name!r}")
    PhotoColumns(store, table, name, settings={}).delete_failures()
    return names[:-1]
